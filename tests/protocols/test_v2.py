import base64

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from inferbus import Client, to_array, v2_request
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext
from inferbus.protocols.v2 import codec
from inferbus_schemas.protos.v2_pb2 import Contents, InferRequest, InferResponse, Tensor
from inferbus_schemas.tensors import NUMPY_TYPES
from tests.support.stub import rows

on_mlserver = pytest.mark.xdist_group("mlserver")


def extremes(dtype):
    if dtype == "bool":
        return np.array([[True, False]])
    limits = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    return np.array([[limits.min, limits.max]], dtype)


@on_mlserver
def test_every_datatype_makes_the_round_trip_over_grpc(bus, mlserver):
    sent = {datatype: extremes(dtype) for datatype, dtype in NUMPY_TYPES.items()}
    sent |= {"text": np.array([["é", ""]], object), "odd": np.array([[np.nan, -np.inf]])}
    bus.forwarder(mlserver.grpc, "v2", model="echo", max_batch=2, max_wait="5s")
    with Client(bus.bootstrap) as client:
        for result in client.infer_many(bus.name, [v2_request(sent)] * 2):
            assert result.timings[0].batch_size == 2
            for name, array in sent.items():
                np.testing.assert_array_equal(to_array(result, name), array, strict=True)


@on_mlserver
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_protobuf_record_is_answered_in_protobuf(bus, mlserver, transport):
    for n in range(4):
        row, tensor = [float(n), 1.0, 2.0], Tensor(name="x", datatype="FP64", shape=[1, 3])
        if n % 2:
            tensor.contents.CopyFrom(Contents(fp64_contents=row))
        request = InferRequest(id=f"own-{n}", tensors=[tensor], raw=[] if n % 2 else [np.array(row).tobytes()])
        bus.queue(request.SerializeToString(), n, headers={"content-type": "application/x-protobuf"})
    bus.send(b"\xff\xff", "broken", headers={"content-type": "application/x-protobuf"})
    bus.forwarder(getattr(mlserver, transport), "v2", model="sum", max_batch=2, max_wait="200ms")

    results = bus.results.by_id(5)
    assert results.pop("broken")["error"]["code"] == "invalid_request"
    for id, result in results.items():
        response = InferResponse.FromString(base64.b64decode(result["output"]))
        values = np.frombuffer(response.raw[0]) if response.raw else response.tensors[0].contents.fp64_contents
        assert (response.id, list(values)) == (f"own-{id}", [int(id) + 3])
        assert result["timings"][0]["batch_size"] == (2 if transport == "grpc" else 1)


@on_mlserver
def test_a_scikit_learn_model_takes_a_bare_array(bus, mlserver):
    bus.forwarder(mlserver.http, "v2", model="iris", max_batch=8)
    with Client(bus.bootstrap) as client:
        result = client.infer(bus.name, np.array([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]), protocol="v2")
    assert to_array(result).ravel().tolist() == [0, 2]


@on_mlserver
def test_grpc_takes_messages_past_its_default_limit_and_refuses_those_past_ours(bus, mlserver):
    bus.create(bus.requests, max_message_bytes=20_000_000)
    bus.create(bus.topic("results"), max_message_bytes=20_000_000)
    for id, count in (("fits", 5_000_000), ("too-large", 7_000_000)):
        bus.send(jsontext.dumps(v2_request(x=np.array(["x" * count]))), id)
    bus.forwarder(mlserver.grpc, "v2", model="echo", max_reply_bytes="6MB")

    results = bus.results.by_id(2)
    assert len(results["fits"]["output"]["outputs"][0]["data"][0]) == 5_000_000
    assert results["too-large"]["error"]["code"] == "too_large"


@pytest.mark.xdist_group("kserve")
def test_v1_explains(bus, kserve):
    bus.send(rows([1, 1, 2]), "a", headers={"inferbus-method": "explain"})
    bus.forwarder(kserve.http, "v1", model="sum", max_batch=8)
    assert bus.results.by_id(1)["a"]["output"] == {"explanations": [[0.25, 0.25, 0.5]]}


@given(arrays.arrays(st.sampled_from(sorted(NUMPY_TYPES.values())), arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_array_survives_json_and_protobuf(array):
    request = codec.request_from_json(jsontext.dumps(v2_request(x=array)))
    np.testing.assert_array_equal(np.frombuffer(request.raw[0], array.dtype).reshape(array.shape), array)
    assert codec.request_from_json(codec.request_to_json(request)) == request


@pytest.mark.parametrize(
    ("datatype", "shape", "data", "words"),
    [
        ("INT8", [1], [128], "out of range"),
        ("UINT64", [1], [-1], "out of range"),
        ("FP16", [1], [1e9], "out of range"),
        ("INT32", [1], [1.5], "not all INT32"),
        ("FP32", [1], [None], "not all FP32"),
        ("FP32", [10**12, 10**12], [1], "has 1 values"),
        ("FLOAT", [1], [1], "is not one of"),
    ],
)
def test_values_that_do_not_fit_are_refused_and_never_wrapped(datatype, shape, data, words):
    with pytest.raises(InvalidRequest, match=words):
        codec.request_from_json(
            jsontext.dumps({"inputs": [{"name": "x", "shape": shape, "datatype": datatype, "data": data}]})
        )


def test_bfloat16_and_binary_values_reach_json():
    body = b'{"inputs":[{"name":"x","shape":[2],"datatype":"BF16","data":[1.0,-2.5]}]}'
    assert codec.request_from_json(body).raw == [b"\x80\x3f\x20\xc0"]
    assert codec.request_to_json(codec.request_from_json(body)) == body
    response = InferResponse(tensors=[Tensor(name="y", datatype="BYTES", shape=[1])], raw=[b"\x01\0\0\0\xff"])
    (output,) = jsontext.loads(codec.response_to_json(response))["outputs"]
    assert (output["data"], output["parameters"]) == (["/w=="], {"content_type": "base64"})

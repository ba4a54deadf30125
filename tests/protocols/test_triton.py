import base64
import json
import re
import urllib.request

import numpy as np
import pytest

from inferbus import Client, to_array, v2_request
from inferbus_schemas.protos.v2_pb2 import Contents, InferRequest, InferResponse, Tensor
from tests.support.outcomes import statuses

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("triton")]
each_transport = pytest.mark.parametrize("transport", ["http", "grpc"])

JPEG = b"\xff\xd8\x00"
PROTOBUF = {"content-type": "application/x-protobuf"}


def request(data, shape=None, datatype="FP64", **fields):
    return {"inputs": [{"name": "x", "shape": shape or [1, len(data)], "datatype": datatype, "data": data}], **fields}


def data_of(result):
    assert result["error"] is None
    return result["output"]["outputs"][0]["data"]


def refusals(triton, model):
    with urllib.request.urlopen(f"{triton.http}/v2/models/{model}/stats") as response:
        return json.load(response)["model_stats"][0]["inference_stats"]["fail"]["count"]


@each_transport
def test_a_model_with_no_batch_dimension_is_not_merged_and_both_start_and_check_say_so(bus, triton, transport):
    bus.send_all({n: request([1.0, 1.0], [2]) for n in range(6)})
    url = getattr(triton, transport)
    forwarder = bus.forwarder(url, "v2", model="shares", max_batch=64, max_wait="200ms")

    assert [data_of(result) for result in bus.results.by_id(6).values()] == [[0.5, 0.5]] * 6
    assert "no batch dimension" in forwarder.log
    models = {bus.name: {"url": url, "protocol": "v2", "model": "shares", "max_batch": 64}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": models}))
    assert "no batch dimension" in bus.run("check").stdout


@each_transport
def test_a_merged_call_keeps_within_the_models_limit(bus, triton, transport):
    before = refusals(triton, "small")
    bus.send_all({n: request([n, 1, 1] * 2, [2, 3]) for n in range(20)})
    bus.forwarder(getattr(triton, transport), "v2", model="small", max_batch=64, max_wait="200ms")

    results = bus.results.by_id(20)
    assert {id: data_of(result) for id, result in results.items()} == {id: [int(id) + 2] * 2 for id in results}
    assert max(result["timings"][0]["batch_size"] for result in results.values()) == 2
    assert refusals(triton, "small") == before


@each_transport
def test_sequences_are_never_merged(bus, triton, transport):
    parameters = {"sequence_id": 7, "sequence_start": True, "sequence_end": True}
    bus.send_all({n: request([n, 1, 1], parameters=parameters) for n in range(4)})
    bus.forwarder(getattr(triton, transport), "v2", model="sequence", max_batch=8, max_wait="200ms", concurrency=1)

    for id, result in bus.results.by_id(4).items():
        assert (data_of(result), result["timings"][0]["batch_size"]) == ([int(id) + 2], 1)


@each_transport
def test_bytes_that_are_not_text_go_both_ways(bus, triton, transport):
    tensor = Tensor(name="x", datatype="BYTES", shape=[1, 1], contents=Contents(bytes_contents=[JPEG]))
    bus.send(InferRequest(tensors=[tensor]).SerializeToString(), "protobuf", headers=PROTOBUF)
    marked = request([base64.b64encode(JPEG).decode()], datatype="BYTES")
    marked["inputs"][0]["parameters"] = {"content_type": "base64"}
    bus.send_all({"base64": marked, "text": request(["abc"], datatype="BYTES")})
    bus.forwarder(getattr(triton, transport), "v2", model="reverse")

    results = bus.results.by_id(3)
    assert InferResponse.FromString(base64.b64decode(results["protobuf"]["output"])).raw == [b"\3\0\0\0" + JPEG[::-1]]
    assert base64.b64decode(data_of(results["base64"])[0]) == JPEG[::-1]
    assert data_of(results["text"]) == ["cba"]


@each_transport
def test_base64_is_decoded_in_a_merged_call(bus, triton, transport):
    marked = request([base64.b64encode(JPEG).decode()], datatype="BYTES")
    marked["inputs"][0]["parameters"] = {"content_type": "base64"}
    bus.send_all({"a": marked, "b": marked})
    bus.forwarder(getattr(triton, transport), "v2", model="reverse", max_batch=2, max_wait="5s")
    for result in bus.results.by_id(2).values():
        assert base64.b64decode(data_of(result)[0]) == JPEG[::-1]
        assert result["timings"][0]["batch_size"] == 2


@each_transport
def test_half_precision_goes_both_ways_in_a_merged_call(bus, triton, transport):
    x = np.array([[0.1, -65504]], "float16")
    bus.forwarder(getattr(triton, transport), "v2", model="half", max_batch=2, max_wait="5s")
    with Client(bus.bootstrap) as client:
        for result in client.infer_many(bus.name, [v2_request(x=x)] * 2):
            np.testing.assert_array_equal(to_array(result), -x, strict=True)
            assert result.timings[0].batch_size == 2


@each_transport
def test_bfloat16_goes_both_ways(bus, triton, transport):
    bus.send(request([1.0, -2.5], datatype="BF16"), "a")
    bus.forwarder(getattr(triton, transport), "v2", model="brain")
    assert data_of(bus.results.by_id(1)["a"]) == [1.0, -2.5]


def test_a_request_for_binary_outputs_gets_numbers(bus, triton):
    one = [{"name": "y", "parameters": {"binary_data": True}}]
    bus.send_all({0: request([1, 2, 3], parameters={"binary_data_output": True}), 1: request([1, 2, 3], outputs=one)})
    bus.forwarder(triton.http, "v2", model="sum")
    assert [data_of(result) for result in bus.results.by_id(2).values()] == [[6], [6]]


@each_transport
@pytest.mark.parametrize("name", ["queue", "impatient"])
def test_a_full_queue_fails_no_request(bus, triton, transport, name):
    bus.send_all({n: request([n, 1, 1]) for n in range(400)})
    forwarder = bus.forwarder(getattr(triton, transport), "v2", model=name, concurrency=64)

    assert statuses(bus.results.by_id(400, timeout=120)) == {"ok": 400}
    assert re.search("called again: .*(maximum queue size|timeout expired)", forwarder.log)


@each_transport
def test_the_models_stack_stays_out_of_the_result(bus, triton, transport):
    bus.send(request([-1, 1, 1]), "a")
    bus.forwarder(getattr(triton, transport), "v2", model="sum")
    message = bus.results.by_id(1)["a"]["error"]["message"]
    assert "a negative number" in message and "At:" not in message and "model.py" not in message

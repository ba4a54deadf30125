import base64
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as any_array

from tests.support.stub import rows

pytestmark = pytest.mark.xdist_group("tfserving")


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_versions_labels_and_signatures(bus, tfserving, transport):
    for version in ("1", "canary", "absent"):
        bus.send(rows([1, 2, 3]), version, headers={"inferbus-version": version})
    bus.send_all(
        {
            "latest": rows([1, 2, 3]),
            "columns": {"inputs": {"x": [[1, 2, 3]]}},
            "named": {"signature_name": "describe", "instances": [{"text": {"b64": "/wA="}, "count": 2**60}]},
            "fraction": {"signature_name": "describe", "instances": [{"text": "a", "count": 1.5}]},
            "unknown": {"signature_name": "nothing", "instances": [1]},
        }
    )
    bus.forwarder(getattr(tfserving, transport), "tfserving", model="sum")

    results = bus.results.by_id(8)
    assert {id: result["output"] or result["error"]["code"] for id, result in results.items()} == {
        "1": {"predictions": [6]},
        "canary": {"predictions": [12]},
        "absent": "model_error",
        "latest": {"predictions": [12]},
        "columns": {"outputs": [12]},
        "named": {"predictions": [{"length": 2, "next": 2**60 + 1, "text_bytes": {"b64": "/wA="}}]},
        "fraction": "invalid_request",
        "unknown": "invalid_request",
    }


def test_a_predict_request_in_protobuf_is_sent_to_the_configured_model_only(bus, tfserving):
    import tensorflow as tf  # slow, so only where it is needed
    from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

    request = PredictRequest(model_spec={"name": "other"}, inputs={"x": tf.make_tensor_proto([[1, 2, 3]], "float64")})
    bus.send(request.SerializeToString(), "a", headers={"content-type": "application/x-protobuf"})
    bus.forwarder(tfserving.grpc, "tfserving", model="sum", version="canary")

    response = PredictResponse.FromString(base64.b64decode(bus.results.by_id(1)["a"]["output"]))
    assert (response.model_spec.version.value, tf.make_ndarray(response.outputs["y"]).tolist()) == (2, [12])


def test_the_configured_signature_is_used_and_a_label_that_is_not_there_yet_is_an_outage(bus, tfserving):
    bus.send(rows({"text": "abc", "count": 1}), "a")
    waiting = bus.forwarder(tfserving.http, "tfserving", model="sum", version="later")
    waiting.wait_for_log("requests wait in Kafka: Unrecognized servable version label")
    waiting.stop()
    bus.forwarder(tfserving.http, "tfserving", model="sum", tfserving__signature="describe")
    assert bus.results.by_id(1)["a"]["output"]["predictions"][0]["length"] == 3


def test_an_input_with_a_default_may_be_left_out_and_the_forwarder_stays_small(bus, tfserving):
    bus.forks = False
    bus.send_all(
        {"default": rows(1), "given": {"inputs": {"x": [1], "factor": 3}}, "lacking": {"inputs": {"factor": 3}}}
    )
    forwarder = bus.forwarder(tfserving.grpc, "tfserving", model="sum", tfserving__signature="scale")

    results = bus.results.by_id(3)
    assert (results["default"]["output"], results["given"]["output"]) == ({"predictions": [10]}, {"outputs": [3]})
    assert "factor (optional), x" in results["lacking"]["error"]["message"]
    assert forwarder.peak_mb < 200


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_signature_with_no_batch_dimension_is_not_merged(bus, tfserving, transport):
    bus.send_all({n: rows(1, 1) for n in range(4)})
    settings = {"model": "sum", "tfserving__signature": "shares", "max_batch": 8, "max_wait": "200ms"}
    forwarder = bus.forwarder(getattr(tfserving, transport), "tfserving", **settings)

    assert [result["output"] for result in bus.results.by_id(4).values()] == [{"predictions": [0.5, 0.5]}] * 4
    assert "`x` has the shape [2], with no batch dimension" in forwarder.log


def test_a_hook_can_still_import_tensorflow():
    script = "import inferbus.protocols.tfserving.grpc, tensorflow as tf; assert tf.reduce_sum([1, 2]) == 3"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


NUMBERS = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]


@given(any_array.arrays(st.sampled_from(NUMBERS), any_array.array_shapes(min_dims=0, min_side=0)))
def test_tensors_are_read_and_written_as_tensorflow_does(array):
    import tensorflow as tf

    from inferbus.protocols.tfserving import arrays

    theirs = tf.make_tensor_proto(array)
    np.testing.assert_array_equal(arrays.to_array(theirs), array, strict=True)
    np.testing.assert_array_equal(tf.make_ndarray(arrays.to_proto(array, theirs.dtype)), array, strict=True)
    if array.size and array.ndim:  # one value stands for all
        filled = tf.make_tensor_proto(array.flat[0], shape=array.shape)
        np.testing.assert_array_equal(arrays.to_array(filled), tf.make_ndarray(filled), strict=True)

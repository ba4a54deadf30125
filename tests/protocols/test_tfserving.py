import base64

import pytest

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

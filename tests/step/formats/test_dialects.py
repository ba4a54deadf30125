import json

import numpy as np
import pytest
from aiohttp import web

from inferbus import v2_request
from inferbus.payload import jsontext
from inferbus_schemas.protos import seldon_pb2
from inferbus_schemas.protos.v2_pb2 import InferRequest, InferResponse, Tensor
from tests.support.stub import failure, rows


def v2(*row):
    return jsontext.dumps(v2_request(x=np.array([row], float)))


def test_seldon_v1_gets_the_models_own_body_in_the_requests_encoding(sim, model):
    model.behaviour = lambda call: failure(400) if b"bad" in call.body else web.json_response(call.json)
    message = seldon_pb2.Message(strData="proto").SerializeToString()
    sim.send({"strData": "json"}, key=b"json", headers={"Seldon-Puid": "p1"})
    sim.send(message, key=b"proto", headers={"proto-name": "seldon.protos.SeldonMessage"})
    sim.send({"strData": "bad"}, headers={"Seldon-Puid": "p3"})
    sim.forwarder(model, None, url=f"{model.url}/seldon/ns/dep", dialect="seldon-v1")

    assert {record.key: record.value for record in sim.results.wait(2)} == {
        b"json": b'{"strData": "json"}',
        b"proto": message,
    }
    assert sim.dead_letters.wait(1)[0].id == "p3"
    assert len(sim.results.to_the_end()) == 2
    assert model.calls[0].path == "/seldon/ns/dep/api/v1.0/predictions"


def test_seldon_v2_keeps_key_headers_and_partition_and_reports_errors_as_text(sim, model):
    model.behaviour = lambda call: (
        failure(400, "negative") if b"-1" in call.body else web.json_response({"outputs": call.json["inputs"]})
    )
    inputs, outputs = (f"seldon.{sim.name}.model.{sim.name}.{end}" for end in ("inputs", "outputs"))
    sim.create(inputs, partitions=3)
    sim.create(outputs, partitions=3)
    contents = {"tensors": [Tensor(name="x", datatype="FP64", shape=[1])], "raw": [np.array([2.0]).tobytes()]}
    values = {
        "json": v2(1),
        "json-response": {"model_name": "before", "outputs": json.loads(v2(1))["inputs"]},
        "proto": InferRequest(**contents).SerializeToString(),
        "proto-response": InferResponse(**contents).SerializeToString(),
        "bad": v2(-1),
    }
    for id, value in values.items():
        sim.send(value, topic=inputs, key=id, partition=2, headers={"x-request-id": id})
    sim.forwarder(model, "v2", dialect="seldon-v2", seldon__namespace=sim.name)

    for record in sim.watch(outputs).wait(4):
        assert (record.partition, record.headers) == (2, {"x-request-id": record.key})
        if record.key.startswith(b"json"):
            assert record.json["outputs"][0]["data"] == [1]
        else:
            assert InferResponse.FromString(record.value) == InferResponse(**contents)
    (error,) = sim.watch(f"seldon.{sim.name}.errors.errors").wait(1)
    assert (error.key, error.value, error.headers["seldon-pipeline-errors"]) == (b"bad", b"negative", sim.name.encode())


@pytest.mark.parametrize("library", ["spring", "faststream"])
def test_other_clients_reply_headers_work_in_the_native_format(sim, model, library):
    replies = sim.topic("replies.app")
    sim.create(replies, partitions=3)
    headers = {"reply_to": replies.encode(), "correlation_id": b"c1"}
    if library == "spring":
        partition = (2).to_bytes(4)
        headers = {
            "kafka_replyTopic": replies.encode(),
            "kafka_correlationId": bytes(range(240, 256)),
            "kafka_replyPartition": partition,
        }
    sim.send(rows(1), headers=headers | {"__TypeId__": "com.example.Request"})
    sim.forwarder(model)

    (record,) = sim.watch(replies).wait(1)
    assert headers.items() <= record.headers.items()
    assert "__TypeId__" not in record.headers
    assert record.partition == 2 or library == "faststream"

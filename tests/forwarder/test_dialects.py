import json
import uuid

import numpy as np
from aiohttp import web

from inferbus import v2_request
from inferbus.payload import jsontext
from tests.support.servers import MlServer
from tests.support.stub import StubModel, failure
from tests.support.waiting import wait_for


def v2(*row, **fields):
    return jsontext.dumps(v2_request(x=np.array([row], float)) | fields)


def test_the_mlserver_dialect_answers_as_mlserver_does(bus):
    requests, theirs, ours = (f"{bus.name}-{end}" for end in ("input", "theirs", "ours"))
    bus.create(requests)
    bus.create(theirs)
    kafka = {"kafka_servers": bus.bootstrap, "kafka_topic_input": requests, "kafka_topic_output": theirs}
    (bus.folder / "server").mkdir()
    with MlServer(bus.folder / "server", kafka_enabled=True, **kafka) as server:

        def send(value, model="sum", **options):
            bus.send(value, topic=requests, headers={"mlserver-model": model} if model else {}, **options)

        # It reads only what comes after it has found the topic's end.
        their_replies = bus.watch(theirs)
        wait_for(lambda: send(v2(0, 0, 0), key=b"warm-up") or their_replies.poll())
        send(v2(1, 2, 3, id="loses"), key=b"by-key")
        send(v2(4, 5, 6, id="by-body"))
        send(v2(5.1, 3.5, 1.4, 0.2), "iris", key=b"other-model")
        send(v2(7, 8, 9))
        send(v2(-1, 0, 0), key=b"raises")
        send(v2(1, 1, 1), None, key=b"no-model")
        topics = {"requests": requests, "results": ours}
        bus.forwarder(server.http, "v2", model="sum", dialect="mlserver", topics=topics, max_batch=4)

        def replies(watcher):
            wait_for(lambda: sum(record.key != b"warm-up" for record in watcher.poll()) == 4)
            seen = {}
            for record in watcher.records:
                id = record.key.decode()
                shown = "a-uuid" if len(id) == 36 and uuid.UUID(id) else id
                headers = {name: value.decode() for name, value in record.headers.items()}
                seen[shown] = json.loads(json.dumps([record.json, headers]).replace(id, shown))
            return seen

        assert replies(bus.watch(ours)) == replies(their_replies)
        assert {letter.id for letter in bus.dead_letters.wait(2)} == {"raises", "no-model"}


def test_llm_engine_tasks_are_unwrapped_wrapped_and_called_back(bus, stub):
    stub.behaviour = lambda call: failure(400, "no") if "bad" in call.json else web.json_response({"echo": call.json})
    with StubModel() as receiver:
        receiver.behaviour = lambda call: web.Response()
        callback = {
            "callback_url": receiver.url,
            "callback_auth": {"kind": "basic", "username": "u", "password": "hunter2"},
        }
        bus.send_all(
            {
                "args": {"args": {"x": 1}, **callback},
                "url": {"url": "s3://a", "serialize_results_as_string": False},
                "bad": {"args": {"bad": 1}, **callback},
                "pickle": {"cloudpickle": "gAQ="},
            }
        )
        log = f"{bus.name}.log"
        bus.forwarder(stub.url, "http", dialect="llm-engine", allow__callbacks=[receiver.url], hooks__request_log=log)
        tasks = bus.results.by_id(4)
        wait_for(lambda: len(receiver.calls) == 2)

    response = {"result": '{"echo": {"x": 1}}'}
    assert tasks["args"] == {
        "task_id": "args",
        "status": "SUCCESS",
        "result": response,
        "traceback": None,
        "status_code": 200,
    }
    assert tasks["url"]["result"]["result"]["echo"]["url"] == "s3://a"
    assert (tasks["bad"]["status"], tasks["bad"]["status_code"], tasks["pickle"]["status"]) == (
        "FAILURE",
        400,
        "FAILURE",
    )
    assert response | {"task_id": "args"} in [call.json for call in receiver.calls]
    assert {call.headers["authorization"] for call in receiver.calls} == {"Basic dTpodW50ZXIy"}
    assert {call.path for call in stub.calls} == {"/predict"}
    assert "hunter2" not in repr(bus.dead_letters.wait(2) + bus.watch(log).wait(4) + bus.results.records)

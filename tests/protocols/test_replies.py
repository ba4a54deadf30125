"""What a server's reply means, whatever its status and its label say."""

import asyncio
import base64
import itertools
import json

import pytest
from aiohttp import web

from tests.support.outcomes import statuses
from tests.support.stub import failure, rows

V2 = {"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [1]}]}
CHAT = {"messages": [{"role": "user", "content": "Hello."}]}
REQUESTS = {"v1": rows(1), "tfserving": rows(1), "v2": V2, "seldon": {"data": {"ndarray": [[1]]}}, "openai": CHAT}
ANSWERS = {
    "v1": '{"predictions": [1]}',
    "tfserving": '{"predictions": [1]}',
    "v2": '{"outputs": [{"name": "y", "shape": [1], "datatype": "FP32", "data": [1]}]}',
    "seldon": '{"data": {"ndarray": [[1]]}}',
    "openai": '{"choices": [{"text": "é"}]}',
}


def result_of(sim, model, protocol, body, content_type="application/json"):
    body = body.encode() if isinstance(body, str) else body
    model.behaviour = lambda call: web.Response(body=body, headers={"content-type": content_type})
    sim.forwarder(model, protocol)
    sim.send(REQUESTS.get(protocol, {}), "a")
    return sim.results.by_id(1)["a"]


@pytest.mark.parametrize("protocol", REQUESTS)
@pytest.mark.parametrize(
    ("body", "content_type", "words"),
    [
        ('{"error": {"message": "no provider"}}', "application/json", "no provider"),
        ('{"detail": "no provider"}', "text/plain", "no provider"),
        ("<html>Please sign in</html>", "text/html", "Please sign in"),
        ("{}", "application/json", "answered OK"),
        ("null", "application/json", "answered OK"),
        ("", "application/json", "it is empty"),
    ],
)
def test_a_200_that_is_no_answer_is_a_failure(sim, model, protocol, body, content_type, words):
    error = result_of(sim, model, protocol, body, content_type)["error"]
    assert error["code"] == "model_error" and words in error["message"]


@pytest.mark.parametrize("body", ['{"choices": []}', '{"choices": [{"finish_reason": "error", "text": ""}]}'])
def test_a_gateway_that_fails_inside_its_choices_is_a_failure(sim, model, body):
    assert result_of(sim, model, "openai", body)["error"]["code"] == "model_error"


def test_a_custom_v1_server_may_answer_in_a_form_of_its_own(sim, model):
    assert result_of(sim, model, "v1", '{"label": "cat", "error": 0.1}')["output"] == {"label": "cat", "error": 0.1}


@pytest.mark.parametrize("protocol", REQUESTS)
@pytest.mark.parametrize(
    ("content_type", "charset"),
    [("text/html", "utf-8"), ("application/octet-stream", "utf-8"), ("application/json; charset=utf-16", "utf-16")],
)
def test_an_answer_is_json_whatever_its_label(sim, model, protocol, content_type, charset):
    result = result_of(sim, model, protocol, ANSWERS[protocol].encode(charset), content_type)
    assert result["output"] == json.loads(ANSWERS[protocol])


@pytest.mark.parametrize(
    ("content_type", "charset"),
    [
        ("application/x-ndjson", "utf-8"),
        ("application/xml", "utf-8"),
        ("image/svg+xml", "utf-8"),
        ("text/csv; charset=ISO-8859-1", "latin-1"),
        ("application/yaml; charset=utf-16", "utf-16"),
    ],
)
def test_a_reply_that_is_text_is_given_as_text(sim, model, content_type, charset):
    assert result_of(sim, model, "http", "é\n1\n".encode(charset), content_type)["output"] == "é\n1\n"


@pytest.mark.parametrize(("body", "content_type"), [(b"\xff\xd8\0", "text/plain"), (b"abc", "image/png")])
def test_bytes_stay_bytes(sim, model, body, content_type):
    assert base64.b64decode(result_of(sim, model, "http", body, content_type)["output"]) == body


@pytest.mark.parametrize(
    ("protocol", "words"),
    [
        ("tfserving", "The batch scheduling queue to which this task was submitted is full"),
        ("v2", "Exceeds maximum queue size"),
        ("v2", "Request timeout expired"),
    ],
)
def test_a_full_queue_is_overload_and_fails_nothing(sim, model, protocol, words):
    answer = web.Response(text=ANSWERS[protocol], content_type="application/json")

    served = itertools.count()

    async def two_at_a_time(call):
        if model.running > 2:
            return failure(503, words)
        await asyncio.sleep(0.5 if next(served) % 10 < 2 else 0.01)  # Triton rests like this when its queue is full
        return answer

    model.behaviour = two_at_a_time
    sim.forwarder(model, protocol, concurrency=64)
    sim.send_all(dict.fromkeys(range(400), REQUESTS[protocol]))
    results = sim.results.by_id(400)
    assert statuses(results) == {"ok": 400}
    assert max(result["attempts"] for result in results.values()) <= 8  # well clear of the 12 that end a request


def test_a_wait_in_milliseconds_is_preferred(sim, model):
    busy = failure(429, retry_after=30, retry_after_ms=1500)
    model.behaviour = lambda call: busy if len(model.calls) == 1 else None
    sim.forwarder(model, concurrency=1)
    sim.send(rows(1), "a")
    sim.results.wait(1)
    assert 1.5 <= model.calls[1].at - model.calls[0].at < 3


@pytest.mark.parametrize(("interval", "is_asked"), [("5s", True), ("0s", False)])
def test_an_idle_server_can_be_left_alone(sim, model, interval, is_asked):
    forwarder = sim.forwarder(model, idle_probe_interval=interval)
    forwarder.wait_ready()
    before = model.probes
    sim.wait(600)
    assert (model.probes > before) is is_asked
    sim.send(rows(1), "a")
    assert statuses(sim.results.by_id(1)) == {"ok": 1}

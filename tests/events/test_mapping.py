"""Sources, mapping and `emit` for JSON events, on the simulated bus."""

import asyncio

import pytest
from aiohttp import web

from inferbus.errors import ConfigError
from inferbus.kafka.records import TopicPartition
from inferbus.registry.client import Registry
from tests.support.sim.model import FakeModel
from tests.support.stub import adding, failure, rows

MAPPING = {"input": "{instances: [request.n]}", "output": "previous.predictions[0]"}
ENRICHED = {"topic": "scored", "value": "merge(request, {score: output})"}
each_delivery = pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])


def serve(sim, model, *emit, source=(), **settings):
    sim.create("orders")
    model.behaviour = model.behaviour or adding(1)
    return sim.forwarder(model, source={"topic": "orders", **dict(source)}, emit=list(emit), **MAPPING | settings)


def values(sim, topic):
    return [record.json for record in sim.watch(topic).to_the_end()]


@each_delivery
def test_events_are_filtered_mapped_and_emitted_beside_the_names_own_requests(sim, model, delivery):
    urgent = {
        "topic": "urgent",
        "when": "output > `5`",
        "key": "request.who",
        "value": "{id: id, was: key, h: headers.h}",
    }
    service = serve(sim, model, ENRICHED, urgent, source={"when": "request.open"}, delivery=delivery)
    for event in ({"n": 1, "open": True}, {"n": 2, "open": False}, None, {"n": 7, "open": 0, "who": "ann"}):
        sim.send(event, topic="orders", key="k", headers={"h": "é"})
    sim.send({"n": 3}, "own", headers={"inferbus-emit": "true"})

    outputs = {id: result["output"] for id, result in sim.results.by_id(3).items()}
    assert outputs == {"orders-0-0": 2, "orders-0-3": 8, "own": 4}
    scored = {each.id: (each.key, each.value and each.json["score"]) for each in sim.watch("scored").to_the_end()}
    assert scored == {"orders-0-0": (b"k", 2), "orders-0-2": (b"k", None), "orders-0-3": (b"k", 8), "own": (None, 4)}
    (record,) = sim.watch("urgent").to_the_end()
    assert (record.key, record.json) == (b"ann", {"id": "orders-0-3", "was": "k", "h": "é"})
    assert [service.metric("inferbus_skipped_events_total", reason=why) for why in ("filtered", "tombstone")] == [1, 1]
    assert (
        service.metric("inferbus_outcomes_total") == 3 and service.metric("inferbus_emitted_total", topic="scored") == 4
    )
    assert service.metric("inferbus_lag") == 0 and len(sim.watch("orders").to_the_end()) == 4


def test_an_event_that_is_passed_through_keeps_every_digit(sim, model):
    fields = '"n":1,"price":12.50,"tiny":0.10000000000000000000001,"big":123456789012345678901234567890,"far":1e999'
    serve(sim, model, ENRICHED)
    sim.send(f'\ufeff{{{fields},"odd":"\\ud800","nan":NaN}}'.encode(), topic="orders")
    sim.send(f'\0\0\0\0\7{{{fields},"none":null}}'.encode(), topic="orders")  # as Confluent frames JSON Schema

    assert [record.value.decode() for record in sim.watch("scored").wait(2)] == [
        f'{{{fields},"odd":"\\ud800","nan":"NaN","score":2}}',
        f'{{{fields},"none":null,"score":2}}',
    ]


def test_an_events_headers_steer_nothing_at_any_stage(sim):
    models = {"a": FakeModel(), "b": FakeModel()}
    sim.create("orders")
    sim.pipeline(models, {"a": {"input": MAPPING["input"]}, "b": {}}, source={"topic": "orders"})
    steering = {"inferbus-deadline": "1", "inferbus-reply-to": "x", "reply_to": "x", "Content-Type": "image/png"}
    sim.send({"n": 1}, "theirs", topic="orders", headers=steering | {"inferbus-carried": "?", "traceparent": "t"})

    (result,) = sim.results.wait(1)
    assert (result.id, result.json["output"]) == ("orders-0-0", {"predictions": [1]})
    assert result.headers.keys() == {"traceparent", "inferbus-id", "inferbus-status", "content-type"} | {
        "inferbus-arrival"
    }


@pytest.mark.parametrize(
    ("event", "key", "words"),
    [
        (b"{broken", None, "the event is not JSON"),
        (b"\0\0\0\0\1\x02\x06abc", None, "set source.format to avro or protobuf"),
        (b"", None, "has no value"),
        (b"[" * 300 + b"]" * 300, None, "nested more than"),
        ({"m": 1}, None, ".input found nothing"),
        ({"n": [1]}, b"\0\0\0\0\1\x02", "set source.key_format"),
    ],
)
def test_an_event_that_cannot_be_read_fails_alone_and_its_dead_letter_says_why(sim, model, event, key, words):
    serve(
        sim,
        model,
        {"topic": "failed", "status": "error", "value": "[error.code, key]"},
        input="request.n && {instances: request.n}",
    )
    sim.send(event, topic="orders", key=key)
    sim.send({"n": [1]}, topic="orders")

    results = sim.results.by_id(2)
    assert results["orders-0-1"]["output"] == 2 and words in results["orders-0-0"]["error"]["message"]
    (letter,) = sim.dead_letters.wait(1)
    assert (letter.headers["inferbus-event"], letter.headers["inferbus-source"]) == (b"orders", b"orders-0-0")
    assert values(sim, "failed") == [["invalid_request", None]]


@each_delivery
def test_with_only_failures_kept_an_event_that_is_served_leaves_no_result(sim, model, delivery):
    model.behaviour = lambda call: failure(400, "no") if call.rows == [2] else adding(1)(call)
    errors = {"topic": "failed", "status": ["error"], "value": "{n: request.n, why: error.message}"}
    service = serve(sim, model, ENRICHED | {"when": "request.n < `3`"}, errors, results="failures", delivery=delivery)
    for n in (1, 2, 3):
        sim.send({"n": n}, topic="orders")
    sim.send({"n": 4}, "own")

    assert {result["id"] for result in values(sim, sim.topic("results"))} == {"orders-0-1", "own"}
    assert (values(sim, "scored"), values(sim, "failed")) == ([{"n": 1, "score": 2}], [{"n": 2, "why": "no"}])
    assert service.metric("inferbus_lag") == 0


def test_a_record_that_cannot_be_made_fails_the_request_before_any_is_written(sim, model):
    serve(sim, model, ENRICHED, {"topic": "second", "value": "request.absent"})
    sim.send({"n": 1}, topic="orders")
    assert "emit.1.value found nothing" in sim.results.by_id(1)["orders-0-0"]["error"]["message"]
    assert values(sim, "scored") == []


@each_delivery
def test_a_record_that_its_topic_refuses_makes_the_one_outcome_an_error(sim, model, delivery):
    sim.create("scored", max_message_bytes=1000), sim.create("failed", max_message_bytes=1000)
    serve(sim, model, ENRICHED, {"topic": "failed", "status": "error", "value": "request"}, delivery=delivery)
    sim.send({"n": 1, "pad": "x" * 2000}, topic="orders")
    sim.send({"n": 2}, topic="orders")

    error = sim.results.by_id(2)["orders-0-0"]["error"]
    assert error["code"] == "too_large" and "topic scored" in error["message"] and "topic failed" in error["message"]
    assert (values(sim, "scored"), values(sim, "failed")) == ([{"n": 2, "score": 3}], [])
    assert len(sim.results.to_the_end()) == 2 and len(sim.dead_letters.to_the_end()) == 1


@each_delivery
def test_emitted_records_keep_key_order_though_outcomes_take_different_ways(sim, model, delivery):
    model.latency = 0
    detours = [{"topic": f"detour{n}", "when": "request.far"} for n in range(3)]
    serve(sim, model, *detours, ENRICHED, ordering="key", delivery=delivery)
    for n in range(60):
        sim.send({"n": n, "far": n % 3 == 0}, topic="orders", key="k")

    assert [record.json["n"] for record in sim.watch("scored").wait(60)] == list(range(60))
    assert [record.json["output"] for record in sim.results.wait(60)] == list(range(1, 61))


@each_delivery
def test_a_record_that_is_refused_lets_no_outcome_overtake_another(sim, model, delivery):
    model.latency = 0
    sim.create("scored", max_message_bytes=1000)
    audit = {"topic": "audit", "status": ["ok", "error"], "value": "request.n"}
    serve(sim, model, ENRICHED, audit, ordering="key", delivery=delivery)
    for n in range(6):
        sim.send({"n": n, "pad": "x" * 2000 * (n == 4)}, topic="orders", key="k")
    assert [record.id[-1] for record in sim.results.wait(6)] == list("012345")
    assert values(sim, "audit") == list(range(6))


@each_delivery
def test_outcomes_that_write_nothing_are_committed_while_others_are_under_way(sim, model, delivery):
    model.hold(20)
    serve(sim, model, results="failures", delivery=delivery)
    for n in range(30):
        sim.send({"n": n}, topic="orders")
    sim.wait(5)
    assert sim.kafka.groups[f"inferbus.{sim.name}"].commits[TopicPartition("orders", 0)][0] == 20


def test_with_exactly_once_a_filter_neither_holds_outcomes_back_nor_has_one_repeated(sim, model):
    settings = {"source": {"when": "request.open"}, "delivery": "exactly-once", "ordering": "key"}
    model.hold(0)
    first = serve(sim, model, ENRICHED, **settings)
    for n in range(3000):  # the first key's requests wait between filtered events, and so fill the commit's metadata
        sim.send({"n": n, "open": n % 2 == 0}, topic="orders", key="slow" if n % 2 == 0 else "other")
    sim.send({"n": 3000, "open": True}, topic="orders", key="last")
    sim.wait(5)
    model.hold(1000), model.release(0)
    sim.watch("scored").wait(500, timeout=10)
    first.kill(), model.release()
    serve(sim, model, ENRICHED, **settings)
    sim.results.wait(1501)
    assert sorted(each["n"] for each in values(sim, "scored")) == list(range(0, 3001, 2))


def test_a_pipeline_emits_from_whichever_stage_ends_it_and_a_stages_name_wins(sim):
    models = {"key": FakeModel(), "b": FakeModel()}
    models["b"].behaviour = lambda call: failure(400, "no") if call.rows == [2] else adding(10)(call)
    emit = {"topic": "all", "status": ["ok", "error"], "value": "[request.price, key, output, error.stage, headers.h]"}
    stages = {"key": MAPPING, "b": {"input": "{instances: [key]}", "when": "key < `3`"}}
    sim.create("orders")
    sim.pipeline(models, stages, source={"topic": "orders"}, emit=[emit], results="failures", output="b.predictions")
    for n in (1, 2, 3):
        sim.send(b'{"n": %d, "price": 1.10}' % n, topic="orders", key="theirs", headers={"h": "x"})

    assert {record.value for record in sim.watch("all").wait(3)} == {
        b'[1.10,1,[11],null,"x"]',
        b'[1.10,2,null,"b","x"]',
        b'[1.10,3,null,null,"x"]',
    }
    assert [record.id for record in sim.results.to_the_end()] == ["orders-0-1"]


def test_raw_events_reach_the_model_as_they_are_and_raw_records_are_not_quoted(sim, model):
    model.behaviour = lambda call: web.Response(body=call.body[::-1], content_type="application/octet-stream")
    sim.create("orders")
    emit = [{"topic": "bytes", "format": "raw"}, {"topic": "text", "format": "raw", "value": "request"}]
    sim.forwarder(model, "http", source={"topic": "orders", "format": "raw"}, emit=emit)
    sim.send(b"\xff\0", topic="orders"), sim.send(b"abc", topic="orders")

    assert [record.value for record in sim.watch("bytes").wait(2)] == [b"\0\xff", b"cba"]
    assert [record.value for record in sim.watch("text").wait(2)] == [b"/wA=", b"abc"]
    assert [call.headers["content-type"][:10] for call in model.calls] == ["applicatio", "text/plain"]


def test_no_reply_can_be_sent_to_the_source(sim, model):
    serve(sim, model, allow__reply_topics=["*"])
    sim.send({"n": 1}, "a", headers={"inferbus-reply-to": "orders"})
    assert "not allowed" in sim.results.by_id(1)["a"]["error"]["message"] and not values(sim, "orders")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"emit": [{"topic": "orders"}]}, "would read what it writes"),
        ({"emit": [{"topic": "mine"}], "topics__requests": "mine"}, "own topics"),
        ({"topics__results": "orders"}, "own topics"),
        ({"hooks__request_log": "orders"}, "own topics"),
        ({"emit": [{"topic": "x", "status": ["error"]}]}, "a failure has no `output`"),
        ({"emit": [{"topic": "x", "format": "avro"}]}, "set schema_registry.url"),
        ({"emit": [{"topic": "x", "value": "outptu"}]}, "did you mean `output`"),
        ({"emit": [{"topic": "x", "shema": "a"}]}, "did you mean `schema`"),
        ({"input": {"instances": ["request"]}}, "put the expression in quotes"),
        ({"source__start": "2026-01-31 09:00"}, "any time zone"),
        ({"source__when": "request.n > 100"}, "in backticks"),
        ({"source__when": "request.vip == true"}, "in backticks"),
        ({"source__when": "request.a and request.b"}, "write &&"),
        ({"source__when": 'request.state == "open"'}, "write 'open' in single quotes"),
        ({"source__when": 'request.kind == "id"'}, "write 'id' for the string"),
        ({"input": "text"}, "write request.text"),
        ({"source__when": "previous.a"}, "nothing is named `previous`"),
    ],
)
def test_a_config_that_would_go_wrong_is_refused_at_start(sim, model, settings, words):
    with pytest.raises(ConfigError, match=words):
        sim.forwarder(model, source={"topic": "orders"}, **settings)


def test_no_text_in_an_event_can_break_its_error_or_leak_a_secret(sim, model):
    serve(sim, model, {"topic": "x", "status": ["ok", "error"], "value": "join(',', request.tags)"})
    sim.send(
        rb'{"n": 1, "tags": "cut \ud83d"}', topic="orders", headers={"inferbus-callback": "http://h/?token=sesame"}
    )
    message = sim.results.by_id(1)["orders-0-0"]["error"]["message"]
    assert "`request.tags`" in message and "cut" not in message
    assert b"sesame" not in sim.dead_letters.wait(1)[0].headers["inferbus-callback"]


def test_an_event_that_is_filtered_need_not_have_a_readable_key(sim, model):
    service = serve(sim, model, {"topic": "x", "value": "[key]"}, source={"when": "request.open"})
    sim.send({"n": 1}, topic="orders", key=b"\0\xff")
    sim.until(lambda: service.metric("inferbus_skipped_events_total"))
    assert not sim.results.to_the_end()


def test_a_hop_waits_for_the_schema_that_its_failure_would_need(sim, monkeypatch):
    monkeypatch.setenv("INFERBUS_SCHEMA_REGISTRY__URL", "http://registry.test")
    monkeypatch.setattr(Registry, "latest", lambda *_: asyncio.sleep(3600))
    sim.create(sim.topic("stage.b"), max_message_bytes=10)
    emit = {"topic": "failed", "status": "error", "value": "error", "format": "avro"}
    sim.pipeline({"a": FakeModel(), "b": FakeModel()}, {"a": {}, "b": {}}, emit=[emit])
    sim.send(rows(1), "r")
    sim.wait(10)
    assert not sim.results.to_the_end()


def test_a_field_that_is_never_there_is_warned_of_once(sim, model):
    emit = {"topic": "x", "key": "request.customer", "value": "[request.sometimes]"}
    serve(sim, model, emit, source={"when": "request.stat != 'shut'"})
    for n in range(150):
        sim.send({"n": n, "state": "open"} | ({"sometimes": 1} if n == 50 else {}), topic="orders")
    sim.results.wait(150)
    assert sim.log.count("reads null") == 2
    assert (
        "has no field `stat`; did you mean `state`?" in sim.log and "no field `customer`; it has: n, state" in sim.log
    )

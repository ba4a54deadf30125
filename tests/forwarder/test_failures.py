"""An outage pauses and spends no attempts. A failure on a healthy server ends as an error."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web

from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def all_ok_at_first_attempt(results):
    return {(result["status"], result["attempts"]) for result in results.values()} == {("ok", 1)}


def test_failures_on_a_healthy_server_get_bounded_retries(bus, stub):
    def behave(call):
        match call.rows[0]:
            case "flaky" if stub.times_called("flaky") < 3:
                return failure(500)
            case "raises":
                return failure(500, "the model raised")
            case "garbage":
                return web.Response(body=b"{oops", content_type="application/json")
            case "redirect":
                return web.Response(status=307, headers={"location": "/elsewhere"})
            case "busy":
                return failure(429, "slow down")
        return None

    stub.behaviour = behave
    stub.hold("hangs")
    bus.send_all({name: rows(name) for name in ("flaky", "raises", "garbage", "redirect", "busy", "hangs")})
    bus.forwarder(stub.url, timeout="2s", retry__overloaded_attempts=5)

    results = bus.results.by_id(6)
    assert {id: ((result["error"] or {}).get("code"), result["attempts"]) for id, result in results.items()} == {
        "flaky": (None, 3),
        "raises": ("model_error", 3),
        "garbage": ("model_error", 3),
        "redirect": ("model_error", 3),
        "busy": ("overloaded", 5),
        "hangs": ("timeout", 3),
    }
    assert results["raises"]["error"]["message"] == "the model raised"
    assert stub.times_called("raises") == 3
    assert len({call.path for call in stub.calls}) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(bus, stub, status):
    stub.behaviour = lambda call: failure(status, retry_after=1) if len(stub.calls) == 1 else None
    bus.send(rows(1), "a")
    bus.forwarder(stub.url)

    assert bus.results.by_id(1)["a"]["status"] == "ok"
    assert stub.calls[1].at - stub.calls[0].at >= 0.99


def test_a_server_that_sheds_load_gets_fewer_calls_and_no_request_fails(bus, stub):
    async def four_at_once(call):
        return failure(429) if stub.running > 4 else await asyncio.sleep(0.01)

    stub.behaviour = four_at_once
    bus.send_all({n: rows(n) for n in range(400)})
    bus.forwarder(stub.url, concurrency=64)

    assert {result["status"] for result in bus.results.by_id(400).values()} == {"ok"}
    assert len(stub.calls) < 1200  # about 650, and over 2,000 with no slowing down


@pytest.mark.parametrize("protocol", ["v1", "http"])
def test_requests_wait_in_kafka_while_the_server_is_down(bus, stub, protocol):
    stub.stop()
    bus.send_all({n: rows(n) for n in range(20)})
    forwarder = bus.forwarder(stub.url, protocol, retry__attempts=1)
    forwarder.wait_for_log("requests wait in Kafka")
    forwarder.wait_metric("inferbus_lag", 20)
    assert forwarder.metric("inferbus_received_total") == 0
    assert (forwarder.get("/healthz")[0], forwarder.get("/readyz")[0]) == (200, 503)

    stub.hold(*range(20))
    stub.start()
    wait_for(lambda: stub.running == 16)
    stub.stop()
    forwarder.wait_metric("inferbus_paused", 1)
    stub.release()
    stub.start()

    assert all_ok_at_first_attempt(bus.results.by_id(20))


@pytest.mark.parametrize(
    ("protocol", "status", "ready_status", "served_before"),
    [
        ("v1", 503, 503, True),
        ("v1", 400, 400, True),
        ("v1", 404, 404, False),
        ("v1", 401, 200, False),
        ("v1", 403, 200, True),
        ("v1", 503, 200, True),
        ("http", 503, 405, False),
    ],
)
def test_a_server_that_refuses_everyone_spends_no_attempts(bus, stub, protocol, status, ready_status, served_before):
    forwarder = bus.forwarder(stub.url, protocol, retry__attempts=1).wait_ready()
    if served_before:
        bus.send(rows("early"), "early")
        bus.results.wait(1)
    stub.behaviour, stub.ready_status = lambda call: failure(status), ready_status
    bus.send_all({n: rows(n) for n in range(5)})
    forwarder.wait_metric("inferbus_retries_total", 1)
    probes = stub.probes
    wait_for(lambda: stub.probes >= probes + 4)
    assert forwarder.get("/readyz")[0] == 503
    stub.behaviour, stub.ready_status = None, 200

    assert all_ok_at_first_attempt(bus.results.by_id(5 + served_before))
    forwarder.wait_ready()


@pytest.mark.parametrize(("protocol", "status"), [("v1", 503), ("http", 503), ("v1", 403)])
def test_a_request_that_is_always_refused_by_a_server_that_serves_others_ends_as_an_error(bus, stub, protocol, status):
    stub.behaviour = lambda call: failure(status) if "poison" in call.rows else None
    bus.send_all({"poison": rows("poison")} | {n: rows(n) for n in range(3)})
    bus.forwarder(stub.url, protocol, concurrency=1)

    results = bus.results.by_id(4)
    poison = results.pop("poison")
    assert (poison["error"]["code"], poison["error"]["http_status"], poison["attempts"]) == ("model_error", status, 3)
    assert all_ok_at_first_attempt(results)


def test_a_version_that_was_unloaded_after_it_served_is_no_outage(bus, stub):
    stub.behaviour = lambda call: failure(404) if "versions/2" in call.path and len(stub.calls) > 1 else None
    bus.send_all({"before": rows(1), "after": rows(2)}, headers={"inferbus-version": "2"})
    bus.send(rows(3), "usual")
    bus.forwarder(stub.url, ordering="partition")

    statuses = {id: result["status"] for id, result in bus.results.by_id(3).items()}
    assert statuses == {"before": "ok", "after": "error", "usual": "ok"}


def test_a_request_that_crashes_the_server_each_time_fails_alone(bus, stub):
    restarts = set()

    async def restart():
        await stub.crash()
        await asyncio.sleep(0.1)
        await stub.listen()

    async def crash_on_poison(call):
        if -1 in call.rows:
            restarts.add(asyncio.create_task(restart()))
        await asyncio.sleep(0.02)

    stub.behaviour = crash_on_poison
    bus.send_all({n: rows(-1 if n == 10 else n) for n in range(60)})
    bus.forwarder(stub.url, concurrency=4, max_batch=4)

    results = bus.results.by_id(60)
    assert Counter(result["status"] for result in results.values()) == {"ok": 59, "error": 1}
    assert results.pop("10")["attempts"] == 3
    assert all_ok_at_first_attempt(results)


def test_a_server_that_drops_every_connection_while_it_says_ready_spends_no_attempts(bus, stub):
    forwarder = bus.forwarder(stub.url, retry__attempts=1)
    bus.send(rows("early"), "early")
    bus.results.wait(1)
    stub.behaviour = lambda call: call.request.transport.abort()
    bus.send(rows(1), 1)
    forwarder.wait_metric("inferbus_retries_total", 4)
    stub.behaviour = None

    assert all_ok_at_first_attempt(bus.results.by_id(2))

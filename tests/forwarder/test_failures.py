"""Failures as real sockets show them. `tests/engine` has the many other cases, on a fake clock."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web

from tests.support.outcomes import all_ok_at_first_attempt
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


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


@pytest.mark.parametrize("protocol", ["v1", "http"])
def test_requests_wait_in_kafka_while_the_server_is_down(bus, stub, protocol):
    stub.stop()
    bus.send_all({n: rows(n) for n in range(20)})
    forwarder = bus.forwarder(stub.url, protocol, retry__attempts=1)
    forwarder.wait_for_log("requests wait in Kafka")
    forwarder.wait_metric("inferbus_lag", 20)
    assert not bus.results.poll()
    assert (forwarder.get("/healthz")[0], forwarder.get("/readyz")[0]) == (200, 503)

    stub.hold(*range(20))
    stub.start()
    wait_for(lambda: stub.running == 16)
    stub.stop()
    forwarder.wait_metric("inferbus_paused", 1)
    stub.release()
    stub.start()

    assert all_ok_at_first_attempt(bus.results.by_id(20))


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


def test_a_server_that_says_ready_and_fails_everything_pauses_the_forwarder_until_it_recovers(bus, stub):
    stub.behaviour = lambda call: failure(500, "CUDA error")
    bus.send_all({n: rows(n) for n in range(2000)})
    forwarder = bus.forwarder(stub.url, concurrency=64)
    forwarder.wait_for_log("requests wait in Kafka.*CUDA error")
    status, words = forwarder.get("/readyz")
    assert status == 503 and "CUDA error" in words
    stub.behaviour = None

    assert sum(result["status"] == "error" for result in bus.results.by_id(2000).values()) <= 50
    forwarder.wait_ready()

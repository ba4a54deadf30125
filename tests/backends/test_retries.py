"""A failure on a server that serves others is the request's own, and no other request suffers for it."""

import asyncio
from itertools import product

import pytest
from aiohttp import web

from inferbus.backends.decide.repeats import Repeats
from inferbus.engine.request import Call
from tests.support.outcomes import all_ok_at_first_attempt, statuses
from tests.support.requests import make_attempt
from tests.support.stub import failure, rows


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(sim, model, status):
    model.behaviour = lambda call: failure(status, retry_after=1) if len(model.calls) == 1 else None
    sim.send(rows(1), "a")
    sim.forwarder(model)

    assert sim.results.by_id(1)["a"]["status"] == "ok"
    assert model.calls[1].at - model.calls[0].at >= 0.99


def test_a_server_that_sheds_load_gets_fewer_calls_and_no_request_fails(sim, model):
    async def four_at_once(call):
        return failure(429) if model.running > 4 else await asyncio.sleep(0.01)

    model.behaviour = four_at_once
    sim.send_all({n: rows(n) for n in range(400)})
    sim.forwarder(model, concurrency=64)

    assert {result["status"] for result in sim.results.by_id(400).values()} == {"ok"}
    assert len(model.calls) < 1200  # about 650, and over 2,000 with no slowing down


def test_a_version_that_was_unloaded_after_it_served_is_no_outage(sim, model):
    model.behaviour = lambda call: failure(404) if "versions/2" in call.path and len(model.calls) > 1 else None
    sim.send_all({"before": rows(1), "after": rows(2)}, headers={"inferbus-version": "2"})
    sim.send(rows(3), "usual")
    sim.forwarder(model, ordering="partition")

    results = sim.results.by_id(3)
    assert [results[id]["status"] for id in ("before", "after", "usual")] == ["ok", "error", "ok"]


@pytest.mark.parametrize(("protocol", "status"), [("v1", 500), ("v1", 503), ("http", 503), ("v1", 403), ("v1", 404)])
def test_a_request_that_always_fails_while_others_are_served_ends_as_an_error(sim, model, protocol, status):
    model.behaviour = lambda call: failure(status) if "poison" in call.rows else None
    sim.send_all({"poison": rows("poison")} | {n: rows(n) for n in range(3)})
    sim.forwarder(model, protocol, concurrency=1)

    results = sim.results.by_id(4, timeout=5)
    poison = results.pop("poison")
    assert (poison["error"]["code"], poison["error"]["http_status"], poison["attempts"]) == ("model_error", status, 3)
    assert all_ok_at_first_attempt(results)


@pytest.mark.parametrize(
    ("protocol", "status", "seconds"),
    [("v1", 400, 0.1), ("v1", 409, 0.1), ("http", 404, 0.1), ("v1", 500, 1), ("v1", 503, 8), ("v1", None, 12)],
)
def test_a_lone_bad_request_on_an_idle_service_fails_promptly(sim, model, protocol, status, seconds):
    model.behaviour = lambda call: failure(status) if status else call.hang_up()
    forwarder = sim.forwarder(model, protocol).wait_ready()
    sim.send(rows(1), "bad")

    assert statuses(sim.results.by_id(1, timeout=seconds)) == {"error": 1}
    forwarder.wait_ready(timeout=1)


@pytest.mark.parametrize(("protocol", "status"), [*product(["v1", "http"], [400, 404, 500, None]), ("v1", 503)])
def test_a_request_that_was_served_is_never_sent_again(sim, model, protocol, status):
    model.behaviour = lambda call: (failure(status) if status else call.hang_up()) if call.rows[0] < 0 else None
    sim.forwarder(model, protocol, ordering="partition")
    sim.send_all({n: rows(-n if n % 3 == 2 else n) for n in range(12)})

    assert statuses(sim.results.by_id(12, timeout=120)) == {"ok": 8, "error": 4}
    assert [call.rows[0] for call in model.calls if call.rows[0] >= 0] == [n for n in range(12) if n % 3 != 2]


def test_a_request_that_drops_its_connection_holds_up_no_other(sim, model):
    def behave(call):
        return call.hang_up() if call.rows == ["poison"] else asyncio.sleep(15 if call.rows == ["slow"] else 0.1)

    model.behaviour = behave
    sim.send_all({id: rows(id) for id in ("slow", "poison")})
    sim.forwarder(model)
    for n in range(20):
        sim.send(rows(n), n)
        sim.wait(1)

    results = sim.results.by_id(22, timeout=1)
    assert (results.pop("poison")["status"], model.times_called("slow")) == ("error", 1)
    assert all_ok_at_first_attempt(results)
    del results["slow"]
    assert max(result["finished_ms"] - result["arrival_ms"] for result in results.values()) < 500


def test_calls_that_a_rolling_restart_resets_twice_are_cleared_in_groups(sim, model):
    model.latency = 1
    sim.send_all({n: rows(n) for n in range(32)})
    sim.forwarder(model, concurrency=32)
    for _ in range(2):
        sim.wait(0.5)
        model.reset_connections()

    assert all_ok_at_first_attempt(sim.results.by_id(32, timeout=4))


@pytest.mark.slow
@pytest.mark.parametrize(("concurrency", "max_batch"), [(1, 1), (16, 1), (4, 8), (64, 16)])
def test_a_request_that_crashes_the_server_fails_alone(sim, model, concurrency, max_batch):
    async def restart():
        model.stop()
        await asyncio.sleep(3)
        model.start()

    model.latency = 0.05
    model.behaviour = lambda call: sim.start(restart()) and None if 100 in call.rows else None
    sim.send_all({n: rows(n) for n in range(2000)})
    sim.forwarder(model, concurrency=concurrency, max_batch=max_batch)

    results = sim.results.by_id(2000, timeout=200)
    assert results.pop("100")["status"] == "error"
    assert all_ok_at_first_attempt(results)
    assert model.times_called(100) <= 12


def test_a_request_that_always_overloads_the_server_fails_alone(sim, model):
    model.behaviour = lambda call: failure(429, "out of memory") if 13 in call.rows else None
    sim.send_all({n: rows(n) for n in range(64)})
    sim.forwarder(model, max_batch=64)

    results = sim.results.by_id(64, timeout=200)
    assert (results["13"]["error"]["code"], results.pop("13")["attempts"]) == ("overloaded", 12)
    assert statuses(results) == {"ok": 63}


def test_a_request_that_always_gets_429_holds_up_the_others_only_once(sim, model):
    model.behaviour = lambda call: failure(429, retry_after=10) if 0 in call.rows else None
    sim.send_all({n: rows(n) for n in range(300)})
    sim.forwarder(model, concurrency=1)

    assert len(sim.results.wait(299, timeout=15)) == 299


@pytest.mark.parametrize(
    ("error", "is_an_outage"),
    [
        ({"code": "billing_hard_limit_reached", "message": "Billing hard limit has been reached"}, True),
        ({"type": "invalid_request_error", "message": "Your credit balance is too low to access the API."}, True),
        ({"code": 400, "message": "Renew it.", "details": [{"reason": "API_KEY_INVALID"}]}, True),
        ({"code": None, "message": "cannot read the text 'Your credit balance is too low'"}, False),
    ],
)
def test_a_400_about_the_account_is_an_outage(sim, model, error, is_an_outage):
    model.behaviour = lambda call: failure(400, error)
    sim.send_all({n: rows(n) for n in range(100)})
    sim.forwarder(model)
    sim.wait(3)
    model.behaviour = None

    assert {each["status"] for each in sim.results.by_id(100).values()} == {"ok" if is_an_outage else "error"}


def test_an_answer_that_vllm_has_aborted_is_asked_for_again(sim, model):
    def reply(call):
        choice = {"text": "Half a", "finish_reason": "abort"} if len(model.calls) == 1 else {"text": "A sentence."}
        return web.json_response({"choices": [choice]})

    model.behaviour = reply
    sim.send({"prompt": "Say it"}, "a")
    sim.forwarder(model, protocol="openai")

    assert sim.results.by_id(1)["a"]["output"] == {"choices": [{"text": "A sentence."}]}


def test_suspects_that_are_served_make_room_for_more():
    repeats, rounds = Repeats(), []
    for n in range(32):
        (attempt := make_attempt(n)).crashes = 4
        repeats.add(Call([attempt]), 0)
    while calls := list(iter(lambda: repeats.take(0, 32, lambda queue: True), None)):
        rounds.append(len(calls))
        for call in calls:
            repeats.served(call)
            repeats.ended(call)

    assert rounds == [1, 2, 4, 8, 16, 1]

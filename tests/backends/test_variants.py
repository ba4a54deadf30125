"""Canaries, a fallback and shadows, on a fake clock. `tests/cli/test_steering.py` has them on real Kafka."""

import asyncio
from collections import Counter
from random import Random

import pytest
from aiohttp import web

from inferbus.backends.decide.guard import Guard
from inferbus.errors import ConfigError
from inferbus_schemas.control import Share
from tests.support.outcomes import statuses
from tests.support.sim.model import FakeModel
from tests.support.stub import adding, failure, rows


@pytest.fixture
def other():
    model = FakeModel()
    model.behaviour = adding(1000)
    return model


def start(sim, model, other, role, **settings):
    return sim.forwarder(model, variants={"v2": {"double": other, **role}}, **settings).wait_ready()


def served_by(results):
    return Counter(result["variant"] for result in results.values() if result["status"] == "ok")


def took(result):
    return result["finished_ms"] - result["arrival_ms"]


def trickle(sim, numbers, rate=100):
    for n in numbers:
        sim.send(rows(n), n)
        sim.wait(1 / rate)


@pytest.mark.slow
def test_a_key_stays_with_one_variant_also_when_the_share_grows(sim, model, other):
    forwarder = start(sim, model, other, {"share": "20%"})

    def keys_at_the_canary(round):
        for n in range(500):
            sim.send(rows(n), f"{round} {n}", key=f"customer {n}")
        results = [each for id, each in sim.results.by_id(500 * round).items() if id.startswith(f"{round} ")]
        assert all((each["output"]["predictions"][0] >= 1000) == (each["variant"] == "v2") for each in results)
        return {each["id"].split()[1] for each in results if each["variant"] == "v2"}

    first = keys_at_the_canary(1)
    assert 75 < len(first) < 125 and keys_at_the_canary(2) == first
    sim.command(Share("v2", 50, sim.now_ms))
    assert first < (third := keys_at_the_canary(3)) and 215 < len(third) < 285
    assert forwarder.metric("inferbus_variant_share") == 0.5


def test_a_share_that_was_given_to_a_shadow_does_not_hold_for_it_as_a_canary(sim, model, other):
    start(sim, model, other, {"share": "0%"})
    sim.command(Share("v2", 100, sim.now_ms, role="shadow"))
    for n in range(20):
        sim.send(rows(n), str(n))
    assert served_by(sim.results.by_id(20)) == {"main": 20}


def test_main_serves_what_a_canary_fails_and_the_result_tells_of_both(sim, model, other):
    other.behaviour = lambda call: failure(500, "out of memory")
    start(sim, model, other, {"share": "100%"})
    sim.send(rows(1), "a")

    result = sim.results.by_id(1)["a"]
    assert (result["variant"], result["output"], result["attempts"]) == ("main", {"predictions": [1]}, 2)
    assert [(each["variant"], each.get("missing")) for each in result["timings"]] == [("v2", "failed"), ("main", None)]
    assert "goes on without the answer of v2: out of memory" in sim.log and not sim.dead_letters.poll()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["stops", "is unready", "answers 503", "answers 429", "hangs"])
def test_a_canary_in_trouble_holds_up_no_more_than_its_running_calls(sim, model, other, trouble):
    forwarder = start(sim, model, other, {"share": "50%", "concurrency": 2}, max_pending=50)
    trickle(sim, range(20))
    if trouble == "stops":
        other.stop()
    other.ready_status = 503 if trouble == "is unready" else 200
    other.behaviour = lambda call: (
        asyncio.sleep(999) if trouble == "hangs" else failure(429 if "429" in trouble else 503)
    )
    trickle(sim, range(20, 800))

    assert len(sim.results.to_the_end()) >= 798 and forwarder.problem is None
    assert statuses(sim.results.by_id(800, timeout=120)) == {"ok": 800}


@pytest.mark.slow
@pytest.mark.parametrize(("share", "served_first"), [("50%", 20), ("100%", 0)])
def test_a_canary_that_hangs_through_many_timeouts_holds_up_only_its_running_calls(
    sim, model, other, share, served_first
):
    start(sim, model, other, {"share": share, "concurrency": 2}, timeout="10s")
    trickle(sim, range(served_first))
    other.behaviour = lambda call: asyncio.sleep(999)
    trickle(sim, range(served_first, 800), rate=20)
    assert sum(took(each) > 3000 for each in sim.results.by_id(800).values()) <= 10


@pytest.mark.slow
def test_main_serves_what_a_slow_canary_cannot_keep_up_with(sim, model, other):
    other.latency = 1.0
    start(sim, model, other, {"share": "5%", "concurrency": 2}, max_pending=100)
    trickle(sim, range(3000))
    assert "cannot keep up with its share" in sim.control().problems(sim.now_ms)[0].message
    results = sim.results.by_id(3000)
    assert sum(took(each) > 500 for each in results.values()) < 100 and served_by(results)["v2"] > 50


@pytest.mark.parametrize("role", [{"fallback": True}, {"share": "100%"}])
@pytest.mark.parametrize("max_batch", [1, 8])
def test_a_request_that_crashes_every_variant_gets_an_error_and_no_other_does(sim, model, other, role, max_batch):
    async def restart(server):
        server.stop()
        await asyncio.sleep(3)
        server.start()

    for each in (model, other):
        each.behaviour = lambda call, server=each: sim.start(restart(server)) and None if -1 in call.rows else None
    start(sim, model, other, role, max_batch=max_batch)
    sim.send_all({n: rows(n) for n in range(-1, 7)})
    trickle(sim, range(7, 100), rate=2)
    assert [id for id, each in sim.results.by_id(101).items() if each["error"]] == ["-1"]


def test_a_canary_that_is_back_gets_its_share_again(sim, model, other):
    other.stop()
    start(sim, model, other, {"share": "100%"})
    trickle(sim, range(10))
    assert "it goes on without the variant v2" in sim.until(lambda: sim.control().problems(sim.now_ms))[0].message
    other.start()
    sim.wait(2)
    trickle(sim, range(10, 20))
    assert served_by(sim.results.by_id(20)) == {"main": 10, "v2": 10}


@pytest.mark.slow
@pytest.mark.parametrize("share", ["20%", "100%"])
def test_a_canary_that_is_clearly_worse_is_taken_out_until_it_is_given_a_share(sim, model, other, share):
    other.behaviour = lambda call: failure(500, "no such word") if call.rows[0] % 4 == 0 else None
    forwarder = start(sim, model, other, {"share": share})
    trickle(sim, range(600), rate=300)
    assert statuses(sim.results.by_id(600)) == {"ok": 600} and len(other.calls) < 100
    assert "the canary v2 is taken out" in sim.log and forwarder.metric("inferbus_variant_taken_out") == 1
    forwarder.stop()

    other.calls.clear()
    start(sim, model, other, {"share": share})
    trickle(sim, range(600, 700), rate=300)
    assert not other.calls and "no such word" in sim.control().shares[0].taken_out
    sim.command(Share("v2", 100, sim.now_ms))
    sim.send(rows(1), "again")
    assert sim.results.by_id(701)["again"]["variant"] == "v2"


@pytest.mark.parametrize("seed", range(20))
def test_a_canary_that_is_as_good_as_main_is_never_taken_out(seed):
    dice, guard = Random(seed), Guard()
    bad_requests, flakiness, share = dice.choice([0, 0.3]), dice.choice([0.001, 0.05, 0.2]), dice.choice([0.05, 0.5])
    for _ in range(10_000):
        name, is_bad = "v2" if dice.random() < share else "main", dice.random() < bad_requests
        guard.tried(name, failed=(failed := is_bad or dice.random() < flakiness))
        assert not (name == "v2" and failed and not is_bad and guard.rescued(name))


def test_a_request_that_names_a_version_is_only_for_main(sim, model, other):
    start(sim, model, other, {"share": "100%"})
    sim.send(rows(1), "a", headers={"inferbus-version": "7"})
    assert sim.results.by_id(1)["a"]["variant"] == "main" and "/versions/7" in model.calls[0].path


@pytest.mark.parametrize("role", ["share", "shadow"])
def test_a_request_that_names_another_model_in_its_body_is_only_for_main(sim, model, other, role):
    model.behaviour = lambda call: web.json_response({"choices": [{}]})
    sim.forwarder(model, "openai", allow__models=["lora-*"], variants={"v2": {"double": other, role: "100%"}})
    sim.wait(5)
    sim.send({"model": "lora-a", "messages": []}, "a")
    sim.wait(2)
    assert statuses(sim.results.by_id(1)) == {"ok": 1} and not other.calls


def test_a_variant_gets_its_own_model_s_name_in_place_of_main_s(sim, model, other):
    other.behaviour = lambda call: web.json_response({"choices": [{}], "model": call.json["model"]})
    sim.forwarder(model, "openai", model="large", variants={"v2": {"double": other, "share": "100%", "model": "new"}})
    sim.wait(5)
    sim.send({"model": "large", "messages": []}, "a")
    assert sim.results.by_id(1)["a"]["output"]["model"] == "new"


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["stops", "answers 503", "answers 500"])
def test_the_fallback_serves_while_main_is_down_and_no_longer(sim, model, other, trouble):
    forwarder = start(sim, model, other, {"fallback": True})
    if trouble == "stops":
        model.stop()
    model.behaviour = lambda call: failure(int(trouble[-3:]))
    trickle(sim, range(400))
    assert served_by(sim.results.by_id(400, timeout=5)) == {"v2": 400} and forwarder.problem is None

    model.behaviour = None
    model.start()
    trickle(sim, range(400, 800))
    assert {sim.results.by_id(800)[str(n)]["variant"] for n in range(700, 800)} == {"main"}


def test_the_fallback_gets_a_request_that_has_used_its_attempts_but_not_a_bad_one(sim, model, other):
    model.behaviour = lambda call: failure(call.rows[0], "main's words")
    other.behaviour = lambda call: failure(500, "its own words") if call.rows == [408] else None
    start(sim, model, other, {"fallback": True})
    sim.send_all({n: rows(n) for n in (400, 408, 500)})

    results = sim.results.by_id(3)
    assert (results["500"]["variant"], results["500"]["attempts"]) == ("v2", 4)
    assert results["400"]["error"]["code"] == "invalid_request" and not other.times_called(400)
    assert results["408"]["error"]["message"] == "main's words. Also, the fallback v2 failed: its own words"
    model.stop()
    sim.wait(1)
    sim.send(rows(408), "down")
    assert "the fallback v2 serves" in sim.until(lambda: sim.control().problems(sim.now_ms))[0].message
    sim.wait(30)
    assert len(sim.results.poll()) == 3
    model.behaviour = None
    model.start()
    assert served_by(sim.results.by_id(4)) == {"v2": 1, "main": 1}


@pytest.mark.parametrize("trouble", ["is down too", "refuses everything"])
@pytest.mark.parametrize("served_first", [0, 5])
def test_with_no_fallback_that_works_an_outage_is_a_pause(sim, model, other, trouble, served_first):
    forwarder = start(sim, model, other, {"fallback": True})
    model.stop()
    trickle(sim, range(-served_first, 0))
    sim.wait(1)
    other.behaviour = lambda call: failure(400)
    for each in (model, other) if trouble == "is down too" else (model,):
        each.stop()
    trickle(sim, range(50))
    sim.wait(30)
    assert len(sim.results.poll()) == served_first and "cannot connect" in forwarder.problem

    model.start()
    assert served_by(sim.results.by_id(50 + served_first)) == Counter(main=50, v2=served_first)


@pytest.mark.slow
@pytest.mark.parametrize(("load", "settings"), [(3, {}), (3, {"max_batch": 8}), (3, {"max_pending": 20}), (0.6, {})])
def test_under_overload_the_fallback_takes_the_excess_and_main_stays_full(sim, model, other, load, settings):
    size = settings.get("max_batch", 1)
    model.latency, other.latency, dice = 0.05 * size, 0.005 * size, Random(1)
    start(sim, model, other, {"fallback": True}, deadline="2s", concurrency=2, **settings)
    for n in range(count := round(10 * load * 40)):
        sim.send(rows(n), n)
        sim.wait(dice.expovariate(load * 40))

    results = sim.results.by_id(count)
    assert all(each["status"] == "ok" and each["finished_ms"] <= each["arrival_ms"] + 2000 for each in results.values())
    assert served_by(results)["main"] >= min(count, 0.95 * 400)


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_shadow_gets_a_copy_and_its_outcomes_reach_only_its_own_topic(sim, model, other, delivery):
    other.behaviour = lambda call: failure(400) if call.rows[0] % 2 else adding(1000)(call)
    extras = {"emit": [{"topic": "scored"}], "hooks__request_log": "log", "flat_rows": True, "delivery": delivery}
    start(sim, model, other, {"shadow": "25%"}, **extras)
    sim.create(replies := sim.topic("replies.a"))
    sim.send_all({n: rows(n) for n in range(400)}, headers={"inferbus-reply-to": replies})

    assert statuses(sim.watch(replies).by_id(400)) == {"ok": 400}
    copies = sim.watch(sim.topic("shadow")).by_id(len(sim.watch(sim.topic("shadow")).to_the_end()))
    assert 75 < len(copies) < 125 and statuses(copies).keys() == {"ok", "error"}
    assert all(each["output"] == {"predictions": [int(id) + 1000]} for id, each in copies.items() if not each["error"])
    others = replies, "scored", "log", sim.topic("rows"), sim.topic("results"), sim.topic("dead-letter")
    assert [len(sim.watch(topic).poll()) for topic in others] == [400, 400, 400, 400, 0, 0]


def renamed(call):
    return web.json_response({"predictions": [{"renamed": row} for row in call.rows]})


def test_main_serves_what_a_canary_answers_in_a_shape_that_output_cannot_read(sim, model, other):
    model.behaviour = lambda call: web.json_response({"predictions": [{"score": row} for row in call.rows]})
    other.behaviour = renamed
    start(sim, model, other, {"share": "50%"}, output="previous.predictions[0].score", concurrency=1)
    sim.send_all({n: rows(n) for n in range(300)})

    assert {id: each["output"] for id, each in sim.results.by_id(300).items()} == {str(n): n for n in range(300)}
    before = len(other.calls)
    sim.send_all({n: rows(n) for n in range(300, 350)})
    assert len(sim.results.by_id(350)) == 350 and len(other.calls) == before  # it has been taken out


def test_a_fallback_whose_shape_output_cannot_read_turns_no_outage_into_errors(sim, model, other):
    model.behaviour = lambda call: web.json_response({"predictions": [{"score": row} for row in call.rows]})
    other.behaviour = renamed
    start(sim, model, other, {"fallback": True}, output="previous.predictions[0].score")
    model.stop()
    sim.send_all({n: rows(n) for n in range(20)})
    sim.wait(2)
    model.start()

    assert other.calls and served_by(sim.results.by_id(20)) == {"main": 20}


def test_a_shadow_s_plainest_outcomes_name_it(sim, model, other):
    start(sim, model, other, {"shadow": "100%"})
    sim.send_all({n: rows(n) for n in range(5)})

    copies = sim.watch(sim.topic("shadow")).by_id(5).values()
    assert {(each["variant"], each["timings"][-1]["variant"]) for each in copies} == {("v2", "v2")}


def test_a_shadow_that_hangs_holds_up_nothing_and_obeys_cancels(sim, model, other):
    other.hold(*range(2000))
    forwarder = start(sim, model, other, {"shadow": "100%"})
    sim.send_all({n: rows(n) for n in range(2000)})
    assert len(sim.results.by_id(2000, timeout=2)) == 2000 and forwarder.problem is None

    sim.cancel(1999)
    other.release()
    assert statuses(sim.watch(sim.topic("shadow")).by_id(2000)) == {"ok": 1999, "dropped": 1}


def test_resume_reaches_a_shadow_that_bad_requests_have_paused(sim, model, other):
    other.behaviour = lambda call: failure(500)
    forwarder = start(sim, model, other, {"shadow": "100%"})
    sim.send_all({n: rows(n) for n in range(100)})
    sim.wait(30)
    assert "inferbus resume" in forwarder.assemblies[1].why_not_ready()
    sim.resume()
    assert statuses(sim.watch(sim.topic("shadow")).by_id(100, timeout=120)) == {"error": 100}


def test_a_cancel_and_a_rebalance_reach_requests_at_any_variant(sim, model, other):
    sim.create(sim.requests, 2)
    model.hold(*range(40)), other.hold(*range(40))
    first = start(sim, model, other, {"share": "50%"}, delivery="exactly-once")
    for n in range(40):
        sim.send(rows(n), n, partition=n % 2)
    sim.wait(1)
    sim.cancel(*range(10))
    start(sim, model, other, {"share": "50%"}, delivery="exactly-once")
    model.release(), other.release()

    assert statuses(sim.results.by_id(40)) == {"ok": 30, "dropped": 10}
    assert len(sim.results.to_the_end()) == 40 and first.metric("inferbus_pending") == 0


@pytest.mark.parametrize(
    ("variants", "words"),
    [
        ({"a": {"share": "60%"}, "b": {"share": "50%"}}, "add up to 110%; lower them"),
        ({"a": {"share": "5%", "fallback": True}}, "two roles; keep one"),
        ({"a": {"model": "new"}}, "give it a role"),
        ({"a": {"share": 0.5}}, "such as 5%"),
        ({"main": {"share": "5%"}}, "another name"),
        ({"a": {"fallback": True}, "b": {"fallback": True}}, "only one"),
        ({"a": {"share": "5%", "ordering": "key"}}, "move it out"),
    ],
)
def test_variants_that_cannot_work_are_refused_with_the_fix(sim, model, variants, words):
    with pytest.raises(ConfigError, match=words):
        sim.forwarder(model, variants={name: own | {"double": model} for name, own in variants.items()})

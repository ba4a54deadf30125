"""A write that cannot be made holds back only its own request, in both delivery modes."""

import asyncio
import random

import httpx
import pytest
from aiohttp import web
from aiokafka.errors import NotEnoughReplicasError, TopicAuthorizationFailedError

from inferbus.hooks.callback import CallbackHook
from tests.support.outcomes import statuses
from tests.support.stub import failure, rows


@pytest.fixture(params=["at-least-once", "exactly-once"])
def delivery(request):
    return request.param


def refuse(sim, topic, error=None):
    sim.kafka.topics[topic].refusal = error


def test_a_reply_topic_that_is_gone_delays_no_result(sim, model, delivery):
    sim.forwarder(model, delivery=delivery).wait_ready()
    for n in range(10):
        sim.send(rows(n), f"orphan-{n}", headers={"inferbus-reply-to": sim.topic(f"replies.{n}")})
        sim.send(rows(n), n)

    assert statuses(sim.results.by_id(20, timeout=0.5)) == {"ok": 20}


@pytest.mark.parametrize("error", [TopicAuthorizationFailedError(), NotEnoughReplicasError()], ids=repr)
def test_a_dead_letter_topic_that_refuses_holds_back_only_the_failed_request(sim, model, delivery, error):
    forwarder = sim.forwarder(model, delivery=delivery)
    refuse(sim, sim.topic("dead-letter"), error)
    sim.send(b"broken", "bad")
    for n in range(50):
        sim.send(rows(n), n)
        sim.until(lambda n=n: str(n) in [record.id for record in sim.results.poll()], timeout=0.6)

    assert sim.committed()[0] == 0
    assert sim.topic("dead-letter") in sim.until(lambda: forwarder.problem)
    refuse(sim, sim.topic("dead-letter"))
    sim.until(lambda: sim.committed()[0] == 51)
    assert (len(sim.results.by_id(51)), [letter.id for letter in sim.dead_letters.to_the_end()]) == (51, ["bad"])
    forwarder.wait_ready()


def test_a_hook_topic_that_fails_holds_back_only_the_requests_that_need_it(sim, model, delivery, monkeypatch):
    app = httpx.MockTransport(lambda _: httpx.Response(200))
    monkeypatch.setattr(CallbackHook, "_new_client", lambda *_: httpx.AsyncClient(transport=app))
    sim.forwarder(model, delivery=delivery, allow__callbacks=["http://app"])
    refuse(sim, sim.topic("hook.callback"), NotEnoughReplicasError())
    sim.send(rows(0), "calls back", headers={"inferbus-callback": "http://app/done"})
    sim.send_all({n: rows(n) for n in range(100)})
    sim.wait(1)

    assert {str(n) for n in range(100)} <= {record.id for record in sim.results.poll()}
    assert sim.committed()[0] == 0
    refuse(sim, sim.topic("hook.callback"))
    sim.until(lambda: sim.committed()[0] == 101)
    assert (len(sim.results.by_id(101)), len(sim.watch(sim.topic("hook.callback")).to_the_end())) == (101, 1)


@pytest.mark.slow
def test_outcomes_that_wait_count_against_the_limit_on_bytes(sim, model, delivery):
    model.behaviour = lambda call: web.json_response({"predictions": ["x" * 100_000]})
    forwarder = sim.forwarder(model, delivery=delivery, max_pending_bytes="2MB", concurrency=4)
    refuse(sim, sim.topic("results"), NotEnoughReplicasError())
    sim.send_all({n: rows(n) for n in range(200)})
    sim.wait(30)

    assert 20 <= len(model.calls) <= 28
    assert sim.topic("results") in forwarder.problem
    refuse(sim, sim.topic("results"))
    assert statuses(sim.results.by_id(200)) == {"ok": 200}


@pytest.mark.slow
def test_outcomes_that_a_commit_has_no_room_to_name_wait_and_are_counted(sim, model):
    """Every other request is held in a lane, which makes more runs than the metadata can hold."""
    model.hold(0)
    model.behaviour = lambda call: web.json_response({"predictions": ["x" * 2000]})
    for n in range(6000):
        sim.send(rows(n), n, key=None if n % 2 else b"held")
    first = sim.forwarder(model, delivery="exactly-once", ordering="key", max_pending_bytes="1MB", timeout="1h")
    sim.wait(20)

    written = len(sim.results.poll())
    assert 1000 <= written < 1100 and len(sim.committed()[1]) > 4000
    assert len(model.calls) - written < 500
    first.kill()
    model.release()
    sim.forwarder(model, delivery="exactly-once", ordering="key", max_batch=64)
    assert statuses(sim.results.by_id(6000, timeout=120)) == {"ok": 6000}


def test_a_slow_call_holds_up_no_commit(sim, model, delivery):
    model.hold(0, 50)
    sim.send_all({n: rows(n) for n in range(100)})
    sim.forwarder(model, delivery=delivery)

    assert set(sim.results.by_id(98)) == {str(n) for n in range(100)} - {"0", "50"}
    sim.until(lambda: sim.committed() == (0, "inferbus/1 0 1,49,1,49"))


def test_a_call_that_ends_as_a_rebalance_begins_is_written_before_its_partition_moves(sim, model, delivery):
    model.latency = 0.3
    sim.create(sim.requests, partitions=4)
    for n in range(400):
        sim.send(rows(n), n, partition=n % 4)
    for _ in range(4):
        sim.forwarder(model, delivery=delivery)
        sim.wait(1)

    assert statuses(sim.results.by_id(400)) == {"ok": 400}
    assert len(model.calls) == 400


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_whatever_fails_and_whoever_dies_each_request_ends_and_only_bad_ones_fail(sim, model, delivery, seed):
    dice, bad = random.Random(seed), set(range(7, 600, 53))
    ordering = dice.choice(["none", "key", "partition"])
    settings = {"ordering": ordering, "max_batch": dice.choice([1, 8]), "concurrency": dice.choice([2, 16])}

    async def behave(call):
        await asyncio.sleep(dice.expovariate(10))
        return failure(400 if seed % 2 else 500) if bad & set(call.rows) else None

    model.behaviour = behave
    sim.create(sim.requests, partitions=3)
    replicas = [sim.forwarder(model, delivery=delivery, **settings) for _ in range(2)]
    for spell in range(12):
        for n in range(spell * 50, spell * 50 + 50):
            sim.send(rows(n), n, key=str(n % 20))
        sim.wait(dice.random())
        if (fault := dice.choice(["kill", "stop", "model", "results", "dead-letter"])) in ("kill", "stop"):
            getattr(replicas.pop(dice.randrange(2)), fault)()
            replicas.append(sim.forwarder(model, delivery=delivery, **settings))
        elif fault == "model":
            model.stop(), sim.wait(dice.uniform(0, 5)), model.start()
        else:
            refuse(sim, sim.topic(fault), NotEnoughReplicasError()), sim.wait(3), refuse(sim, sim.topic(fault))
    commits = sim.kafka.groups[f"inferbus.{sim.name}"].commits
    sim.until(lambda: sum(offset for offset, _ in commits.values()) == 600, lambda: f"the end:\n{sim.log[-1500:]}")

    may_repeat = delivery == "at-least-once"
    results = sim.results.by_id(600, may_repeat=may_repeat)
    assert {int(id) for id, result in results.items() if result["output"] != {"predictions": [int(id)]}} == bad
    sim.until(lambda: len({letter.id for letter in sim.dead_letters.poll()}) == len(bad))
    assert may_repeat or len(sim.dead_letters.to_the_end()) == len(bad)
    firsts = list(dict.fromkeys(int(record.id) for record in sim.results.records))
    for key in range(20) if ordering != "none" else ():
        assert [n for n in firsts if n % 20 == key] == list(range(key, 600, 20))


def test_a_coordinator_that_answers_with_an_old_commit_repeats_no_outcome(sim, model):
    group = sim.kafka.groups[f"inferbus.{sim.name}"]
    sim.send_all({n: rows(n) for n in range(10)})
    forwarder = sim.forwarder(model, delivery="exactly-once")
    sim.until(lambda: sim.committed()[0] == 10)
    old = dict(group.commits)
    sim.send_all({n: rows(n) for n in range(10, 20)})
    sim.until(lambda: sim.committed()[0] == 20)
    forwarder.kill()
    group.stale = old
    sim.forwarder(model, delivery="exactly-once")
    sim.wait(3)
    group.stale = None
    sim.send(rows(20), 20)

    sim.until(lambda: sim.committed()[0] == 21)
    assert len(sim.results.to_the_end()) == 21

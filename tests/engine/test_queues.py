"""Priorities and weights, on a fake clock."""

import json
from collections import Counter
from random import Random

import pytest

from inferbus.engine.decide.queues import Queue, Turns
from inferbus.errors import ConfigError
from tests.support.outcomes import statuses
from tests.support.stub import failure, rows

RANKS = {"urgent": {"priority": 1}, "bulk": {"priority": -1}}


def fill(sim, queue, count, **options):
    topic = sim.requests if queue == "default" else f"{sim.requests}.{queue}"
    sim.send_all({f"{queue} {n}": rows(queue) for n in range(count)}, topic=topic, **options)


def served(model, start=0, stop=None):
    return Counter([row for call in model.calls for row in call.rows][start:stop])


def took(result):
    return result["finished_ms"] - result["arrival_ms"]


@pytest.mark.parametrize("seed", range(30))
def test_weights_hold_at_the_top_priority_and_no_queue_gets_under_two_percent(seed):
    dice = Random(seed)
    queues = [Queue(str(n), dice.randint(-1, 1), dice.choice([1, 1, 3, 1000])) for n in range(dice.randint(2, 8))]
    size, counts = dice.choice([1, 8]), Counter()
    turns = Turns()
    for _ in range(3000):
        first = turns.in_order(queues)[0]
        turns.served(first, size, queues)
        counts[first] += 1 / 3000

    top = [queue for queue in queues if queue.priority == max(each.priority for each in queues)]
    assert all(counts[queue] >= 0.02 for queue in queues)
    assert all(counts[queue] < 0.023 for queue in queues if queue not in top)
    by_weight = [counts[queue] / queue.weight for queue in top if counts[queue] > 0.023]
    assert max(by_weight) < 1.05 * min(by_weight)


@pytest.mark.parametrize(
    "settings", [{}, {"delivery": "exactly-once", "max_pending": 200}, {"max_pending_bytes": "2KB"}]
)
def test_an_urgent_request_passes_a_backlog_which_keeps_its_rate(sim, model, settings):
    model.latency = 0.02
    fill(sim, "bulk", 3000)
    sim.forwarder(model, queues=RANKS, concurrency=4, **settings).wait_ready()
    sim.wait(2)
    before = len(model.calls)
    for n in range(20):
        sim.send(rows("urgent"), n, topic=f"{sim.requests}.urgent")
        sim.wait(0.2)

    assert len(model.calls) - before > 0.95 * 4 * 200
    urgent = [result for id, result in sim.results.by_id(len(sim.results.poll())).items() if id.isdigit()]
    assert len(urgent) == 20 and max(map(took, urgent)) <= 55


@pytest.mark.slow
@pytest.mark.parametrize("max_batch", [1, 16])
def test_busy_queues_share_by_weight_and_an_idle_one_s_share_goes_to_the_others(sim, model, max_batch):
    fill(sim, "acme", 3000), fill(sim, "default", 3000), fill(sim, "bulk", 3000)
    queues = {"acme": {"weight": 3}, "idle": {"weight": 100}, "bulk": {"priority": -1}}
    forwarder = sim.forwarder(model, queues=queues, max_batch=max_batch, concurrency=2)
    sim.results.by_id(9000)

    counts = served(model, 500, 3500)
    assert 2.85 < counts["acme"] / counts["default"] < 3.15 and 0.015 < counts["bulk"] / 3000 < 0.03
    assert forwarder.metric("inferbus_queue_outcomes_total", queue="acme") == 3000


def test_queues_share_one_memory_limit_and_their_batches(sim, model):
    model.latency = 0.1
    fill(sim, "bulk", 2000), fill(sim, "default", 2000)
    forwarder = sim.forwarder(model, queues=RANKS, max_pending=120, max_batch=8, concurrency=1, max_wait="1s")
    sim.wait(5)
    sim.send(rows("urgent"), "urgent", topic=f"{sim.requests}.urgent")
    sim.wait(0.3)

    assert [len(call.rows) for call in model.calls if "urgent" in call.rows] == [8]
    assert 60 < forwarder.metric("inferbus_pending") <= 120
    assert forwarder.metric("inferbus_queue_lag", queue="bulk") > 1900


def test_ordering_holds_within_a_queue_and_a_key_does_not_wait_for_another_queue(sim, model):
    model.hold("first")
    sim.forwarder(model, queues=RANKS, ordering="key")
    sim.send_all({id: rows(id) for id in ("first", "second")}, key="k")
    sim.send(rows("urgent"), "urgent", key="k", topic=f"{sim.requests}.urgent")

    assert list(sim.results.by_id(1)) == ["urgent"] and not model.times_called("second")
    model.release()
    assert list(sim.results.by_id(3)) == ["urgent", "first", "second"]


def test_a_paused_queue_gets_no_call_even_for_what_is_in_memory_and_the_others_go_on(sim, model):
    model.latency = 0.05
    fill(sim, "bulk", 500)
    forwarder = sim.forwarder(model, queues=RANKS, concurrency=2)
    sim.until(lambda: model.calls)
    sim.pause("bulk")
    before = served(model)["bulk"]
    fill(sim, "default", 100)
    sim.wait(30)

    assert served(model) == {"bulk": before, "default": 100}
    assert (forwarder.problem, forwarder.metric("inferbus_queue_paused")) == (None, 1)
    sim.resume(ends_all=True)
    assert statuses(sim.results.by_id(600)) == {"ok": 600}


def test_a_source_has_the_rank_of_its_queue(sim, model):
    sim.send_all({n: rows("event") for n in range(500)}, topic="orders")
    fill(sim, "default", 500)
    sim.forwarder(model, queues=RANKS, source={"topic": "orders", "queue": "bulk"}, concurrency=1)
    sim.results.by_id(1000)
    assert served(model, 20, 420)["event"] <= 10


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"queues": {"a.b": {}}}, "rename it"),
        ({"queues": {"a": {"weight": 0}}}, "weight"),
        ({"queues": RANKS, "source": {"topic": "t", "queue": "blk"}}, "did you mean `bulk`"),
        ({"queues": {f"q{n}": {} for n in range(33)}}, "merge some"),
    ],
)
def test_queues_that_cannot_work_are_refused(sim, model, settings, words):
    with pytest.raises(ConfigError, match=words):
        sim.forwarder(model, **settings)


def test_a_paused_queue_does_not_use_up_the_tries_that_end_an_outage(sim, model):
    sim.forwarder(model, queues=RANKS, concurrency=2).wait_ready()
    model.behaviour = lambda call: failure(503)
    fill(sim, "bulk", 500)
    sim.wait(10)
    sim.pause("bulk")
    fill(sim, "urgent", 1)
    sim.wait(10)
    model.behaviour = None
    assert sim.results.by_id(1, timeout=10)["urgent 0"]["status"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("pauses", [False, True])
def test_a_stored_urgent_request_passes_a_stored_backlog(sim, model, monkeypatch, pauses):
    class Store:
        def is_needed_for(self, value):
            return False

        async def size_of(self, reference):
            return 100_000

        async def read(self, reference, size):
            return json.dumps(rows(1) | {"padding": "x" * 100_000}).encode()

    monkeypatch.setattr("inferbus.worker.wiring.open_store", lambda *_: Store())
    model.latency = 0.1
    sim.forwarder(model, queues=RANKS, concurrency=2, max_pending_bytes="1MB").wait_ready()
    for n in range(300):
        sim.send(b"", n, topic=f"{sim.requests}.bulk", headers={"inferbus-payload": "somewhere"})
    sim.wait(1)
    if pauses:
        sim.pause("bulk")
    sim.send(b"", "urgent", topic=f"{sim.requests}.urgent", headers={"inferbus-payload": "somewhere"})
    sim.wait(5)
    sim.resume(ends_all=True)
    results = sim.results.by_id(301)
    assert statuses(results) == {"ok": 301} and took(results["urgent"]) < 500

"""Concurrency, ordering, turns, deadlines and memory."""

import asyncio
import random

import pytest

from tests.support.stub import failure, rows


def test_one_partition_fills_the_concurrency_and_no_more(sim, model):
    model.hold(*range(100))
    sim.send_all({n: rows(n) for n in range(100)})
    sim.forwarder(model, concurrency=32)

    sim.until(lambda: model.running == 32)
    model.release()
    sim.results.by_id(100)
    assert model.most_running == 32


def test_a_slow_request_holds_up_no_other_and_is_never_committed_past(sim, model):
    model.hold(3)
    sim.send_all({n: rows(n) for n in range(200)})
    sim.forwarder(model, concurrency=4, max_pending=20)

    assert "3" not in sim.results.by_id(199)
    sim.until(lambda: sim.committed() == (3, "inferbus/1 3 1,196"))
    model.release()
    sim.until(lambda: sim.committed()[0] == 200)


@pytest.mark.parametrize("ordering", ["key", "partition"])
def test_order_holds_through_retries_and_refusals(sim, model, ordering):
    dice = random.Random(1)

    async def uneven(call):
        await asyncio.sleep(dice.random() / 200)
        return failure(500) if dice.random() < 0.1 else None

    model.behaviour = uneven
    sim.create(sim.requests, partitions=3)
    sim.create(sim.topic("results"), partitions=3)
    for n in range(300):
        placed = {"key": f"k{n % 10}"} if ordering == "key" else {"partition": n % 3}
        sim.send(b"broken" if n % 17 == 0 else rows(n), n, **placed)
    sim.forwarder(model, ordering=ordering, max_batch=2)

    lanes = {}
    for record in sim.results.wait(300):
        lanes.setdefault(record.key or record.partition, []).append(int(record.id))
    assert len(lanes) == (10 if ordering == "key" else 3)
    assert all(ids == sorted(ids) for ids in lanes.values())
    assert model.most_running > 1


def test_a_stuck_partition_does_not_starve_the_others_when_ordered(sim, model):
    model.hold("stuck")
    sim.create(sim.requests, partitions=2)
    sim.send_all({f"s{n}": rows("stuck") for n in range(300)}, partition=0)
    sim.forwarder(model, ordering="partition", max_pending=40)
    sim.until(lambda: model.running)
    sim.send_all({n: rows(n) for n in range(100)}, partition=1)

    assert len(sim.results.by_id(100)) == 100
    assert model.times_called("stuck") == 1


def test_a_request_past_its_deadline_is_dropped_without_a_call_even_while_every_call_is_busy(sim, model):
    now_ms = sim.now_ms
    model.hold("slow")
    sim.send(rows("old"), "old", timestamp=now_ms - 7_200_000)
    sim.send(rows("slow"), "slow")
    sim.forwarder(model, concurrency=1, deadline="1h")
    sim.until(lambda: model.running)
    sim.send(rows("queued"), "queued", headers={"inferbus-deadline": str(sim.now_ms + 300)})

    for result in sim.results.by_id(2).values():
        assert (result["status"], result["error"]["code"], result["attempts"]) == ("dropped", "deadline_exceeded", 0)
    assert [call.rows for call in model.calls] == [["slow"]]
    assert sim.dead_letters.to_the_end() == []


@pytest.mark.parametrize(("limit", "most"), [({"max_pending": 50}, 50), ({"max_pending_bytes": "200kB"}, 21)])
def test_what_is_held_in_memory_is_bounded_by_count_and_by_bytes(sim, model, limit, most):
    model.hold("x")
    sim.send_all({n: {"instances": ["x"], "padding": "p" * 10_000} for n in range(400)})
    forwarder = sim.forwarder(model, concurrency=2, **limit)

    sim.wait(5)
    assert forwarder.metric("inferbus_lag") == 400
    assert most * 0.7 <= forwarder.metric("inferbus_pending") <= most
    model.release()
    assert len(sim.results.by_id(400)) == 400


def test_auto_concurrency_grows_while_more_calls_pay(sim, model):
    model.behaviour = lambda call: asyncio.sleep(0.2)
    sim.send_all({n: rows(n) for n in range(3000)})
    forwarder = sim.forwarder(model, concurrency="auto")
    sim.until(lambda: model.most_running >= 16)
    assert forwarder.metric("inferbus_concurrency") >= 16


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"max_batch": 8}, {"ordering": "key"}, {"delivery": "exactly-once"}])
@pytest.mark.parametrize("busy", [0, 1])
def test_a_lone_request_does_not_wait_for_another_partitions_backlog(sim, model, settings, busy):
    model.latency = 1
    sim.create(sim.requests, partitions=2)
    sim.send_all({n: rows(n) for n in range(12_000)}, partition=busy)
    sim.forwarder(model, concurrency=4, **settings)
    sim.wait(5)
    sim.send(rows(-1), "lone", partition=1 - busy)

    sim.until(lambda: model.times_called(-1), timeout=3)


def test_partitions_with_a_backlog_each_get_an_equal_share(sim, model):
    model.latency = 0.1
    sim.create(sim.requests, partitions=3)
    for partition in range(3):
        sim.send_all({f"{partition}-{n}": rows(partition) for n in range(5000)}, partition=partition)
    sim.forwarder(model)

    sim.results.wait(3000)
    assert all(850 < model.times_called(partition) < 1150 for partition in range(3))

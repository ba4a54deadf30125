"""Concurrency, ordering, batching, deadlines and memory."""

import asyncio
import random
import time

import pytest
from aiohttp import web

from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def test_one_partition_fills_the_concurrency_and_no_more(bus, stub):
    stub.hold(*range(100))
    bus.send_all({n: rows(n) for n in range(100)})
    bus.forwarder(stub.url, concurrency=32)

    wait_for(lambda: stub.running == 32)
    stub.release()
    bus.results.by_id(100)
    assert stub.most_running == 32


def test_a_slow_request_holds_up_no_other_and_is_never_committed_past(bus, stub):
    stub.hold(3)
    bus.send_all({n: rows(n) for n in range(200)})
    bus.forwarder(stub.url, concurrency=4, max_pending=20)

    assert "3" not in bus.results.by_id(199)
    wait_for(lambda: bus.committed() == (3, "inferbus/1 3 1,196"))
    stub.release()
    wait_for(lambda: bus.committed()[0] == 200)


@pytest.mark.parametrize("ordering", ["key", "partition"])
def test_order_holds_through_retries_and_refusals(bus, stub, ordering):
    dice = random.Random(1)

    async def uneven(call):
        await asyncio.sleep(dice.random() / 200)
        return failure(500) if dice.random() < 0.1 else None

    stub.behaviour = uneven
    bus.create(bus.requests, partitions=3)
    bus.create(bus.topic("results"), partitions=3)
    for n in range(300):
        placed = {"key": f"k{n % 10}"} if ordering == "key" else {"partition": n % 3}
        bus.queue(b"broken" if n % 17 == 0 else rows(n), n, **placed)
    bus.flush()
    bus.forwarder(stub.url, ordering=ordering, max_batch=2)

    lanes = {}
    for record in bus.results.wait(300):
        lanes.setdefault(record.key or record.partition, []).append(int(record.id))
    assert len(lanes) == (10 if ordering == "key" else 3)
    assert all(ids == sorted(ids) for ids in lanes.values())
    assert stub.most_running > 1


def test_a_stuck_partition_does_not_starve_the_others_when_ordered(bus, stub):
    stub.hold("stuck")
    bus.create(bus.requests, partitions=2)
    bus.send_all({f"s{n}": rows("stuck") for n in range(300)}, partition=0)
    bus.forwarder(stub.url, ordering="partition", max_pending=40)
    wait_for(lambda: stub.running)
    bus.send_all({n: rows(n) for n in range(100)}, partition=1)

    assert len(bus.results.by_id(100)) == 100
    assert stub.times_called("stuck") == 1


def test_a_failed_batch_is_split_until_the_bad_request_stands_alone(bus, stub):
    stub.behaviour = lambda call: failure(400, "13 is unlucky") if 13 in call.rows else None
    bus.send_all({n: rows(n, 1000 + n) for n in range(64)})
    bus.forwarder(stub.url, max_batch=32, max_wait="1s")

    results = bus.results.by_id(64)
    error = {"code": "invalid_request", "message": "13 is unlucky", "stage": bus.name, "http_status": 400}
    assert results.pop("13")["error"] == error
    assert all(result["output"] == {"predictions": [int(id), 1000 + int(id)]} for id, result in results.items())
    assert {result["attempts"] for result in results.values()} == {1}
    assert max(len(call.rows) for call in stub.calls) == 64
    assert len(stub.calls) == 12


def test_a_reply_with_the_wrong_number_of_rows_is_never_shared_out(bus, stub):
    stub.behaviour = lambda call: web.json_response({"predictions": [sum(call.rows)]})
    bus.send_all({n: rows(n, n) for n in range(8)})
    forwarder = bus.forwarder(stub.url, max_batch=8, max_wait="1s")

    assert {id: result["output"]["predictions"] for id, result in bus.results.by_id(8).items()} == {
        str(n): [2 * n] for n in range(8)
    }
    assert "cannot be shared out" in forwarder.log


def test_a_request_past_its_deadline_is_dropped_without_a_call_even_while_every_call_is_busy(bus, stub):
    now_ms = int(time.time() * 1000)
    stub.hold("slow")
    bus.send(rows("old"), "old", timestamp=now_ms - 7_200_000)
    bus.send(rows("slow"), "slow")
    bus.forwarder(stub.url, concurrency=1, deadline="1h")
    wait_for(lambda: stub.running)
    bus.send(rows("queued"), "queued", headers={"inferbus-deadline": str(int(time.time() * 1000) + 300)})

    for result in bus.results.by_id(2).values():
        assert (result["status"], result["error"]["code"], result["attempts"]) == ("dropped", "deadline_exceeded", 0)
    assert [call.rows for call in stub.calls] == [["slow"]]
    assert bus.dead_letters.to_the_end() == []


@pytest.mark.parametrize(("limit", "most"), [({"max_pending": 50}, 50), ({"max_pending_bytes": "200kB"}, 21)])
def test_what_is_held_in_memory_is_bounded_by_count_and_by_bytes(bus, stub, limit, most):
    stub.hold("x")
    bus.send_all({n: {"instances": ["x"], "padding": "p" * 10_000} for n in range(400)})
    forwarder = bus.forwarder(stub.url, concurrency=2, **limit)

    forwarder.wait_metric("inferbus_pending", most * 0.7)
    assert forwarder.metric("inferbus_lag") == 400
    assert forwarder.metric("inferbus_pending") <= most
    stub.release()
    assert len(bus.results.by_id(400)) == 400


def test_auto_concurrency_grows_while_more_calls_pay(bus, stub):
    stub.behaviour = lambda call: asyncio.sleep(0.2)
    bus.send_all({n: rows(n) for n in range(3000)})
    bus.forwarder(stub.url, concurrency="auto").wait_metric("inferbus_concurrency", 16)
    wait_for(lambda: stub.most_running >= 16)

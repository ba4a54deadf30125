"""With `--delivery exactly-once`, a reader of committed records sees each outcome once."""

import asyncio
import json
import random
import signal
from collections import Counter
from contextlib import closing

import pytest
from aiohttp import web
from confluent_kafka import Consumer, TopicPartition

from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def forwarder(bus, stub, **settings):
    return bus.forwarder(stub.url, delivery="exactly-once", **settings)


def ids(watcher):
    return Counter(record.id for record in watcher.to_the_end())


def test_sigkill_under_load_repeats_no_result_and_no_dead_letter(bus, stub):
    dice, total = random.Random(7), 3000

    async def uneven(call):
        await asyncio.sleep(0.4 if dice.random() < 0.03 else 0.02)
        return failure(400) if any(row % 100 == 0 for row in call.rows) else None

    stub.behaviour = uneven
    bus.create(bus.requests, partitions=2)
    bus.send_all({n: rows(n) for n in range(total)})
    for _ in range(4):
        seen = len(bus.results.poll()) + dice.randint(50, 200)
        victim = forwarder(bus, stub, max_batch=4, concurrency=8, kafka__session_timeout="2s")
        bus.results.wait(seen)
        victim.kill()
    assert len(bus.results.to_the_end()) < total
    last = forwarder(bus, stub, max_batch=8, concurrency=32)
    bus.results.by_id(total)
    wait_for(lambda: last.metric("inferbus_lag") == 0)

    assert ids(bus.results) == Counter(map(str, range(total)))
    assert ids(bus.dead_letters) == Counter(map(str, range(0, total, 100)))
    assert sum(len(call.rows) for call in stub.calls) > total


def test_a_paused_process_that_wakes_after_a_rebalance_is_fenced(bus, stub):
    bus.send(rows("before"), "before")
    sleeper = forwarder(bus, stub, kafka__session_timeout="2s")
    bus.results.wait(1)
    stub.hold("contested")
    bus.send(rows("contested"), "contested")
    wait_for(lambda: stub.running == 1)
    sleeper.process.send_signal(signal.SIGSTOP)
    stub.release()  # its answer now waits in the sleeper's socket
    other = forwarder(bus, stub)
    bus.results.wait(2)
    sleeper.process.send_signal(signal.SIGCONT)
    wait_for(lambda: sleeper.log.count("serving") > 1)
    other.stop()
    bus.send(rows("after"), "after")
    wait_for(lambda: bus.committed()[0] == 3)

    assert stub.times_called("contested") == 2
    assert ids(bus.results) == Counter(["before", "contested", "after"])


def test_a_refused_record_is_amended_within_the_transaction(bus, stub):
    stub.behaviour = lambda call: web.json_response({"predictions": ["x" * 5000]}) if call.rows == [5] else None
    bus.create(bus.topic("results"), max_message_bytes=2000)
    bus.send_all({n: rows(n) for n in range(40)})
    bus.send(rows(40), 40, headers={"inferbus-reply-to": bus.topic("replies.gone")})
    service = forwarder(bus, stub, hooks__request_log=bus.topic("log"))

    results = bus.results.by_id(41)
    assert {id: result["error"]["code"] for id, result in results.items() if result["error"]} == {"5": "too_large"}
    assert ids(bus.results) == Counter(map(str, range(41)))
    assert len(bus.watch(bus.topic("log")).by_id(41)) == 41
    assert "transaction failed" not in service.log


def test_a_pipeline_passes_each_request_on_once_and_ends_with_no_lag(bus, stub):
    stages = [{"name": name, "url": stub.url, "protocol": "v1", "http_port": 0} for name in ("a", "b")]
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {bus.name: {"stages": stages}}}))
    bus.send_all({n: rows(n) for n in range(50)})
    _, last = (bus.start("stage", bus.name, name, "--delivery=exactly-once") for name in ("a", "b"))

    assert {id: result["output"] for id, result in bus.results.by_id(50).items()} == {
        str(n): {"predictions": [n]} for n in range(50)
    }
    assert ids(bus.watch(bus.topic("stage.b"))) == Counter(map(str, range(50)))
    wait_for(lambda: last.metric("inferbus_lag") == 0)


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_an_outcome_that_is_amended_keeps_its_place_and_gets_its_row(bus, stub, delivery):
    stub.behaviour = lambda call: web.json_response({"predictions": ["x" * 1_100_000]}) if call.rows == [0] else None
    bus.send(rows(0), 0, key=b"\xff" * 220_000)
    bus.send_all(dict.fromkeys((1, 2), b"not JSON"))
    bus.forwarder(stub.url, delivery=delivery, ordering="partition", flat_rows="true")

    assert [record.id for record in bus.results.wait(3)] == ["0", "1", "2"]
    assert [row.json["payload"]["id"] for row in bus.watch(bus.topic("rows")).wait(3)] == ["0", "1", "2"]


def test_a_commit_beyond_the_end_of_the_log_is_replaced(bus, stub):
    bus.send(rows(1), 1)
    with closing(Consumer(bus.settings | {"group.id": f"inferbus.{bus.name}"})) as consumer:
        consumer.commit(offsets=[TopicPartition(bus.requests, 0, 1000)], asynchronous=False)
    forwarder(bus, stub)

    wait_for(lambda: bus.committed()[0] == 1)
    assert ids(bus.results) == Counter(["1"])

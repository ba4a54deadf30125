"""Crashes, stops, rebalances and a broker that goes away."""

import asyncio
import json
import random
import re
import signal
import sys

import psutil
import pytest
from confluent_kafka.admin import NewPartitions

from inferbus.local.broker import EmbeddedKafka
from tests.support.bus import Bus
from tests.support.stub import rows
from tests.support.waiting import wait_for

# aiokafka leaves the group if it is not polled for five minutes. This forwarder has two seconds.
MUST_POLL_OFTEN = """
from inferbus.cli.main import main
from inferbus.kafka.private import Consumer
Consumer.__init__.__kwdefaults__["max_poll_interval_ms"] = 2000
main()
"""


def partitions_of(forwarder):
    served = re.findall(r"serving \S+ partitions (\[.*\])", forwarder.log)
    return set(json.loads(served[-1])) if served else set()


def test_sigkill_again_and_again_under_load_loses_nothing(bus, stub):
    dice, total = random.Random(2), 6000

    async def uneven(call):
        await asyncio.sleep(0.4 if dice.random() < 0.03 else 0.02)

    stub.behaviour = uneven
    bus.create(bus.requests, partitions=3)
    sent = 0
    for _ in range(6):
        bus.send_all({n: rows(n) for n in range(sent, sent + total // 6)})
        sent += total // 6
        calls = len(stub.calls) + dice.randint(20, 120)
        forwarder = bus.forwarder(stub.url, concurrency=8, max_batch=4, kafka__session_timeout="2s")
        wait_for(lambda calls=calls: len(stub.calls) >= calls)
        forwarder.kill()
    assert len({record.id for record in bus.results.to_the_end()}) < total
    bus.forwarder(stub.url, concurrency=32, max_batch=8)

    results = bus.results.by_id(total, may_repeat=True)
    assert {id: result["output"] for id, result in results.items()} == {
        str(n): {"predictions": [n]} for n in range(total)
    }


def test_a_restart_repeats_only_what_was_unfinished(bus, stub):
    stub.hold(0, 50)
    bus.send_all({n: rows(n) for n in range(100)})
    forwarder = bus.forwarder(stub.url, kafka__session_timeout="3s")
    wait_for(lambda: bus.committed() == (0, "inferbus/1 0 1,49,1,49"))
    forwarder.kill()
    stub.calls.clear()
    stub.release()
    bus.forwarder(stub.url)

    wait_for(lambda: bus.committed()[0] == 100)
    assert sorted(call.rows for call in stub.calls) == [[0], [50]]
    assert len(bus.results.to_the_end()) == 100


def test_sigterm_finishes_running_calls_and_abandons_those_past_the_drain_deadline(bus, stub):
    stub.hold("finishes", "never")
    bus.send_all({id: rows(id) for id in ("never", "finishes", "not-started")})
    forwarder = bus.forwarder(stub.url, concurrency=2, drain_timeout="3s")
    wait_for(lambda: stub.running == 2)
    forwarder.process.terminate()
    forwarder.wait_for_log("stopping")
    stub.release("finishes")

    assert forwarder.process.wait(30) == 0
    assert [record.id for record in bus.results.to_the_end()] == ["finishes"]
    assert bus.committed() == (0, "inferbus/1 0 1,1")
    assert stub.times_called("not-started") == 0


def test_a_rebalance_keeps_the_calls_of_partitions_that_come_back_and_fences_the_rest(bus, stub):
    bus.create(bus.requests, partitions=2)
    stub.hold(0, 1)
    for partition in (0, 1):
        bus.send(rows(partition), partition, partition=partition)
    first = bus.forwarder(stub.url)
    wait_for(lambda: stub.running == 2)
    second = bus.forwarder(stub.url)
    kept = int(first.wait_for_log(r"partitions \[(\d)\]")[1])
    wait_for(lambda: len(stub.calls) == 3 and stub.running == 2)
    stub.release()

    bus.results.by_id(2)
    assert (first.stop(), second.stop()) == (0, 0)
    assert (stub.times_called(kept), stub.times_called(1 - kept)) == (1, 2)
    assert len(bus.results.to_the_end()) == 2


def test_replicas_that_come_and_go_under_load_repeat_no_outcome(bus, stub):
    stub.behaviour = lambda call: asyncio.sleep(0.02)
    bus.create(bus.requests, partitions=4)
    bus.send_all({n: rows(n) for n in range(2000)}, key=None)
    first = bus.forwarder(stub.url, concurrency=4)
    bus.results.wait(50)
    bus.forwarder(stub.url, concurrency=16).wait_ready()
    assert first.stop() == 0

    bus.results.by_id(2000)
    assert len(bus.results.to_the_end()) == 2000


def test_a_fourth_replica_takes_its_share_and_no_other_partition_moves(bus, stub):
    def settled(replicas):
        shares = [partitions_of(each) for each in replicas]
        return {len(each) for each in shares} == {12 / len(shares)} and len(set().union(*shares)) == 12 and shares

    bus.create(bus.requests, partitions=12)
    replicas = [bus.forwarder(stub.url) for _ in range(3)]
    before = wait_for(lambda: settled(replicas))
    replicas.append(bus.forwarder(stub.url))
    after = wait_for(lambda: settled(replicas))

    assert all(kept < had for kept, had in zip(after[:3], before, strict=True))


def test_a_call_may_outlast_the_groups_poll_interval_while_memory_is_full(bus, stub):
    stub.behaviour = lambda call: asyncio.sleep(6) if call.rows == [0] else None
    bus.send_all({n: rows(n) for n in range(5)})
    arguments = bus.name, f"--url={stub.url}", "--protocol=v1", "--set=max_pending=1"
    forwarder = bus.launch([sys.executable, "-c", MUST_POLL_OFTEN, "forwarder", *arguments])

    wait_for(lambda: bus.committed()[0] == 5)
    assert len(stub.calls) == 5
    assert forwarder.log.count("serving inferbus.") == 1


def test_a_frozen_replica_that_wakes_does_not_move_the_commit_back(bus, stub):
    stub.hold(0)
    bus.send_all({n: rows(n) for n in range(10)})
    frozen = bus.forwarder(stub.url, kafka__session_timeout="3s")
    wait_for(lambda: bus.committed() == (0, "inferbus/1 0 1,9"))
    frozen.process.send_signal(signal.SIGSTOP)
    stub.release()
    bus.send_all({n: rows(n) for n in range(10, 20)})
    other = bus.forwarder(stub.url)
    wait_for(lambda: bus.committed()[0] == 20)
    other.stop()
    stub.hold(*range(21))  # so that a commit that went back would stay there
    frozen.process.send_signal(signal.SIGCONT)
    wait_for(lambda: frozen.log.count("serving inferbus.") == 2)
    bus.send(rows(20), 20)

    wait_for(lambda: stub.times_called(20) and stub.running == 1)
    assert bus.committed()[0] == 20


def test_added_partitions_are_served(bus, stub):
    bus.forwarder(stub.url).wait_ready()
    bus.admin.create_partitions([NewPartitions(bus.requests, 2)])[bus.requests].result()
    wait_for(lambda: len(bus.producer.list_topics(bus.requests).topics[bus.requests].partitions) == 2)
    bus.send(rows(1), "new", partition=1)

    assert bus.results.by_id(1)["new"]["status"] == "ok"


@pytest.mark.slow
def test_a_broker_outage_loses_nothing_and_cannot_hang_a_stop(stub, tmp_path):
    with EmbeddedKafka(tmp_path / "kafka") as broker, Bus(broker.bootstrap, "m", tmp_path) as bus:
        stub.hold(*range(10))
        bus.send_all({n: rows(n) for n in range(10)})
        forwarder = bus.forwarder(stub.url, drain_timeout="1s")
        wait_for(lambda: stub.running == 10)
        broker.kill()
        stub.release()
        forwarder.wait_for_log("Unable connect|cannot write")
        broker.start()
        assert len(bus.results.by_id(10, may_repeat=True)) == 10

        stub.hold(10)
        bus.send(rows(10), 10)
        wait_for(lambda: stub.running)
        broker.kill()
        stub.release()
        assert forwarder.stop() == 0


# The group's coordinator is on a broker that has died, and the cluster takes a while to notice.
COORDINATOR_AWAY = """
from functools import cache
from time import monotonic
from aiokafka.errors import NodeNotReadyError
from inferbus.cli.main import main
from inferbus.kafka.private import Admin

find, first_asked = Admin.find_coordinator, cache(lambda: monotonic())

async def find_late(*arguments):
    if monotonic() < first_asked() + 12:
        raise NodeNotReadyError
    return await find(*arguments)

Admin.find_coordinator = find_late
main()
"""


@pytest.mark.parametrize("setting", ["variants.copy.shadow=100%", "source={{topic: {topic}, start: latest}}"])
def test_a_broker_that_dies_while_a_service_starts_is_waited_for(bus, stub, setting):
    bus.create(topic := bus.topic("orders"))
    bus.send(rows(1), 1)
    flags = f"--url={stub.url}", "--protocol=v1", "--http-port=0", "--set=kafka.connect_timeout=2m"
    command = sys.executable, "-c", COORDINATOR_AWAY, "forwarder", bus.name, *flags
    bus.launch([*command, f"--set={setting.format(topic=topic)}"])
    assert [result["status"] for result in bus.results.by_id(1).values()] == ["ok"]


def test_metrics_count_what_happened_and_logs_can_be_json(bus, stub):
    bus.send_all({1: rows(1), 2: rows(2), 3: b"broken"})
    forwarder = bus.forwarder(stub.url, log__format="json")
    forwarder.wait_metric("inferbus_outcomes_total", 3)

    assert forwarder.metric("inferbus_received_total", model=bus.name) == 3
    assert forwarder.metric("inferbus_outcomes_total", status="error", code="invalid_request") == 1
    for histogram in ("batch_size", "queue_seconds", "model_seconds"):
        assert forwarder.metric(f"inferbus_{histogram}_count") == 2
    assert [forwarder.metric(f"inferbus_{gauge}") for gauge in ("lag", "in_flight", "pending")] == [0, 0, 0]
    assert forwarder.stop() == 0
    assert [json.loads(line)["message"] for line in forwarder.log.splitlines()][-1] == "stopped"


def test_processes_share_the_partitions_and_the_endpoints_and_end_together(bus, stub):
    bus.create(bus.requests, partitions=2)
    forwarder = bus.forwarder(stub.url, processes=2)
    wait_for(lambda: all(f"partitions [{number}]" in forwarder.log for number in (0, 1)))
    for partition in (0, 1):
        bus.send(rows(partition), partition, partition=partition)
    for process in "01":
        forwarder.wait_ready().wait_metric("inferbus_outcomes_total", 1, process=process, status="ok")
    first, second = (
        child for child in psutil.Process(forwarder.process.pid).children() if "forwarder" in child.cmdline()
    )
    first.kill()

    assert forwarder.process.wait(30) == 1
    assert not second.is_running() and "stopped" in forwarder.log

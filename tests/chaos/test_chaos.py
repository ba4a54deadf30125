import json
import sys
from random import Random
from types import SimpleNamespace

import pytest

from tests.chaos.checker import Checker
from tests.chaos.cluster import Cluster
from tests.chaos.jobs import AT_ONCE
from tests.chaos.load import key_of, row_of
from tests.chaos.run import run
from tests.chaos.streams import StreamChecker, tokens_for
from tests.chaos.tables import differences, overwritten
from tests.support.service import Service
from tests.support.talking import delta
from tests.support.topics import Seen, as_bytes
from tests.support.waiting import wait_for

# A forwarder that commits what it has fetched, finished or not.
COMMITS_EARLY = """
from inferbus.cli.main import main
from inferbus.engine.decide.offsets import PartitionOffsets
PartitionOffsets.checkpoint = lambda self, *_: self.next_offset and (self.next_offset, "")
main()
"""


@pytest.mark.alone
@pytest.mark.timeout(900)
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
@pytest.mark.slow
def test_a_short_schedule_of_faults_breaks_no_promise(tmp_path, delivery):
    faults = [
        "cancelled",
        "SIGKILL",
        "model answers garbage",
        "service cut off from Kafka",
        "gateway and workers lost",
        "results refused",
        "broker killed",
        "replayed",
        "config changed",
        "model down",
        "SIGTERM",
    ]
    with Cluster(tmp_path) as cluster:
        report = run(cluster, tmp_path, delivery, faults, Random(1), rate=200, replicas=2)
    assert (report.broken, report.crashes) == ({}, [])
    assert report.acknowledged > 2000 > report.errors > 0
    assert report.served_by.keys() >= {"main", "canary"} and report.table_keys > 50 and report.superseded > 0
    assert report.streams > 100 and report.jobs >= AT_ONCE


def test_the_checker_catches_a_forwarder_that_commits_early(bus, stub):
    stub.hold(row_of(3))
    for number in range(1, 6):
        bus.send({"instances": [row_of(number)]}, number, key=key_of(number))
    command = [sys.executable, "-c", COMMITS_EARLY, "forwarder", bus.name, f"--url={stub.url}", "--protocol=v1"]
    command.append("--set=drain_timeout=0s")
    faulty = Service(command, bus.folder / "faulty.log", env=bus.env)
    try:
        wait_for(lambda: bus.committed()[0] == 5 and len(bus.results.poll()) == 4)
    finally:
        faulty.stop()
    stub.release()
    bus.send({"instances": [row_of(6)]}, 6, key=key_of(6))
    bus.forwarder(stub.url)
    bus.results.by_id(5)

    acknowledged = dict.fromkeys(range(1, 7), 0)
    checker = Checker(bus.settings, bus.name, acknowledged, stages=0, exactly_once=False).read(patience=3)
    assert checker.broken_promises() == {"lost": [3]}


def request(number):
    return SimpleNamespace(topic=lambda: "inferbus.m.requests", headers=lambda: [("inferbus-id", b"%d" % number)])


def result(number, row=None, status="ok"):
    output = {"predictions": [row or row_of(number) + 1]} if status == "ok" else None
    return SimpleNamespace(
        topic=lambda: "inferbus.m.results",
        headers=lambda: [("inferbus-id", b"%d" % number)],
        key=lambda: key_of(number),
        value=lambda: json.dumps({"id": str(number), "status": status, "output": output}),
    )


@pytest.mark.parametrize(
    ("results", "broken"),
    [
        ([result(1), result(5001)], {}),
        ([result(5001), result(1)], {"out of key order": [1]}),
        ([request(1), result(1), result(5001), result(1)], {"repeated": [1]}),
        ([request(1), request(1), result(1), result(5001), result(1)], {}),
        ([result(1, row=7), result(5001)], {"not its request's outcome": [1]}),
        ([result(1, status="error"), result(5001)], {"an error with no dead letter": [1]}),
    ],
)
def test_the_checker_names_each_broken_promise(results, broken):
    checker = Checker({}, "m", {1: 0, 5001: 0}, exactly_once=True)
    for message in results:
        checker.see(message)
    assert checker.broken_promises() == broken


def test_the_stream_checker_sees_two_calls_spliced_and_a_whole_one_that_is_not():
    def broken(*tokens, end=None):
        checker = StreamChecker({}, {}, exactly_once=False)
        checker.chunks[1, "call"] = [{"first": 1, "events": [delta(content=each) for each in tokens], "end": end}]
        return bool(checker.broken_promises())

    one, other = (tokens_for(row_of(1), mark) for mark in "ab")
    assert not broken(*one, end="whole") and not broken(*one[:2])
    assert broken(one[0], other[1]) and broken(*one[:2], end="whole")


def changes(*values, offsets=range(9)):
    ids = ({"inferbus-id": b"customers-0-%d" % offset} for offset in offsets)
    return [Seen(b"k", as_bytes(value), id, 0, 0) for value, id in zip(values, ids, strict=False)]


def test_the_table_checker_sees_an_old_score_a_revived_row_and_a_wrong_order():
    old, new = {"row": 1, "open": True}, {"row": 5, "open": True}
    assert not differences(changes(old, new), changes(2, 6), "table") and not overwritten(changes(2, 6))
    assert differences(changes(old, new), changes(6, 2), "table") == [b"k"]
    assert differences(changes(old, None), changes(None, 2), "table") == [b"k"]
    assert differences(changes(old, new | {"open": False}), changes(2), "table") == [b"k"]
    assert overwritten(changes(6, 2, 6, offsets=[1, 0, 1])) == [b"k"]

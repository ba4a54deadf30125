"""A group that Kafka has forgotten goes on from the copy of its commits. Deleting a group stands in for a week."""

import json

import msgspec
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from inferbus.control.checkpoints import CommitSaver
from inferbus.control.state import ControlState, message_for
from inferbus.kafka import records
from inferbus_schemas.control import Entry, Problem, SavedCommit
from tests.support.stub import rows
from tests.support.waiting import wait_for

HOOK = "def note(event):\n    open('hooked', 'a').write('x')\n"


def forget_groups(bus):
    groups = [each.group_id for each in bus.admin.list_consumer_groups().result(30).valid if bus.name in each.group_id]
    for group in groups:  # a replica that was killed stays a member for a while
        wait_for(lambda group=group: not bus.admin.delete_consumer_groups([group])[group].exception(30), group)
    return groups


def called(stub):
    return sorted(row for call in stub.calls for row in call.rows)


def test_exactly_once_repeats_nothing_even_after_a_crash_with_unfinished_work(bus, stub):
    source, out = f"{bus.name}-orders", f"{bus.name}-scored"
    settings = {"source__topic": source, "emit": [{"topic": out}], "delivery": "exactly-once"}
    stub.hold(7)
    bus.send_all({n: rows(n) for n in range(300)}, topic=source)
    first, emitted = bus.forwarder(stub.url, ordering="none", **settings), bus.watch(out)
    emitted.wait(299)
    first.kill()
    forget_groups(bus)
    stub.release()
    bus.send(rows(300), topic=source)
    assert bus.forwarder(stub.url, **settings).wait_for_log("going on from its copy, at offset 7")

    wait_for(lambda: {7, 300} <= {each.json["predictions"][0] for each in emitted.poll()})
    assert sorted(each.json["predictions"][0] for each in emitted.to_the_end()) == list(range(301))


def test_stages_shadows_and_hooks_go_on_and_a_source_skips_nothing(bus, stub):
    source = f"{bus.name}-orders"
    server = {"url": stub.url, "protocol": "v1", "input": "request"}
    stages = [{"name": "a", **server, "variants": {"v": {"shadow": "100%"}}}, {"name": "b", **server}]
    pipeline = {"source": {"topic": source, "start": "latest"}, "stages": stages, "hooks": {"custom": {"h": "h:note"}}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {bus.name: pipeline}}))
    (bus.folder / "h.py").write_text(HOOK)
    (hooked := bus.folder / "hooked").touch()
    bus.send(rows("before the start"), topic=source)

    def serve(count, send=lambda: None):
        services = [bus.start("stage", bus.name, name) for name in "ab"]
        services[0].wait_for_log(f"(?s)(serving {source}.*){{2}}")
        send()
        wait_for(lambda: len(stub.calls) >= 3 * count and len(hooked.read_text()) >= count)
        bus.watch(bus.topic("shadow")).wait(count)
        assert [service.stop() for service in services] == [0, 0]

    serve(3, lambda: bus.send_all({n: rows(n) for n in range(3)}, topic=source))
    assert len(forget_groups(bus)) == 4
    bus.send(rows(3), topic=source)
    serve(4)

    assert called(stub) == sorted([0, 1, 2, 3] * 3) and hooked.read_text() == "xxxx"


def test_a_reset_a_new_group_and_a_new_topic_each_start_over(bus, stub):
    def serve(count, **settings):
        stub.calls.clear()
        forwarder = bus.forwarder(stub.url, **settings)
        wait_for(lambda: len(stub.calls) >= count)
        assert forwarder.stop() == 0
        return forwarder.log

    bus.send_all({n: rows(n) for n in range(3)})
    assert "has no commit" not in serve(3)

    start = ConsumerGroupTopicPartitions(f"inferbus.{bus.name}", [TopicPartition(bus.requests, 0, 0)])
    bus.admin.alter_consumer_group_offsets([start])[start.group_id].result(30)
    serve(3)
    assert called(stub) == [0, 1, 2]

    assert "has no commit, nor a copy of one" in serve(3, group=f"{bus.name}-new")
    assert called(stub) == [0, 1, 2]

    bus.delete(bus.requests)
    wait_for(lambda: not bus.exists(bus.requests))
    bus.create(bus.requests)
    bus.send_all({n: rows(n) for n in range(10, 15)})
    serve(5)
    assert called(stub) == [10, 11, 12, 13, 14]


def test_a_reader_that_knows_no_copies_takes_one_for_a_problem_that_is_long_over():
    message = message_for("control", SavedCommit(SavedCommit.step_of("g", "t", 0), "id", 5, "", 1))
    entry = msgspec.json.decode(message.value, type=Entry)
    assert (type(entry), entry.key.encode(), entry.at_ms) == (Problem, message.key, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("partitions", "most"), [(1, 390), (100, 1300)])
def test_a_busy_replica_writes_few_copies_and_an_idle_one_none(sim, monkeypatch, partitions, most):
    async def topic_ids(admin, topics):
        return dict.fromkeys(topics, "id")

    async def committed_offsets(admin, group, due):
        return {at: commits()[at] for at in due}

    def commits():
        return {records.TopicPartition("t", n): (int(min(sim.now, idle_from)), "") for n in range(partitions)}

    def state():
        known.apply(log[len(heard) :])
        heard[:] = log
        return known

    monkeypatch.setattr("inferbus.control.checkpoints.topic_ids", topic_ids)
    monkeypatch.setattr("inferbus.control.checkpoints.committed_offsets", committed_offsets)
    writer, idle_from = sim.kafka.connect("g", own=["control"]).writer, sim.now + 3600
    log, known, heard = sim.kafka.log(records.TopicPartition("control", 0)), ControlState(), []
    sim.start(CommitSaver(None, "control", "g", writer, commits).run(state))

    sim.wait(3600)
    assert 360 <= len(log) <= most
    sim.wait(310)
    assert {state().saved_commit("g", at).offset for at in commits()} == {int(idle_from)}
    count = len(log)
    sim.wait(3600)
    assert len(log) == count and not known.problems(sim.now_ms)

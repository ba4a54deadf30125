"""A source on real Kafka, through the commands."""

import asyncio
import json
import time
from datetime import UTC, datetime

import pytest
from aiohttp import web
from confluent_kafka.admin import ConfigResource, NewPartitions

from inferbus.local.broker import EmbeddedKafka
from tests.support.bus import Bus
from tests.support.stub import StubModel, adding, failure, rows
from tests.support.waiting import wait_for


def flags(bus, stub, input="{instances: [request.n]}"):
    stub.behaviour = adding(1)
    model = f"--url={stub.url}", "--protocol=v1", f"--input={input}", "--output=previous.predictions[0]"
    return (
        *model,
        f"--source={bus.name}.orders",
        f"--emit={bus.name}.scored",
        "--emit-value=merge(request, {s: output})",
    )


def forwarder(bus, *flags):
    return bus.start("forwarder", bus.name, "--http-port=0", *flags)


def test_one_command_enriches_a_topic_and_replay_brings_a_failed_event_back_through_our_own(bus, stub):
    source, scored = f"{bus.name}.orders", bus.watch(f"{bus.name}.scored")
    bus.send({"n": 1}, topic=source, key="a")
    bus.send({"m": 2}, "theirs", topic=source, key="b", headers={"inferbus-deadline": "1"})
    first = forwarder(bus, *flags(bus, stub, "request.n && {instances: [request.n]}"), "--results=failures")
    assert "input found nothing" in bus.dead_letters.wait(1)[0].headers["inferbus-error-message"].decode()
    first.stop()

    forwarder(bus, *flags(bus, stub, "{instances: [request.n || request.m]}"), "--results=failures").wait_ready()
    bus.run("replay", bus.name)
    assert [(record.id, record.key, record.json) for record in scored.wait(2)] == [
        (f"{source}-0-0", b"a", {"n": 1, "s": 2}),
        (f"{source}-0-1", b"b", {"m": 2, "s": 3}),
    ]
    assert len(bus.watch(source).to_the_end()) == 2 and len(bus.results.to_the_end()) == 1
    (status,) = json.loads(bus.run("status", bus.name, "--json").stdout)
    assert source in [backlog["topic"] for backlog in status["backlogs"]]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_new_group_starts_where_it_is_told_and_a_later_partition_is_read_whole(bus, stub, delivery):
    source, scored = f"{bus.name}.orders", bus.watch(f"{bus.name}.scored")
    bus.create(source, partitions=2)
    bus.send({"n": 0}, topic=source, partition=0), bus.send({"n": 0}, topic=source, partition=1)
    arguments = *flags(bus, stub), "--source-start=latest", f"--delivery={delivery}"
    first = forwarder(bus, *arguments).wait_ready()
    bus.send({"n": 1}, topic=source, partition=0)
    scored.wait(1)
    first.stop()

    bus.admin.create_partitions([NewPartitions(source, 3)])[source].result()
    wait_for(lambda: len(bus.producer.list_topics(source, timeout=30).topics[source].partitions) == 3)
    bus.send({"n": 2}, topic=source, partition=1), bus.send({"n": 3}, topic=source, partition=2)
    forwarder(bus, *arguments)
    assert sorted(record.json["n"] for record in scored.wait(3)) == [1, 2, 3]


def test_a_table_ends_right_through_uneven_calls_deletes_a_replay_and_a_trial(bus, stub):
    source, scored, arguments = f"{bus.name}.orders", bus.watch(f"{bus.name}.scored"), flags(bus, stub)

    async def uneven(call):
        await asyncio.sleep(0.01 * (4 - call.rows[0] % 5))
        return failure(400) if call.rows[0] < 0 else adding(1)(call)

    stub.behaviour = uneven
    bus.create(source, partitions=2, cleanup_policy="compact")
    changes = {f"k{key}": [*range(key * 5, key * 5 + 5), *[None] * (key % 10 == 0)] for key in range(30)}
    changes |= {"changed": [-1, 1000], "deleted": [-2, None], "newest": [1001, -3]}
    for key, values in changes.items():
        for n in values:
            bus.queue(n if n is None else {"n": n}, topic=source, key=key)
    bus.flush()
    forwarder(bus, *arguments)
    bus.dead_letters.wait(3), scored.wait(156)

    stub.behaviour = adding(1)
    bus.run("send", bus.name, '{"n": 5}', "--key=k1")
    bus.run("replay", bus.name)
    codes = [each.json["error"]["code"] for each in bus.results.wait(159) if each.json["status"] == "dropped"]
    table = {each.key.decode(): each.value and each.json["n"] for each in scored.to_the_end()}
    assert table == {key: values[-1] for key, values in changes.items()} and codes == ["superseded"] * 2
    (config,) = bus.admin.describe_configs([ConfigResource("topic", scored.topic)]).values()
    assert config.result()["cleanup.policy"].value == "compact"


def test_check_names_an_emitted_topic_that_would_lose_a_table_s_rows(bus, stub):
    bus.create(f"{bus.name}.orders", cleanup_policy="compact")
    bus.create(f"{bus.name}.scored")

    assert f"{bus.name}.scored loses rows by age" in bus.run("check", bus.name, *flags(bus, stub)).stdout
    assert "loses" not in bus.run("check", bus.name, *flags(bus, stub), "--set=source.table=false").stdout


def test_a_request_is_emitted_though_the_source_is_still_missing(bus, stub):
    forwarder(bus, *flags(bus, stub))
    bus.send({"n": 1}, "a", headers={"inferbus-emit": "true"})

    assert bus.results.by_id(1)["a"]["status"] == "ok" and bus.watch(f"{bus.name}.scored").wait(1)


def test_a_time_is_a_place_to_start(bus, stub):
    now_ms = int(time.time()) * 1000
    for n in (0, 1, 2):
        bus.send({"n": n}, topic=f"{bus.name}.orders", timestamp=now_ms - (2 - n) * 60_000)
    forwarder(bus, *flags(bus, stub), f"--source-start={datetime.fromtimestamp(now_ms / 1000 - 60, UTC).isoformat()}")
    assert sorted(record.json["n"] for record in bus.watch(f"{bus.name}.scored").wait(2)) == [1, 2]


@pytest.mark.slow
def test_a_missing_source_is_waited_for_even_where_brokers_create_topics(tmp_path, stub):
    with EmbeddedKafka(tmp_path / "kafka") as kafka, Bus(kafka.bootstrap, "m", tmp_path) as bus:
        service = forwarder(bus, *flags(bus, stub), "--source-start=latest").wait_ready()
        bus.send({"n": 1}, "own")
        bus.results.wait(1)
        assert "the source m.orders does not exist" in service.log
        assert "its source m.orders does not exist" in " ".join(bus.run("status", "m").stdout.split())
        assert "FIX  m: the source m.orders does not" in bus.run("check", "m", *flags(bus, stub), status=1).stdout
        assert "m.orders" not in bus.admin.list_topics(timeout=30).topics

        bus.create("m.orders", cleanup_policy="compact")
        bus.send({"n": 2}, topic="m.orders", key="k")
        assert bus.results.by_id(2)["m.orders-0-0"]["output"] == 3
        (config,) = bus.admin.describe_configs([ConfigResource("topic", "m.scored")]).values()
        assert config.result()["cleanup.policy"].value == "compact"
        service.kill(), kafka.kill()


def test_a_sample_shows_the_newest_events_and_their_bodies_and_calls_nothing(bus, stub):
    source = f"{bus.name}.orders"
    for event in ({"n": 0}, {"n": 1, "open": True}, {"n": 2}, None, b"\x1b[2J"):
        bus.send(event, topic=source, key="k")
    shown = bus.run("check", bus.name, *flags(bus, stub), "--source-when=request.open", "--sample=4", status=1).stdout

    assert [block.splitlines()[1:] for block in shown.split(source)[1:4]] == [
        ['  key     "k"', '  request {"n":1,"open":true}', '  model   {"instances":[1]}'],
        ['  key     "k"', '  request {"n":2}', "  skipped, since source.when is false"],
        ['  key     "k"', "  skipped, since it is a tombstone"],
    ]
    assert "FIX     invalid_request: the event is not JSON" in shown
    slip = f"--source={source}", "--source-when=request.opn", "--max-batch=8", "--protocol=v1"
    assert "no field `opn`; did you mean `open`?" in bus.run("check", bus.name, *slip, "--sample=5", status=1).stdout
    assert not stub.calls and not stub.probes and not bus.exists(bus.requests)


def test_a_pipeline_has_hooks_processes_and_announcements(bus, stub):
    with StubModel() as receiver:
        stub.behaviour = adding(1)
        stages = [{"name": name, "url": stub.url, "protocol": "v1", "http_port": 0} for name in "ab"]
        hooks = {"request_log": f"{bus.name}.log", "callback": {"url": receiver.url}}
        pipeline = {"stages": stages, "hooks": hooks, "track_started": True, "processes": 2}
        (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {bus.name: pipeline}}))
        receiver.behaviour = lambda call: web.Response()
        first, _ = bus.start("stage", bus.name, "a"), bus.start("stage", bus.name, "b", "--processes=1")
        bus.send(rows(1), "r")

        event = bus.watch(f"{bus.name}.log").wait(1)[0].json
        assert (event["request"]["body"], event["result"]["output"]) == (rows(1), {"predictions": [3]})
        assert wait_for(lambda: receiver.calls)[0].json["output"] == {"predictions": [3]}
    assert [record.id for record in bus.watch(bus.topic("started")).to_the_end()] == ["r"]
    first.wait_for_log("(?s)(?=.*#0)(?=.*#1)")

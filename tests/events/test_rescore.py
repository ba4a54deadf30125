"""`inferbus rescore`, on the simulated bus and then on real Kafka."""

import json
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from inferbus.ops.rescore import rescore_status
from tests.events.test_tables import MAPPING, SCORED, change, each_delivery, history, serve, uneven
from tests.support.sim.model import FakeModel
from tests.support.stub import adding
from tests.support.waiting import wait_for


def load(sim, count):
    for n in range(count):
        change(sim, f"k{n}", n)
    sim.until(sim.kafka.is_drained, timeout=600)


def latest(sim):
    return {key: values[-1] for key, values in history(sim).items()}


def progress(sim):
    return rescore_status(sim.control(), sim.now_ms)


@each_delivery
def test_only_each_key_s_newest_change_is_served_again(sim, model, delivery):
    serve(sim, model, delivery=delivery)
    for key, values in {"changed": [1, 2, 3], "deleted": [4, None], "once": [5]}.items():
        for value in values:
            change(sim, key, value)
    sim.until(sim.kafka.is_drained)
    model.behaviour, before = adding(100), len(model.calls)
    sim.rescore(), sim.until_rescored()

    assert sorted(call.rows[0] for call in model.calls[before:]) == [3, 5]
    assert latest(sim) == {"changed": 103, "deleted": None, "once": 105}
    assert (progress(sim).state, progress(sim).served) == ("done", 3)


def test_a_stream_is_served_again_whole_and_no_deadline_drops_it(sim, model):
    serve(sim, model, policy="delete", deadline="1s", source={"deadline_from": "timestamp"})
    change(sim, "k", 1), change(sim, "k", 2)
    sim.wait(5)
    sim.rescore(), sim.until_rescored()
    assert history(sim) == {"k": [1, 2, 1, 2]}


@each_delivery
@pytest.mark.parametrize("shape", ["forwarder", "replicas", "pipeline", "queue"])
def test_an_old_answer_never_follows_a_newer_one_and_no_deleted_row_comes_back(sim, delivery, shape):
    models, dice = {name: FakeModel() for name in "ab"}, Random(1)
    for seed, each in enumerate(models.values()):
        each.behaviour = uneven(seed)
    if shape in ("pipeline", "queue"):
        sim.create("orders", 2, cleanup_policy="compact")
        stages = {name: MAPPING | {"delivery": delivery} for name in models}
        sim.pipeline(models, stages, source={"topic": "orders"}, emit=[SCORED], queues={"bulk": {"priority": -1}})
    for _ in range({"forwarder": 1, "replicas": 2}.get(shape, 0)):
        serve(sim, models["a"], delivery=delivery)
    load(sim, 300)
    wanted = {f"k{n}": n for n in range(300)}
    sim.rescore("bulk" if shape == "queue" else None)
    for n in range(1000, 1600):
        wanted[key := f"k{dice.randrange(300)}"] = n if n % 9 else None
        change(sim, key, wanted[key])
        sim.wait(0.002)
    sim.until_rescored(), sim.until(sim.kafka.is_drained)

    offsets = {}
    for record in sim.watch("scored").to_the_end():
        offset = int(record.id.rpartition("-")[2])
        assert shape == "queue" or offset >= offsets.get(record.key, 0)
        offsets[record.key] = offset
    assert latest(sim) == wanted


@pytest.mark.parametrize("stages", [1, 2])
def test_a_live_change_waits_for_about_one_call_and_the_model_is_kept_busy(sim, stages):
    models = {name: FakeModel() for name in "ab"}
    if stages == 1:
        service = serve(sim, models["b"])
    else:
        sim.create("orders", 2, cleanup_policy="compact")
        steps = dict.fromkeys(models, MAPPING)
        service = sim.pipeline(models, steps, source={"topic": "orders"}, emit=[SCORED])["a"]
    load(sim, 2000)
    models["b"].latency, scored, waits = 0.1, sim.watch("scored"), []
    scored.poll(), sim.rescore(), sim.wait(5)
    for n in range(15):
        began = sim.now
        change(sim, f"k{n * 100}", -1)
        sim.until(lambda n=n: any(each.key == b"k%d" % (n * 100) and each.json == -1 for each in scored.poll()[2000:]))
        waits.append(sim.now - began)
    assert service.metric("inferbus_pending") <= 1000
    status = progress(sim)
    assert status.seconds_left == pytest.approx((2000 - status.served) / 160, rel=0.25) and 1980 < status.total < 2020
    assert max(waits) < 0.25


@each_delivery
def test_it_goes_on_through_a_crash_and_a_rebalance_from_where_it_was(sim, model, delivery):
    first = serve(sim, model, delivery=delivery)
    load(sim, 2000)
    model.latency, model.behaviour = 0.05, adding(10_000)
    sim.rescore(), sim.wait(2)
    first.kill()
    serve(sim, model, delivery=delivery), sim.wait(2)
    serve(sim, model, delivery=delivery)
    sim.until_rescored()

    counts = Counter(len(values) - 1 for values in history(sim).values())
    assert latest(sim) == {f"k{n}": n + 10_000 for n in range(2000)} and progress(sim).total == 2000
    assert counts[1] == 2000 if delivery == "exactly-once" else counts[1] > 1500


@each_delivery
def test_a_cancel_ends_it_at_once_and_another_may_follow(sim, model, delivery):
    serve(sim, model, delivery=delivery)
    load(sim, 2000)
    model.latency = 0.1
    order = sim.rescore()
    sim.wait(1)
    sim.command(replace(order, cancelled=True)), sim.wait(0.7)
    calls = len(model.calls)
    change(sim, "k1999", -1), sim.wait(2)
    assert len(model.calls) == calls + 1 < 2400 and progress(sim).state == "cancelled" and latest(sim)["k1999"] == -1
    assert not sim.dead_letters.poll()

    model.latency, model.behaviour = 0.002, adding(1)
    sim.rescore(), sim.until_rescored()
    assert latest(sim) == {f"k{n}": n + 1 for n in range(1999)} | {"k1999": 0}


def test_a_paused_queue_holds_up_the_rescore_and_no_live_change(sim, model):
    serve(sim, model, queues={"bulk": {}})
    load(sim, 10)
    sim.pause("bulk"), sim.rescore("bulk"), sim.wait(2)
    change(sim, "k1", -1)
    assert history(sim)["k1"] == [1, -1] and len(model.calls) == 11
    sim.resume(ends_all=True), sim.until_rescored()
    assert history(sim)["k1"] == [1, -1] and history(sim)["k2"] == [2, 2]


def test_a_stage_that_is_down_gets_no_backlog_in_front_of_live_changes(sim):
    sim.create("orders", 2, cleanup_policy="compact")
    models = {name: FakeModel() for name in "ab"}
    services = sim.pipeline(models, dict.fromkeys(models, MAPPING), source={"topic": "orders"}, emit=[SCORED])
    load(sim, 500)
    services["b"].stop(), sim.wait(3)
    sim.rescore(), sim.wait(10)
    assert len(models["a"].calls) == 500


def test_a_replica_that_lost_its_partition_repairs_what_its_rescore_undid(sim, model):
    zombie = serve(sim, model)
    change(sim, "k", 1), sim.until(sim.kafka.is_drained)
    model.hold(1), sim.rescore()
    sim.until(lambda: model.times_called(1) == 2)
    with zombie.cut_off():
        model.release(), sim.wait(0.1)
        serve(sim, model)
        change(sim, "k", 2), sim.wait(1)
    sim.wait(5)
    assert history(sim)["k"][-3:] == [2, 1, 2]


@each_delivery
def test_the_command_rescores_a_table_s_chunks_and_says_how_far_it_is(bus, stub, delivery):
    source, chunks = f"{bus.name}.docs", bus.watch(f"{bus.name}.chunks")
    bus.create(source, partitions=2, **{"cleanup.policy": "compact"})
    emit = {"topic": chunks.topic, "each": "split(request.text, ' ')", "value": "[item, output]"}
    settings = {"source": {"topic": source}, "emit": [emit], "delivery": delivery, **MAPPING}
    (config := bus.folder / "table.yaml").write_text(json.dumps({"models": {bus.name: settings}}))

    def start():
        return bus.start("forwarder", bus.name, f"--config={config}", f"--url={stub.url}", "--protocol=v1")

    def table():
        rows = {each.key.decode(): each.value and each.json for each in chunks.poll()}
        return {key: value for key, value in rows.items() if value}

    first = start()
    for key in ("held", "shrinks", "deleted"):
        bus.send({"n": 1, "text": "a b"}, topic=source, key=key)
    bus.send({"n": 2, "text": "a b"}, topic=source, key="held")
    chunks.wait(8), first.stop()

    stub.behaviour = adding(100)
    stub.hold(1), stub.hold(2)
    start()
    bus.run("rescore", bus.name)
    assert "is running; follow it with --wait" in bus.run("rescore", bus.name, status=1).stderr
    wait_for(lambda: "a rescore has served 0 of" in bus.run("status", bus.name).stdout)
    bus.send({"n": 3, "text": "c"}, topic=source, key="shrinks"), bus.send(None, topic=source, key="deleted")
    wait_for(lambda: table() == {"held#0": ["a", 2], "held#1": ["b", 2], "shrinks#0": ["c", 103]}, table)
    stub.release()
    assert "Rescored " in bus.run("rescore", bus.name, "--wait").stdout
    chunks.to_the_end()
    assert table() == {"held#0": ["a", 102], "held#1": ["b", 102], "shrinks#0": ["c", 103]}
    assert bus.run("rescore", bus.name, "--cancel").stdout.startswith("No rescore")
    assert "any time zone" in bus.run("rescore", bus.name, "--from=2026-01-01", status=2).stderr

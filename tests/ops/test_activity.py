"""Services' own counts and events: folded from the simulated bus, and through `status` on real Kafka."""

import json
from random import Random

import pytest

from inferbus.kafka.records import TopicPartition
from inferbus.ops.activity import Activity, Point, Totals
from inferbus.ops.diagnosis import of_growing_lag
from inferbus.ops.stage_status import StageStatus, summarise
from inferbus.telemetry.figures import percentile, rounded
from inferbus_schemas.stages import Report
from tests.support.sim.model import FakeModel
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def activity_of(sim, *, compacted=False):
    sim.wait(1.5)
    records = sim.kafka.log(TopicPartition(sim.topic("activity"), 0))
    (activity := Activity()).read(
        sorted({r.key: r for r in records}.values(), key=lambda r: r.offset) if compacted else records
    )
    return activity


def timeline(sim):
    return [(each.what, each.words) for each in activity_of(sim).timeline(0, sim.now_ms)]


def test_a_percentile_of_rounded_times_is_within_a_few_percent():
    dice = Random(1)
    for _ in range(200):
        times = sorted(round(dice.lognormvariate(4, 2)) for _ in range(dice.randint(1, 50)))
        counted = rounded({ms: times.count(ms) for ms in times})
        assert percentile(counted, 0.5) == pytest.approx(times[len(times) // 2], rel=0.032)


@pytest.mark.parametrize("compacted", [False, True])
def test_every_outcome_is_counted_once_across_replicas_and_minutes_even_if_it_leaves_no_result(sim, model, compacted):
    model.behaviour = lambda call: failure(400) if call.rows[0] % 20 == 0 else None
    sim.create("orders", 2)
    first, _ = (sim.forwarder(model, source={"topic": "orders"}, results="failures") for _ in range(2))
    for n in range(400):
        sim.send(rows(n), topic="orders", partition=n % 2), sim.wait(0.4)
    first.stop()

    activity = activity_of(sim, compacted=compacted)
    outcomes, (_, points) = activity.totals(0).of("queue"), activity.points(sim.now_ms - 3_600_000, sim.now_ms, 100)
    assert (outcomes.ok, outcomes.error) == (380, 20) == (sum(p.ok for p in points), sum(p.error for p in points))
    assert len(points) >= 3 and (compacted or 30 <= activity.totals(sim.now_ms - 15_000).of("queue").ends.total() <= 39)


def test_each_queue_and_each_variant_has_its_own_counts_and_times(sim, model):
    canary, shadow = FakeModel(), FakeModel()
    model.latency, canary.latency, shadow.behaviour = 0.005, 0.305, lambda call: failure(400)
    variants = {"next": {"double": canary, "share": "20%"}, "copy": {"double": shadow, "shadow": "100%"}}
    sim.forwarder(model, queues={"bulk": {"priority": -1}}, variants=variants, concurrency=2).wait_ready()
    sim.send_all({n: rows(n) for n in range(30)}, topic=f"{sim.requests}.bulk", timestamp=sim.now_ms - 7000)
    sim.send_all({f"live{n}": rows(n) for n in range(10)})
    sim.results.wait(40)

    totals = activity_of(sim).totals(0)
    live, bulk = (totals.of("queue", name=name) for name in ("default", "bulk"))
    main, next_one, copy = (totals.of("variant", name=name) for name in ("main", "next", "copy"))
    assert (live.ok, bulk.ok, main.ok + next_one.ok) == (10, 30, 40) and copy.error > 0 == copy.ok
    assert percentile(live.ms, 0.5) < 100 < 6800 < percentile(bulk.ms, 0.5)
    assert percentile(main.ms, 0.5) < 10 and percentile(next_one.ms, 0.5) == pytest.approx(305, rel=0.04)


def test_an_outage_that_costs_no_request_is_no_variants_error(sim, model):
    canary = FakeModel()
    sim.forwarder(model, variants={"next": {"double": canary, "share": "50%"}}).wait_ready()
    model.behaviour = canary.behaviour = lambda call: failure(503)
    sim.send_all({n: rows(n) for n in range(100)})
    sim.wait(7)
    model.behaviour = canary.behaviour = None
    assert {result["status"] for result in sim.results.by_id(100).values()} == {"ok"}

    main, next_one = (activity_of(sim).totals(0).of("variant", name=name) for name in ("main", "next"))
    assert (main.ok + next_one.ok, main.error) == (100, 0)


def test_main_is_counted_beside_a_shadow_alone(sim, model):
    sim.forwarder(model, variants={"copy": {"double": FakeModel(), "shadow": "100%"}}).wait_ready()
    sim.send_all({n: rows(n) for n in range(5)}), sim.results.wait(5)
    assert [activity_of(sim).totals(0).of("variant", name=name).ok for name in ("main", "copy")] == [5, 5]


def test_the_timeline_tells_once_of_what_two_replicas_went_through(sim, model):
    sim.kafka.partitions = 2
    first, second = (sim.forwarder(model).wait_ready() for _ in range(2))
    model.stop(), sim.wait(60), model.start(), sim.wait(5)
    for _ in range(2):
        sim.pause(), sim.wait(1), sim.resume(), sim.wait(1)
    first.kill(), sim.wait(200), second.stop()

    told = timeline(sim)
    kinds = ["start", "outage", "recovery", "pause", "resume", "pause", "resume", "stop"]
    assert [what for what, _ in told if what != "crash"] == kinds and len(told) == len(kinds) + 1
    assert "cannot connect to model" in told[1][1]


def test_an_idle_service_writes_about_once_a_minute(sim, model):
    sim.forwarder(model).wait_ready(), sim.wait(600)
    assert len(sim.kafka.log(TopicPartition(sim.topic("activity"), 0))) <= 14


def test_the_bottleneck_is_the_busy_stage_and_its_slow_branch(sim):
    models = {name: FakeModel() for name in ("quick", "slow", "last")}
    models["slow"].latency = 0.3
    sim.pipeline(models, {"fan": {"parallel": {"quick": {}, "slow": {}}}, "last": {"input": "request"}})
    sim.send_all({n: rows(n) for n in range(100)}), sim.results.wait(100)

    stages = [StageStatus("fan", 1, 78, oldest_seconds=2), StageStatus("last", 1, 1, oldest_seconds=0.01)]
    reports = [Report(stage, [], 0, 0, busy, 0) for stage, busy in (("fan", 1), ("last", 0))]
    totals = activity_of(sim).totals(0)
    summarise(stages, totals, reports)
    assert [each.name for each in (*stages, *stages[0].branches) if each.bottleneck] == ["fan", "slow"]
    assert totals.of("queue").ok == 100

    stalled = [StageStatus("fan", 1, 78, oldest_seconds=2), StageStatus("last", 1, 1, oldest_seconds=30)]
    summarise(stalled, Totals(), reports)
    assert [each.bottleneck for each in stalled] == [False, True]


def test_a_lag_that_keeps_growing_stands_out_and_one_that_is_worked_off_does_not(sim, model):
    model.latency = 1
    sim.forwarder(model, concurrency=1).wait_ready()
    for n in range(120):
        sim.send(rows(n)), sim.wait(0.25)
    (reason,) = of_growing_lag(activity_of(sim).points(sim.now_ms - 60_000, sim.now_ms, 12)[1], 20)
    assert reason.stands_out and "keeps growing" in reason.words
    sim.wait(50)
    assert not [*of_growing_lag(activity_of(sim).points(sim.now_ms - 60_000, sim.now_ms, 12)[1], 60)]
    assert not [*of_growing_lag([Point(0, lag=lag) for lag in (0, 20, 40)], 1)]


def test_status_remembers_an_outage_and_errors_lists_only_what_is_still_open(bus, stub):
    def refuse_some(call):
        return failure(400, "no such user") if call.rows[0] % 5 < 2 else None

    def status():
        return json.loads(bus.run("status", bus.name, "--json", "--since=1h").stdout)[0]

    def open_failures(*flags):
        return sum(each["count"] for each in json.loads(bus.run("errors", bus.name, "--json", *flags).stdout))

    stub.behaviour = refuse_some
    bus.forwarder(stub.url).wait_ready()
    stub.stop(), bus.send_all({n: rows(n) for n in range(15)})
    wait_for(lambda: "outage" in [each["what"] for each in status()["timeline"]])
    stub.start(), bus.dead_letters.wait(6)
    wait_for(lambda: (now := status())["error"] == 6 and now["ok"] == 9 and now["state"] == "needs attention", status)
    assert "it is not serving: " in bus.run("status", bus.name).stdout and open_failures() == 6

    bus.run("replay", bus.name, "--code=invalid_request"), bus.dead_letters.wait(12)
    assert (open_failures(), open_failures("--all")) == (6, 12)
    stub.behaviour, calls = None, len(stub.calls)
    replays = [bus.start("replay", bus.name, "--match=user", "--rate=10") for _ in range(3)]
    assert [each.process.wait(60) for each in replays] == [0, 0, 0]
    bus.results.wait(27), bus.results.to_the_end()
    assert (len(stub.calls) - calls, open_failures()) == (6, 0)
    assert "6 dead letters replayed" in bus.run("status", bus.name).stdout

"""Requests that their topic's retention is about to delete."""

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.outcomes import statuses
from tests.support.sim.model import FakeModel
from tests.support.stub import rows

RETENTION = 60


def delete_by_age(sim):
    """As the strictest broker would: each record as soon as it is past its retention."""
    (log,) = sim.kafka.topics[sim.requests].partitions
    sim.kafka.delete_records(sim.requests, 0, sum(each.timestamp < sim.now_ms - RETENTION * 1000 for each in log))


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["a pause", "a paused queue", "an outage", "a backlog", "a dead next stage"])
@pytest.mark.parametrize("ordering", ["none", "output", "key"])
def test_a_request_that_cannot_be_served_in_time_is_dropped_with_a_dead_letter(sim, model, trouble, ordering):
    sim.create(sim.requests, retention_ms=RETENTION * 1000)
    settings = {"max_pending": 20, "concurrency": 1, "ordering": ordering}
    (stopped := FakeModel()).stop()
    if trouble == "a dead next stage":
        sim.create(sim.topic("stage.b"))
        sim.send_all({n: rows(n) for n in (-1, -2)}, topic=sim.topic("stage.b"))
        service = sim.pipeline({"a": model, "b": stopped}, {"a": settings, "b": {}}, max_lag=1)["a"]
    else:
        service = sim.forwarder(model, queues={"bulk": {}}, **settings).wait_ready()
    if "pause" in trouble:
        sim.pause("default" if "queue" in trouble else None)
    elif trouble == "an outage":
        model.stop()
    model.latency = 2 if trouble == "a backlog" else 0.002
    for second in range(120):
        for n in range(second * 3, second * 3 + 3 if second < 50 else 0):
            sim.send(rows(n), n, key=f"k{n % 2}")
        sim.wait(1)
        delete_by_age(sim)

    stopped.start()
    results = sim.results.by_id(152 if trouble == "a dead next stage" else 150)
    dropped = {id for id, each in results.items() if each["status"] != "ok"}
    assert {results[id]["error"]["code"] for id in dropped} == {"retention_exceeded"}
    assert statuses(results)["ok"] >= (40 if trouble == "a backlog" else 0) and not service.metric(
        "inferbus_lost_total"
    )
    assert {each.id: each.json for each in sim.dead_letters.to_the_end()} == {id: rows(int(id)) for id in dropped}
    assert min(results[id]["finished_ms"] - results[id]["arrival_ms"] for id in dropped) >= RETENTION * 500


@pytest.mark.slow
def test_an_old_backlog_that_is_soon_worked_off_is_served(sim, model):
    model.latency, eight_days_ago = 0.5, sim.now_ms - 8 * 86_400_000
    for n in range(1000):
        sim.send(rows(n), n, timestamp=eight_days_ago)
    sim.forwarder(model, concurrency=1)
    assert statuses(sim.results.by_id(1000, timeout=600)) == {"ok": 1000}


def test_on_real_kafka_replay_serves_what_an_outage_had_dropped(bus, stub):
    bus.create(bus.requests, retention_ms=8000)
    stub.ready_status = 503
    bus.send_all({n: rows(n) for n in range(30)})
    bus.forwarder(stub.url, max_pending=8)
    assert statuses(bus.results.by_id(30)) == {"dropped": 30} and not stub.calls

    bus.dead_letters.wait(30)
    stub.ready_status = 200
    change = ConfigEntry("retention.ms", "-1", incremental_operation=AlterConfigOpType.SET)
    for answer in bus.admin.incremental_alter_configs(
        [ConfigResource("topic", bus.requests, incremental_configs=[change])]
    ).values():
        answer.result(30)
    bus.run("replay", bus.name, "--code=retention_exceeded")
    assert sorted(int(each.id) for each in bus.results.wait(60) if each.json["status"] == "ok") == list(range(30))

"""Queues, cancels and variants in a pipeline, on a fake clock."""

import asyncio

import pytest
from aiohttp import web

from tests.support.outcomes import statuses
from tests.support.stub import failure, rows

RANKS = {"urgent": {"priority": 1}}
EACH = {"each": "a.predictions", "input": "{instances: [item]}"}
LAST_STAGES = pytest.mark.parametrize(
    "last", [{"b": {}}, {"b": EACH}, {"look": {"parallel": {"b": {}, "c": {}}}}], ids=["plain", "each", "parallel"]
)


def slow(last):
    return {"a": {}} | {name: own | {"concurrency": 1, "max_pending": 100} for name, own in last.items()}


@pytest.mark.slow
@LAST_STAGES
def test_an_urgent_request_keeps_its_queue_and_its_deadline_behind_a_later_stage_s_backlog(sim, models, last):
    models["b"].latency = 0.02
    sim.pipeline(models, slow(last), queues=RANKS)
    sim.send_all({f"bulk {n}": rows(1, 2) for n in range(2000)})
    sim.wait(8)
    for n in range(10):
        headers = {"inferbus-deadline": str(sim.now_ms + 300)}
        sim.send(rows(1, 2), n, topic=f"{sim.requests}.urgent", headers=headers)
        sim.wait(0.5)

    results = sim.results.by_id(len(sim.results.poll()))
    assert [results[str(n)]["status"] for n in range(10)] == ["ok"] * 10 and len(results) < 1000
    assert len(sim.watch(sim.topic(f"stage.{next(iter(last))}.urgent")).poll()) == 10


@LAST_STAGES
def test_a_request_is_cancelled_at_a_later_stage(sim, models, last):
    models["b"].hold(2)
    sim.pipeline(models, slow(last))
    sim.send_all({"running": rows(1), "waiting": rows(2), "kept": rows(3)})
    sim.until(lambda: models["b"].running)
    sim.wait(1)
    sim.cancel("running", "waiting")

    results = sim.results.by_id(3)
    assert [results[id]["error"] and results[id]["error"]["code"] for id in ("running", "waiting", "kept")] == [
        "cancelled",
        "cancelled",
        None,
    ]
    assert not models["b"].times_called(3) and len(sim.results.to_the_end()) == 3


def test_a_stage_has_variants_and_the_result_names_the_one_that_served(sim, models):
    models["v2"].behaviour = lambda call: failure(500) if call.rows == [2] else None
    sim.pipeline(models, {"a": {"variants": {"v2": {"share": "100%"}, "v3": {"shadow": "100%"}}}, "b": {}})
    sim.send_all({n: rows(n) for n in (1, 2)})

    results = sim.results.by_id(2)
    assert [(results[id]["variant"], results[id]["output"]["predictions"]) for id in "12"] == [
        ("v2", [11]),
        ("main", [13]),
    ]
    assert sim.watch(sim.topic("shadow")).by_id(2)["1"]["output"] == {"predictions": [1]}
    assert len(sim.results.to_the_end()) == len(models["b"].calls) == 2


def test_earlier_stages_leave_the_excess_to_a_later_stage_s_fallback(sim, models):
    models["b"].behaviour = lambda call: asyncio.sleep(0.05)
    last = {"concurrency": 1, "variants": {"small": {"fallback": True}}}
    sim.pipeline(models, {"a": {}, "b": last}, deadline="1s")
    sim.wait(10)
    for n in range(480):
        sim.send(rows(n), n)
        sim.wait(1 / 60)

    assert statuses(sim.results.by_id(480))["ok"] >= 475 and len(models["b"].calls) > 0.9 * 8 / 0.052


def test_a_paused_queue_s_half_joined_answers_hold_up_no_other_queue(sim, models):
    models["a"].behaviour = lambda call: web.json_response({"predictions": ["x" * 20_000]})
    models["b"].latency = 0.2
    stages = {"both": {"parallel": {"a": {}, "b": {"concurrency": 1}}, "max_pending_bytes": "200KB"}}
    sim.pipeline(models, stages, queues=RANKS)["both"].wait_ready()
    sim.send_all({n: rows(n) for n in range(100)})
    sim.wait(1)
    sim.pause("default")
    sim.wait(1)
    before = len(sim.results.poll())
    sim.send(rows(1), "urgent", topic=f"{sim.requests}.urgent")
    assert "urgent" in sim.results.by_id(before + 1, timeout=2)


@pytest.mark.parametrize("queue", [None, "default"])
def test_a_pause_does_not_count_against_an_optional_branch_s_wait(sim, models, queue):
    models["b"].latency = 0.2
    stages = {"both": {"parallel": {"a": {}, "b": {"concurrency": 1, "optional": True, "wait": "5s"}}}}
    sim.pipeline(models, stages, queues=RANKS)["both"].wait_ready()
    sim.send_all({n: rows(n) for n in range(10)})
    sim.wait(0.3)
    sim.pause(queue)
    sim.wait(30)
    models["b"].hold(9)
    sim.resume(ends_all=True)
    assert [id for id, each in sim.results.by_id(10, timeout=10).items() if not each["output"]["b"]] == ["9"]


def test_a_fallback_serves_a_late_request_where_none_is_dropped(sim, models):
    models["a"].stop()
    sim.pipeline(models, {"a": {"variants": {"b": {"fallback": True}}}}, drop="never", deadline="1s")
    sim.send(rows(1), "late", timestamp=sim.now_ms - 5000)
    assert statuses(sim.results.by_id(1)) == {"ok": 1} and models["b"].calls

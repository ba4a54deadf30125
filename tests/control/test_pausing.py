"""`pause` and `resume`, on a fake clock. `tests/cli/test_on_call.py` has them on real Kafka."""

import pytest

from tests.support.outcomes import statuses
from tests.support.sim.model import FakeModel
from tests.support.stub import failure, rows


def test_a_pause_lets_running_calls_finish_starts_no_other_and_still_drops(sim, model):
    model.hold("running")
    forwarder = sim.forwarder(model)
    sim.send(rows("running"), "running")
    sim.until(lambda: model.running)
    sim.pause()
    model.release()
    sim.send(rows("waits"), "waits")
    sim.send(rows("late"), "late", headers={"inferbus-deadline": str(sim.now_ms + 2000)})
    sim.wait(60)

    assert {id: result["status"] for id, result in sim.results.by_id(2).items()} == {"running": "ok", "late": "dropped"}
    assert (forwarder.problem, forwarder.metric("inferbus_paused_by_operator"), len(model.calls)) == (None, 1, 1)
    sim.resume()
    assert sim.results.by_id(3, timeout=1)["waits"]["status"] == "ok"


def test_deadlines_drop_during_a_pause_though_the_model_is_down(sim, model):
    model.stop()
    sim.forwarder(model)
    sim.pause()
    sim.send(rows(1), 1, headers={"inferbus-deadline": str(sim.now_ms + 2000)})
    assert sim.results.by_id(1, timeout=3)["1"]["status"] == "dropped"


def test_resuming_a_name_leaves_a_queues_own_pause_until_all_are_ended(sim, model):
    sim.forwarder(model, queues={"bulk": {}}).wait_ready()
    sim.pause("bulk")
    sim.pause()
    sim.send(rows("bulk"), "bulk", topic=f"{sim.requests}.bulk")
    sim.send(rows("live"), "live")
    for _ in range(2):
        sim.resume()
        sim.wait(30)
        assert [call.rows for call in model.calls] == [["live"]]

    sim.pause()
    sim.resume(ends_all=True)
    assert statuses(sim.results.by_id(2)) == {"ok": 2}


def test_resume_lets_bad_requests_fail_beside_a_queue_that_has_just_been_paused(sim, model):
    model.behaviour = lambda call: failure(500) if call.rows[0] < 30 else None
    sim.send_all({n: rows(n) for n in range(31)})
    forwarder = sim.forwarder(model, queues={"bulk": {}}, ordering="partition", retry__errors_before_pause=5)
    sim.wait(60)
    assert f"inferbus resume {sim.name}" in forwarder.problem
    sim.pause("bulk")
    sim.resume()

    assert statuses(sim.results.by_id(31, timeout=300)) == {"error": 30, "ok": 1}
    assert forwarder.metric("inferbus_queue_paused") == 1


def test_a_pause_holds_every_stage_of_a_pipeline(sim):
    models = {name: FakeModel() for name in "ab"}
    models["a"].hold(1)
    sim.pipeline(models, {"a": {}, "b": {}})
    sim.send(rows(1), 1)
    sim.until(lambda: models["a"].running)
    sim.pause()
    models["a"].release()
    sim.send(rows(2), 2)
    sim.wait(30)

    assert (len(models["a"].calls), len(models["b"].calls)) == (1, 0)
    sim.resume()
    assert statuses(sim.results.by_id(2)) == {"ok": 2}


@pytest.mark.slow
@pytest.mark.parametrize("status", [500, 503, 404])
@pytest.mark.parametrize("settings", [{"ordering": "partition"}, {"max_pending": 100}], ids=str)
def test_resume_lets_a_run_of_bad_requests_fail_and_the_next_outage_pauses_again(sim, model, settings, status):
    model.behaviour = lambda call: failure(status) if call.rows[0] < 300 else None
    sim.send_all({n: rows(n) for n in range(400)})
    forwarder = sim.forwarder(model, retry__backoff="10ms", **settings)
    sim.wait(60)
    assert f"inferbus resume {sim.name}" in forwarder.problem
    sim.resume()
    assert statuses(sim.results.by_id(400, timeout=300)) == {"error": 300, "ok": 100}

    model.behaviour = lambda call: failure(status)
    sim.send_all({n: rows(n) for n in range(400, 800)})
    sim.wait(60)
    assert forwarder.problem and len(sim.results.poll()) <= 450


@pytest.mark.slow
@pytest.mark.parametrize(
    "when", ["ends a pause", "is repeated", "comes before the outage", "is old", "meets refused credentials"]
)
def test_no_other_resume_turns_an_outage_into_errors(sim, model, when):
    model.behaviour = lambda call: failure(401 if "credentials" in when else 500)
    if when == "is old":
        sim.resume()
    forwarder = sim.forwarder(model).wait_ready()
    if when == "comes before the outage":
        sim.resume()
    sim.send_all({n: rows(n) for n in range(500)})
    sim.wait(30)
    if when in ("ends a pause", "is repeated"):
        sim.pause()
        sim.resume()
    if when in ("is repeated", "meets refused credentials"):
        sim.resume()
    sim.wait(30)

    assert forwarder.problem and len(sim.results.poll()) <= 50


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("pause", b"\xff"),
        ("pause", b"[" * 100_000),
        ("pause", {"kind": "pause", "paused": "no", "at_ms": 1}),
        ("pause", {"kind": "of a later release"}),
        ("other", {"kind": "pause", "paused": False, "at_ms": 1}),
        (None, {"kind": "pause", "paused": False, "at_ms": 1}),
    ],
    ids=range(6),
)
def test_a_malformed_control_record_is_logged_and_changes_nothing(sim, model, key, value):
    sim.forwarder(model)
    sim.pause()
    sim.send(value, topic=sim.topic("control"), key=key)
    sim.send(rows(1), 1)
    sim.wait(5)

    assert sim.log.count("skipping the malformed control record") == 1 and not model.calls
    sim.resume()
    sim.results.by_id(1)

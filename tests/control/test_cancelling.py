"""`cancel`, on a fake clock. `tests/cli/test_steering.py` has it on real Kafka."""

import pytest

from inferbus.control.state import MAX_CANCELS
from inferbus_schemas.control import Cancel
from tests.support.stub import failure, rows


def codes(results):
    return {id: result["error"]["code"] if result["error"] else "ok" for id, result in results.items()}


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_request_is_cancelled_wherever_it_waits_and_a_finished_one_stays(sim, model, delivery):
    ids = ["finished", "running", "in memory", "kept", *map(str, range(10)), "in Kafka"]
    model.hold("running")
    sim.send_all({id: rows(id) for id in ids})
    forwarder = sim.forwarder(model, concurrency=1, max_pending=4, delivery=delivery)
    sim.until(lambda: model.times_called("running"))
    sim.cancel("finished", "running", "in memory", "in Kafka", "never sent")

    cancelled = dict.fromkeys(["running", "in memory", "in Kafka"], "cancelled")
    assert codes(sim.results.by_id(len(ids))) == dict.fromkeys(ids, "ok") | cancelled
    assert [model.times_called(id) for id in cancelled] == [1, 0, 0] and not model.running
    assert len(sim.results.to_the_end()) == len(ids) and not sim.dead_letters.poll()
    assert forwarder.metric("inferbus_outcomes_total", status="dropped", code="cancelled") == 3


def test_a_call_that_holds_others_goes_on_and_its_repeat_leaves_the_cancelled_out(sim, model):
    model.hold("a")
    model.behaviour = lambda call: failure(500) if len(model.calls) == 1 else None
    sim.send_all({id: rows(id) for id in "abc"})
    sim.forwarder(model, max_batch=3)
    sim.until(lambda: model.running)
    sim.cancel("b")
    assert model.running
    model.release()

    assert codes(sim.results.by_id(3)) == {"a": "ok", "b": "cancelled", "c": "ok"} and model.times_called("b") == 1


def test_a_cancel_lasts_through_a_restart_and_spares_a_later_request_with_its_id(sim, model):
    sim.send(rows("earlier"), "a")
    sim.cancel("a")
    sim.send(rows("later"), "a")
    sim.forwarder(model)

    sim.until(lambda: len(sim.results.poll()) == 2)
    assert [call.rows for call in model.calls] == [["later"]]


def test_a_job_s_cancel_is_for_its_own_requests_alone(sim, model):
    ids = ["night-0123456789ab-0", "night-ba9876543210-7", "night-2-0123456789ab-0", "night-shift-1"]
    sim.send_all({id: rows(1) for id in ids})
    sim.cancel(batch_id="night")
    sim.forwarder(model)
    assert codes(sim.results.by_id(4)) == dict(zip(ids, ["cancelled", "cancelled", "ok", "ok"], strict=True))


def test_a_request_behind_a_cancelled_one_of_its_key_is_served(sim, model):
    model.hold("a")
    sim.send_all({id: rows(id) for id in "abc"}, key="k")
    sim.forwarder(model, ordering="key")
    sim.until(lambda: model.running)
    sim.cancel("a", "b")
    assert list(codes(sim.results.by_id(3)).items()) == [("a", "cancelled"), ("b", "cancelled"), ("c", "ok")]


def test_a_cancel_holds_however_old_it_is_and_however_many_follow(sim, model):
    long_ago = sim.now_ms - 30 * 86_400_000
    sim.send(rows(1), "a", timestamp=long_ago)
    sim.command(Cancel("old", long_ago + 1, ["a"]))
    sim.cancel(*range(MAX_CANCELS + 1))
    sim.forwarder(model)
    assert codes(sim.results.by_id(1)) == {"a": "cancelled"}

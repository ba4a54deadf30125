"""What stages map, skip and drop."""

import asyncio

import pytest

from tests.support.outcomes import statuses
from tests.support.stub import rows


def test_expressions_map_skip_and_shape(sim, models):
    stages = {
        "a": {"input": "{instances: request.values}", "when": "request.values"},
        "b": {"when": "a.predictions[0] > `5`", "input": "{instances: request.values}"},
        "c": {"when": "request.instances"},
    }
    sim.pipeline(models, stages, output="{user: request.user, answer: previous.predictions[0], doubted: b != `null`}")
    sim.send_all({"sure": {"user": 2**70, "values": [1]}, "doubtful": {"user": 1, "values": [7]}, "last": rows(0)})

    results = sim.results.by_id(3)
    assert {id: (result["output"], [t["stage"] for t in result["timings"]]) for id, result in results.items()} == {
        "sure": ({"user": 2**70, "answer": 2, "doubted": False}, ["a"]),
        "doubtful": ({"user": 1, "answer": 17, "doubted": True}, ["a", "b"]),
        "last": ({"user": None, "answer": 100, "doubted": False}, ["c"]),
    }


@pytest.mark.parametrize(
    ("stages", "settings", "output"),
    [
        ({"a": {"output": "{fixed: `1`}"}}, {}, {"fixed": 1}),
        ({"a": {"output": "{predictions: `[5]`}"}, "b": {}}, {}, {"predictions": [15]}),
        ({"a": {}, "b": {"input": "{instances: `[7]`}"}}, {}, {"predictions": [17]}),
        ({"a": {}}, {"output": "'done'"}, "done"),
    ],
)
def test_an_expression_that_reads_no_field_still_applies(sim, models, stages, settings, output):
    sim.pipeline(models, stages, **settings)
    sim.send(rows(1), "r")
    assert sim.results.by_id(1)["r"]["output"] == output


def test_an_input_that_the_next_stage_refuses_still_has_the_timings_so_far(sim, models):
    sim.pipeline(models, {"a": {}, "b": {"input": "a.predictions"}})
    sim.send(rows(1), "r")

    result = sim.results.by_id(1)["r"]
    assert result["error"]["code"] == "invalid_request"
    assert [timing["batch_size"] for timing in result["timings"]] == [1, 0]


@pytest.mark.parametrize("drop", ["late", "never"])
def test_one_late_request_never_takes_its_batch_with_it(sim, models, drop):
    models["a"].latency = 4
    sim.pipeline(models, {"a": {"max_batch": 2, "max_wait": "1m"}}, drop=drop)
    sim.send(rows(0), "late", headers={"inferbus-deadline": str(sim.now_ms + 3000)})
    sim.send(rows(1), "patient")

    results = sim.results.by_id(2)
    assert [call.rows for call in models["a"].calls] == [[0, 1]]
    assert (results["patient"]["output"], "late" in results["patient"]) == ({"predictions": [2]}, False)
    if drop == "never":
        assert (results["late"]["status"], results["late"]["late"]) == ("ok", True)
    else:
        assert (results["late"]["status"], results["late"]["error"]["stage"]) == ("dropped", "a")


def test_a_stale_backlog_is_shed_with_no_call_and_a_clock_ahead_is_noticed(sim, models):
    sim.send_all({n: rows(n) for n in range(5000)}, timestamp=sim.now_ms - 600_000)
    sim.send(rows(0), "future", timestamp=sim.now_ms + 600_000)
    stage = sim.pipeline(models, {"a": {}}, deadline="1s")["a"]

    assert statuses(sim.results.by_id(5001)) == {"dropped": 5000, "ok": 1}
    assert len(models["a"].calls) == 1
    assert stage.metric("inferbus_clock_skew_seconds") > 400
    assert "check NTP" in sim.log


def test_an_early_stage_drops_what_a_later_one_could_not_finish(sim, models):
    models["b"].behaviour = lambda call: asyncio.sleep(1.5)
    sim.pipeline(models, {"a": {}, "b": {"concurrency": 4}})
    sim.send_all({n: rows(n) for n in range(100)})  # with no deadline, for it to learn from
    sim.wait(10)
    sim.send(rows(-1), "hurried", headers={"inferbus-deadline": str(sim.now_ms + 1000)})

    error = sim.results.by_id(101)["hurried"]["error"]
    assert error["stage"] == "a" and "could not finish" in error["message"]
    assert models["a"].times_called(-1) == 0

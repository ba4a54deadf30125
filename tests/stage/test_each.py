"""Stages with `each`."""

import asyncio
from random import Random

import pytest
from aiohttp import web

from tests.support.outcomes import statuses
from tests.support.stub import failure

EACH = {"each": "request.crops", "input": "{instances: [item]}", "output": "a[].predictions[0]"}


def crops(*values):
    return {"crops": list(values)}


def test_items_batch_with_those_of_other_requests_and_come_back_in_order(sim, models):
    dice, plus_one = Random(1), models["a"].behaviour

    async def unevenly(call):
        await asyncio.sleep(dice.random())
        return plus_one(call)

    models["a"].behaviour = unevenly
    lists = {str(n): [n * 100 + index for index in range(dice.randrange(12))] for n in range(60)}
    sim.send_all({id: crops(*values) for id, values in lists.items()})
    stage = sim.pipeline(models, {"a": EACH | {"max_batch": 8, "concurrency": 4}})["a"]

    results = sim.results.by_id(60)
    assert {id: result["output"] for id, result in results.items()} == {
        id: [value + 1 for value in values] for id, values in lists.items()
    }
    assert [results[id]["timings"][0]["items"] for id in lists] == [len(values) for values in lists.values()]
    count = sum(map(len, lists.values()))
    assert len(models["a"].calls) < count / 7
    assert stage.metric("inferbus_items_total") == count


def test_a_bad_list_is_refused_for_that_request_alone(sim, models):
    sim.pipeline(models, {"a": EACH | {"max_items": 3}})
    sim.send_all(
        {"empty": crops(), "text": {"crops": "12"}, "absent": {}, "long": crops(1, 2, 3, 4), "most": crops(1, 2, 3)}
    )

    results = sim.results.by_id(5)
    assert (results.pop("empty")["output"], results.pop("most")["output"]) == ([], [2, 3, 4])
    assert {id: result["error"]["code"] for id, result in results.items()} == {
        "text": "invalid_request",
        "absent": "invalid_request",
        "long": "too_large",
    }
    assert "must give a list, not a string" in results["text"]["error"]["message"]
    assert "4 items, and max_items is 3" in results["long"]["error"]["message"]


def test_a_detector_hands_its_crops_on_with_what_else_the_items_read(sim, models):
    each = {"each": "a.predictions", "input": "{instances: [item, request.scale]}"}
    sim.pipeline(models, {"a": {"input": "{instances: request.crops}"}, "b": each}, output="b[*].predictions")
    sim.send(crops(1, 2) | {"scale": 5}, "r")
    assert sim.results.by_id(1)["r"]["output"] == [[12, 15], [13, 15]]


@pytest.mark.parametrize("optional", [False, True])
def test_a_failed_item_fails_its_request_unless_items_are_optional(sim, models, optional):
    models["a"].behaviour = lambda call: failure(400, "blurred") if -1 in call.rows else None
    sim.send_all({"bad": crops(1, -1, 2), "good": crops(3, 4)})
    stage = sim.pipeline(models, {"a": EACH | {"output": None, "max_batch": 8, "optional_items": optional}})["a"]

    results = sim.results.by_id(2)
    assert results["good"]["output"] == [{"predictions": [3]}, {"predictions": [4]}]
    if optional:
        assert results["bad"]["output"] == [{"predictions": [1]}, None, {"predictions": [2]}]
        assert "item 1: blurred" in sim.log
    else:
        assert results["bad"]["error"]["message"] == "item 1: blurred"
    assert results["bad"]["timings"][0]["failed_items"] == stage.metric("inferbus_failed_items_total") == 1


def test_the_items_after_one_that_failed_are_not_called(sim, models):
    models["a"].behaviour = lambda call: failure(400) if call.rows == [0] else None
    sim.pipeline(models, {"a": EACH | {"max_batch": 1, "concurrency": 1}})
    sim.send(crops(*range(1000)), "r")
    assert sim.results.by_id(1)["r"]["status"] == "error"
    sim.wait(10)
    assert len(models["a"].calls) <= 2


def test_items_count_against_the_memory_limits(sim, models):
    """Every item repeats 10 KB of its request, so all at once they would be 50 MB."""
    models["a"].behaviour = lambda call: web.json_response({"predictions": [0] * len(call.rows)})
    models["a"].latency = 1
    each = EACH | {"input": "{instances: [request.page]}", "max_batch": 64, "concurrency": 64}
    sim.pipeline(models, {"a": each | {"max_pending_bytes": "1MB"}})
    sim.send_all({n: crops(*range(1000)) | {"page": "x" * 10_000} for n in range(5)})

    assert statuses(sim.results.by_id(5, timeout=300)) == {"ok": 5}
    first = models["a"].calls[0].at
    assert sum(len(call.body) for call in models["a"].calls if call.at < first + 0.9) < 1_100_000


def test_answers_that_together_pass_max_reply_bytes_fail_that_request_alone(sim, models):
    sim.pipeline(models, {"a": EACH | {"max_reply_bytes": "2KB", "max_batch": 1}})
    sim.send_all({"long": crops(*range(1000)), "short": crops(1)})
    results = sim.results.by_id(2)
    assert (results["long"]["error"]["code"], results["short"]["output"]) == ("too_large", [2])


def test_a_branch_may_have_items_too(sim, models):
    sim.pipeline(models, {"look": {"parallel": {"a": EACH, "b": {"input": "{instances: request.crops}"}}}})
    sim.send(crops(1, 2), "r")
    assert sim.results.by_id(1)["r"]["output"] == {"a": [2, 3], "b": {"predictions": [11, 12]}}


def test_a_list_too_long_for_its_deadline_is_dropped_with_no_call(sim, models):
    models["a"].latency = 0.1
    sim.pipeline(models, {"a": EACH | {"max_batch": 4, "concurrency": 1}})
    sim.send(crops(*range(40)), "lesson")
    sim.results.by_id(1)
    soon = {"inferbus-deadline": str(sim.now_ms + 1000)}
    sim.send_all({"long": crops(*[-1] * 100), "short": crops(*range(8))}, headers=soon)

    results = sim.results.by_id(3)
    assert (results["long"]["status"], results["short"]["status"]) == ("dropped", "ok")
    assert not models["a"].times_called(-1)


@pytest.mark.parametrize(("status", "count"), [(500, 60), (503, 5)])
def test_one_request_s_bad_items_do_not_pass_for_an_outage(sim, models, status, count):
    models["a"].behaviour = lambda call: failure(status) if min(call.rows) < 0 else None
    sim.pipeline(models, {"a": EACH | {"optional_items": True, "ordering": "key"}})
    sim.send_all({"bad": crops(*[-1] * count), "good": crops(1)}, key="k")
    assert sim.results.by_id(2)["good"]["output"] == [1]


def test_lists_that_are_dropped_unserved_do_not_get_short_ones_dropped_at_an_earlier_stage(sim, models):
    models["a"].behaviour = lambda call: asyncio.sleep(0.08 + 0.008 * len(call.rows))
    slow = EACH | {"each": "x.predictions", "max_batch": 16, "concurrency": 1}
    sim.pipeline(models, {"x": {}, "a": slow}, deadline="2s")
    sim.wait(10)
    for n in range(300):
        sim.wait(0.025)
        sim.send({"instances": list(range(1000 if n % 50 == 49 else 1))}, n)
    assert {int(id) % 50 for id, result in sim.results.by_id(300).items() if result["error"]} == {49}

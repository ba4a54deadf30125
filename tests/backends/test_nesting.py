"""Variants of branches, of parallel stages and of lists, and variants with their own mapping."""

from collections import Counter

import pytest
from aiohttp import web

from inferbus.config import Config
from tests.support.outcomes import statuses
from tests.support.sim.model import FakeModel
from tests.support.stub import adding, failure, rows

ITEMS = {"each": "request.instances", "input": "{instances: [item]}", "output": "previous[].predictions[]"}
KEYS_OF_A_LONE_CANARY = [2, 4, 6, 9, 10, 11]  # which no release may change


def models(**added):
    found = {name: FakeModel() for name in added}
    for name, model in found.items():
        model.behaviour = adding(added[name])
    return found


@pytest.mark.parametrize("on", ["a stage", "a branch"])
def test_all_items_of_a_request_go_to_one_variant_even_after_a_failure(sim, on):
    doubles = models(a=100, v2=200)
    doubles["v2"].behaviour = lambda call: failure(500) if call.rows == [9] else adding(200)(call)
    link = ITEMS | {"variants": {"v2": {"share": "50%"}}}
    stages = {"a": link} if on == "a stage" else {"s": {"parallel": {"a": link}, "output": "a"}}
    next(iter(sim.pipeline(doubles, stages).values())).wait_ready()
    sim.wait(1)
    sim.send_all({n: rows(1, 2, 9 if n < 8 else 3) for n in range(100)})

    seen = Counter((each["variant"], *each["output"]) for each in sim.results.by_id(100).values())
    assert seen.keys() == {("main", 101, 102, 103), ("v2", 201, 202, 203), ("main", 101, 102, 109)}
    assert doubles["v2"].times_called(9) and 30 < seen["v2", 201, 202, 203] < 65


@pytest.mark.slow
def test_a_branch_s_fallback_serves_while_its_main_is_down_and_the_other_branch_is_called_once(sim):
    doubles = models(a=1, b=2, spare=3)
    branches = {"a": {"variants": {"spare": {"fallback": True}}}, "b": {}}
    service = sim.pipeline(doubles, {"s": {"parallel": branches, "output": "[a, b][].predictions[]"}})["s"].wait_ready()
    doubles["a"].stop()
    sim.send(rows(10), "r")

    result = sim.results.by_id(1)["r"]
    assert (result["output"], result["variant"], len(doubles["b"].calls)) == ([13, 12], "spare", 1)
    assert [(each["branch"], each.get("variant")) for each in result["timings"] if "missing" not in each] == [
        ("a", "spare"),
        ("b", None),
    ]
    assert service.problem is None and service.metric("inferbus_variant_outcomes_total", stage="s/a/spare") == 1
    assert "branch a: the fallback spare serves" in sim.until(lambda: sim.control().problems(sim.now_ms))[0].message


def test_an_optional_branch_reads_null_when_main_is_down_and_its_fallback_refuses(sim):
    doubles = models(a=1, b=2, spare=3)
    doubles["spare"].behaviour = lambda call: failure(400)
    branches = {"a": {"optional": True, "variants": {"spare": {"fallback": True}}}, "b": {}}
    sim.pipeline(doubles, {"s": {"parallel": branches}})["s"].wait_ready()
    doubles["a"].stop()
    sim.send(rows(10), "r")
    assert sim.results.by_id(1, timeout=5)["r"]["output"] == {"a": None, "b": {"predictions": [12]}}


def test_one_model_may_stand_in_for_a_parallel_stage(sim):
    doubles = models(a=1, b=2, whole=0, last=0)
    doubles["whole"].behaviour = lambda call: web.json_response({"predictions": [7]})
    whole = {"fallback": True, "model": "both", "output": "{a: previous, b: previous}"}
    stages = {
        "s": {"parallel": {"a": {}, "b": {}}, "variants": {"whole": whole}},
        "last": {"input": "{instances: [a, b][].predictions[]}"},
    }
    sim.pipeline(doubles, stages)["s"].wait_ready()
    sim.send(rows(10), "up")
    sim.results.wait(1)
    doubles["b"].stop()
    sim.send(rows(10), "down")

    outputs = {id: (each["variant"], each["output"]["predictions"]) for id, each in sim.results.by_id(2).items()}
    assert outputs == {"up": ("main", [11, 12]), "down": ("whole", [7, 7])}


def test_a_parallel_stage_s_variant_has_its_branches_but_none_of_their_secrets_on_another_server():
    branches = [{"name": "a", "headers": {"api-key": "s"}}, {"name": "b", "url": "http://b", "headers": {"x": "y"}}]
    variants = {"moved": {"url": "http://new", "share": "5%"}, "same": {"version": "2", "share": "5%"}}
    stage = {"name": "s", "url": "http://old", "protocol": "v1", "parallel": branches, "variants": variants}
    moved, same = Config(pipelines={"p": {"stages": [stage]}}).pipelines["p"].stages[0].variants.values()

    assert [(each.url, each.headers) for each in moved.parallel] == [("http://new", {}), ("http://b", {"x": "y"})]
    assert [(each.url, each.version, len(each.headers)) for each in same.parallel] == [
        ("http://old", "2", 1),
        ("http://b", "2", 1),
    ]


@pytest.mark.parametrize("role", ["share", "shadow"])
@pytest.mark.parametrize("place", ["a model", "a later stage"])
def test_a_variant_has_its_own_input_and_output(sim, role, place):
    doubles = models(first=0, a=1, v2=0)
    doubles["v2"].behaviour = lambda call: web.json_response({"score": call.json["x"] * 2})
    own = {role: "100%", "protocol": "http", "input": "{x: request.n}", "output": "previous.score"}
    mapping = {"input": "{instances: [request.n]}", "output": "previous.predictions[0]"}
    if place == "a model":
        sim.forwarder(doubles["a"], variants={"v2": own | {"double": doubles["v2"]}}, **mapping)
    else:
        sim.pipeline(doubles, {"first": mapping, "a": mapping | {"variants": {"v2": own}}})
    sim.wait(1)
    sim.send({"n": 5, "padding": "x" * 5000}, "r")

    assert sim.results.by_id(1)["r"]["output"] == (10 if role == "share" else 6)
    if role == "shadow":
        assert sim.watch(sim.topic("shadow")).by_id(1)["r"]["output"] == 10


def test_a_branch_s_shadow_calls_no_other_branch_and_obeys_its_when(sim):
    doubles = models(a=1, b=2, copy=3)
    shadowed = {"when": "request.instances[0] > `0`", "variants": {"copy": {"shadow": "100%"}}}
    sim.pipeline(doubles, {"s": {"parallel": {"a": shadowed, "b": {}}, "output": "b"}})
    sim.send_all({"skips": rows(0), "r": rows(10)})

    assert statuses(sim.results.by_id(2)) == {"ok": 2} and len(doubles["b"].calls) == 2
    (copy,) = sim.watch(sim.topic("shadow")).to_the_end()
    assert (copy.id, copy.json["output"], copy.json["variant"]) == ("r", {"predictions": [13]}, "copy")


def test_an_early_stage_s_output_applies_to_its_shadow(sim):
    first = {"output": "{instances: previous.predictions}", "variants": {"copy": {"shadow": "100%"}}}
    sim.pipeline(models(a=1, b=2, copy=3), {"a": first, "b": {}})
    sim.send(rows(10), "r")

    assert sim.watch(sim.topic("shadow")).by_id(1)["r"]["output"] == rows(13)


def test_canaries_of_different_stages_pick_their_requests_independently(sim):
    stages = {name: {"variants": {f"{name}2": {"share": "50%"}}} for name in "ab"}
    sim.pipeline(models(a=0, b=0, a2=0, b2=0), stages)
    sim.wait(1)
    for n in range(400):
        sim.send(rows(n), n, key=f"customer {n}")

    routes = {id: tuple(each["variant"] for each in result["timings"]) for id, result in sim.results.by_id(400).items()}
    assert len(counts := Counter(routes.values())) == 4 and min(counts.values()) > 70
    assert [n for n in range(12) if routes[str(n)][0] == "a2"] == KEYS_OF_A_LONE_CANARY


def test_an_empty_list_does_not_win_a_race(sim):
    doubles = models(items=1, whole=2)
    branches = {"items": {"each": "request.none", "input": "{instances: [item]}"}, "whole": {"input": "request.body"}}
    sim.pipeline(doubles, {"s": {"parallel": branches, "join": "first"}})
    sim.send({"none": [], "body": rows(1)}, "r")
    assert sim.results.by_id(1)["r"]["output"] == {"predictions": [3]}

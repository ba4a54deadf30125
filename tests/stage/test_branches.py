"""Stages with `parallel`."""

import asyncio
from functools import partial
from random import Random

import pytest
from aiohttp import web

from inferbus.errors import ConfigError
from tests.support.outcomes import statuses
from tests.support.stub import adding, failure, rows


def fork(join="all", **branches):
    return {"look": {"parallel": branches, "join": join}}


def missing(result):
    return {timing["branch"]: timing.get("missing") for timing in result["timings"] if "branch" in timing}


def took(result):
    return result["finished_ms"] - result["arrival_ms"]


def ready(stages):
    for stage in stages.values():
        stage.wait_ready()
    return stages["look"]


def test_branches_run_at_once_and_later_stages_see_each_by_name(sim, models):
    models["a"].latency = models["b"].latency = 1
    branches = {"a": {}, "b": {"input": "{instances: [request.other]}", "output": "b.predictions[0]"}}
    ready(sim.pipeline(models, fork(**branches) | {"c": {"input": "{instances: [a.predictions[0], b, look.b]}"}}))
    sim.send(rows(1) | {"other": 2}, "r")

    result = sim.results.by_id(1)["r"]
    assert (result["output"], result["attempts"]) == ({"predictions": [102, 112, 112]}, 3)
    assert [(each["stage"], each.get("branch")) for each in result["timings"]] == [
        ("look", "a"),
        ("look", "b"),
        ("c", None),
    ]
    assert 1000 <= took(result) < 1200


def test_branches_of_a_later_stage_get_the_previous_output_or_make_their_own(sim, models):
    branches = {"b": {}, "c": {"input": "{instances: [previous.predictions[0], request.instances[0]]}"}}
    sim.pipeline(models, {"a": {}} | fork(**branches))
    sim.send(rows(1), "r")
    assert sim.results.by_id(1)["r"]["output"] == {"b": {"predictions": [12]}, "c": {"predictions": [102, 101]}}


def test_each_branch_batches_by_its_own_settings(sim, models):
    sim.send_all({n: rows(n) for n in range(8)})
    sim.pipeline(models, {"look": {"max_batch": 4, "concurrency": 1, "parallel": {"a": {}, "b": {"max_batch": 1}}}})

    for id, result in sim.results.by_id(8).items():
        assert result["output"] == {"a": {"predictions": [int(id) + 1]}, "b": {"predictions": [int(id) + 10]}}
    assert [[len(call.rows) for call in models[name].calls] for name in "ab"] == [[4, 4], [1] * 8]


def test_a_branch_whose_when_is_false_reads_null(sim, models):
    sim.pipeline(models, fork(a={"when": "request.a"}, b={"when": "request.b"}))
    sim.send_all({"a": rows(1) | {"a": True}, "none": rows(2)})

    results = sim.results.by_id(2)
    assert results["a"]["output"] == {"a": {"predictions": [2]}, "b": None}
    assert results["none"]["output"] == {"a": None, "b": None}
    assert not models["b"].calls


def test_a_required_branch_that_fails_is_named_and_the_others_are_not_started(sim, models):
    models["a"].behaviour = lambda call: failure(400, "no such word") if call.rows == [1] else None
    models["b"].latency = 1
    stage = ready(sim.pipeline(models, fork(a={"max_batch": 1}, b={"max_batch": 1, "concurrency": 1})))
    sim.send_all({n: rows(n) for n in range(3)})

    results = sim.results.by_id(3)
    assert statuses(results) == {"ok": 2, "error": 1}
    assert (results["1"]["error"]["stage"], results["1"]["error"]["message"]) == ("look", "branch a: no such word")
    assert missing(results["1"]) == {"a": "failed", "b": "unneeded"}
    assert [call.rows for call in models["b"].calls] == [[0], [2]]
    assert len(sim.dead_letters.to_the_end()) == 1
    assert stage.metric("inferbus_branch_outcomes_total", stage="look/a", status="failed") == 1


def test_a_required_branch_that_is_down_pauses_the_stage_and_loses_nothing(sim, models):
    stage = ready(sim.pipeline(models, fork(a={}, b={})))
    models["b"].stop()
    sim.send_all({n: rows(n) for n in range(50)})
    sim.wait(120)
    assert "branch b" in stage.problem
    assert [stage.metric("inferbus_paused", stage=each) for each in ("look", "look/a", "look/b")] == [1, 0, 1]
    assert not sim.results.poll()

    models["b"].start()
    assert statuses(sim.results.by_id(50)) == {"ok": 50}
    assert sum(len(call.rows) for call in models["a"].calls) == 50


@pytest.mark.parametrize("trouble", ["failed", "late", "down"])
def test_an_optional_branch_in_trouble_reads_null_and_holds_nothing_up(sim, models, trouble):
    stage = ready(sim.pipeline(models, fork(a={}, b={"optional": True, "wait": "2s" if trouble == "late" else None})))
    well = models["b"].behaviour
    if trouble == "down":
        models["b"].stop()
    else:
        models["b"].behaviour = lambda call: failure(400) if trouble == "failed" else asyncio.sleep(20)
    sim.send_all({n: rows(n) for n in range(100)})

    for id, result in sim.results.by_id(100).items():
        assert result["output"] == {"a": {"predictions": [int(id) + 1]}, "b": None}
        assert missing(result) == {"a": None, "b": trouble}
        assert took(result) < 2500
    assert not stage.problem
    assert stage.metric("inferbus_branch_outcomes_total", stage="look/b", status=trouble) == 100

    models["b"].start()
    models["b"].behaviour = well
    sim.wait(60)
    sim.send(rows(1), "after")
    assert sim.results.by_id(101)["after"]["output"]["b"] == {"predictions": [11]}


@pytest.mark.parametrize("fault", [lambda call: failure(503), lambda call: call.hang_up()])
def test_an_optional_branch_that_is_ready_but_never_answers_holds_nothing_up_for_long(sim, models, fault):
    models["b"].behaviour = fault
    ready(sim.pipeline(models, fork(a={}, b={"optional": True})))
    for n in range(100):
        sim.send(rows(n), n)
        sim.wait(0.5)
    results = sim.results.by_id(100)
    assert statuses(results) == {"ok": 100}
    assert sorted(map(took, results.values()))[50] < 1000


def test_status_hears_of_an_optional_branch_that_is_down(sim, models):
    models["b"].stop()
    ready(sim.pipeline(models, fork(a={}, b={"optional": True})))
    (problem,) = sim.until(lambda: [each for each in sim.control().problems(sim.now_ms) if each.serves])
    assert problem.message.startswith("it goes on without branch b")


def test_a_backlog_does_not_use_up_an_optional_branch_s_wait(sim, models):
    models["a"].latency, models["b"].latency = 0.1, 0.05
    sim.send_all({n: rows(n) for n in range(100)})
    one_by_one = {"max_batch": 1, "concurrency": 1}
    sim.pipeline(models, fork(a=one_by_one, b=one_by_one | {"optional": True, "wait": "200ms"}))
    assert all(result["output"]["b"] for result in sim.results.by_id(100).values())


def test_a_backlog_does_not_use_up_the_waits_where_every_branch_is_optional(sim, models):
    models["a"].latency = models["b"].latency = 0.05
    sim.send_all({n: rows(n) for n in range(50)})
    optional = {"optional": True, "wait": "200ms", "concurrency": 1}
    sim.pipeline(models, fork(a=optional, b=optional))
    assert all(all(result["output"].values()) for result in sim.results.by_id(50).values())


def test_an_optional_branch_s_outage_is_forgotten_after_an_idle_spell(sim, models):
    models["b"].behaviour = lambda call: failure(503)
    ready(sim.pipeline(models, fork(a={}, b={"optional": True})))
    sim.send_all({f"early {n}": rows(n) for n in range(5)})
    sim.wait(1)
    models["b"].behaviour = None
    sim.wait(20)
    sim.send_all({n: rows(n) for n in range(20)})
    assert [sim.results.by_id(25)[str(n)]["output"]["b"] for n in range(20)] == [
        {"predictions": [n]} for n in range(20)
    ]


def test_large_answers_that_wait_for_a_slow_branch_are_bounded_and_do_not_slow_it(sim, models):
    models["a"].behaviour = lambda call: web.json_response({"predictions": ["y" * 10_000]})
    models["b"].latency = 0.1
    stage = {"parallel": {"a": {}, "b": {}}, "concurrency": 4, "max_pending_bytes": "100KB", "output": "b"}
    ready(sim.pipeline(models, {"look": stage}))
    began = sim.now
    sim.send_all({n: rows(n) for n in range(200)})
    sim.wait(1)
    assert len(models["a"].calls) - len(models["b"].calls) < 20

    sim.results.by_id(200)
    assert sim.now - began < 1.3 * 200 / 4 * 0.1


def test_a_value_that_cannot_be_written_fails_its_request_alone(sim, models):
    sim.pipeline(models, fork(a={"input": "{instances: `[1]`}", "output": "{total: sum(request.v)}"}))
    sim.send_all({"huge": b'{"v": [%b, %b]}' % (b"9" * 4300, b"9" * 4300), "small": {"v": [1]}})
    assert statuses(sim.results.by_id(2)) == {"error": 1, "ok": 1}


def test_an_optional_branch_is_given_up_in_time_for_the_deadline(sim, models):
    models["b"].latency = 5
    ready(sim.pipeline(models, fork(a={}, b={"optional": True}), deadline="1s"))
    sim.send(rows(1), "r")
    result = sim.results.by_id(1)["r"]
    assert (result["status"], missing(result)) == ("ok", {"a": None, "b": "late"})


def test_with_join_first_the_first_good_answer_is_the_output(sim, models):
    models["a"].behaviour = lambda call: failure(400, "a says no") if call.rows[0] < 0 else None
    models["b"].behaviour = lambda call: failure(400, "b says no") if call.rows == [-2] else None
    models["b"].latency = 1
    ready(sim.pipeline(models, fork("first", a={"max_batch": 1}, b={"max_batch": 1, "concurrency": 1})))
    sim.send_all({n: rows(n) for n in (-1, -2, 1, 2)})

    results = sim.results.by_id(4)
    assert (results["1"]["output"], missing(results["1"])) == ({"predictions": [1]}, {"a": None, "b": "unneeded"})
    assert (results["-1"]["output"], missing(results["-1"])) == ({"predictions": [-1]}, {"a": "failed", "b": None})
    assert results["-2"]["error"]["message"] == "branch a: a says no"
    assert [call.rows for call in models["b"].calls] == [[-1], [-2]]


@pytest.mark.slow
def test_with_join_first_it_serves_until_every_branch_is_down(sim, models):
    stage = ready(sim.pipeline(models, fork("first", a={}, b={})))
    models["a"].stop()
    sim.send_all({n: rows(n) for n in range(5000)})
    assert statuses(sim.results.by_id(5000)) == {"ok": 5000}
    assert not stage.problem

    models["b"].stop()
    sim.send(rows(1), "held")
    sim.wait(60)
    assert stage.problem
    models["a"].start()
    assert sim.results.by_id(5001)["held"]["output"] == {"predictions": [2]}


def test_with_join_first_a_request_that_only_a_down_branch_can_answer_makes_the_stage_unready(sim, models):
    stage = ready(sim.pipeline(models, fork("first", a={"when": "request.a"}, b={"when": "!(request.a)"})))
    models["a"].stop()
    sim.send(rows(1) | {"a": True}, "a")
    assert sim.until(lambda: stage.problem).startswith("branch a: ")
    sim.send(rows(1), "b")
    assert sim.results.by_id(1)["b"]["status"] == "ok"


def test_a_pause_stops_every_branch_and_uses_up_no_wait(sim, models):
    ready(sim.pipeline(models, fork(a={}, b={"optional": True, "wait": "1s"})))
    sim.pause()
    sim.send(rows(1), "r")
    sim.wait(30)
    assert not (models["a"].calls or models["b"].calls)
    sim.resume()
    assert missing(sim.results.by_id(1)["r"]) == {"a": None, "b": None}


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_crash_or_a_rebalance_between_two_answers_gives_one_whole_outcome(sim, models, delivery):
    sim.create(sim.requests, 2)
    models["b"].hold(*range(10))
    first = ready(sim.pipeline(models, {"look": {"parallel": {"a": {}, "b": {}}, "delivery": delivery}}))
    for n in range(10):
        sim.send(rows(n), n, partition=n % 2)
    sim.wait(1)
    sim.start_step(0, models)
    sim.wait(40)
    first.kill()
    models["b"].release()

    assert all(all(result["output"].values()) for result in sim.results.by_id(10).values())
    assert len(sim.results.to_the_end()) == 10


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_branches_gives_each_request_the_one_outcome_that_their_answers_make(sim, models, seed):
    dice, amounts = Random(seed), {"a": 1, "b": 10, "c": 100}
    join, optional = dice.choice(["all", "all", "first"]), set(dice.sample("abc", dice.randint(0, 2)))
    refused = {name: set(dice.sample(range(40), 10)) for name in amounts}

    async def answer(name, call):
        await asyncio.sleep(dice.expovariate(50))
        return failure(400, "no") if refused[name] & {*call.rows} else adding(amounts[name])(call)

    for name in amounts:
        models[name].behaviour = partial(answer, name)
    branches = {name: {"optional": name in optional, "max_batch": dice.choice([1, 8])} for name in amounts}
    limits = {"max_pending": dice.choice([2, 100]), "delivery": dice.choice(["at-least-once", "exactly-once"])}
    ready(sim.pipeline(models, {"look": {"parallel": branches, "join": join} | limits}))
    sim.send_all({n: rows(n) for n in range(40)})

    for id, result in sim.results.by_id(40).items():
        n = int(id)
        answers = {name: None if n in refused[name] else {"predictions": [n + by]} for name, by in amounts.items()}
        if join == "first" and any(answers.values()):
            assert result["output"] in filter(None, answers.values())
        else:
            assert result["output"] == (answers if all(answers[name] for name in answers.keys() - optional) else None)
    assert len(sim.results.to_the_end()) == 40


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ({"parallel": {}}, "lists no branch"),
        ({"join": "first"}, "`join` goes with `parallel`"),
        ({"parallel": {"a": {"wait": "1s"}}}, "optional: true"),
        ({"parallel": {"look": {}}}, "is taken"),
        ({"parallel": {"a": {"delivery": "exactly-once"}}}, "move it to the stage"),
        ({"parallel": {"a": {}}, "each": "request.x"}, "move it to a branch"),
        ({"parallel": {"a": {}, "b": {"input": "a.predictions"}}}, "`a`"),
        ({"input": "item"}, "`item`"),
        ({"max_items": 5}, "go with `each`"),
        ({"max_lag": 5}, "the last stage"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_the_reason(sim, models, stage, words):
    with pytest.raises(ConfigError, match=words):
        sim.pipeline(models, {"look": stage})

"""An emitted table ends as its source does: order, deletes, replays and trials, on the simulated bus."""

import asyncio
from random import Random

import pytest

from inferbus.kafka.records import TopicPartition
from tests.support.sim.model import FakeModel
from tests.support.stub import adding, failure

MAPPING = {"input": "{instances: [request.n]}", "output": "previous.predictions[0]"}
SCORED = {"topic": "scored", "value": "output"}
each_delivery = pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])


def uneven(seed, refuses=lambda row: False):
    dice = Random(seed)

    async def answer(call):
        await asyncio.sleep(dice.uniform(0.002, 0.04))
        return failure(400) if any(map(refuses, call.rows)) else None

    return answer


def serve(sim, model, *emit, source=(), policy="compact", **settings):
    sim.create("orders", 2, cleanup_policy=policy)
    source = {"topic": "orders", **dict(source)}
    return sim.forwarder(model, source=source, emit=list(emit or [SCORED]), **MAPPING | settings).wait_ready()


def change(sim, key, n, **more):
    sim.send(None if n is None else {"n": n, **more}, topic="orders", key=key)


def history(sim, topic="scored"):
    """Each key's values in order, with None for a tombstone."""
    values = {}
    for record in sim.watch(topic).to_the_end():
        values.setdefault(record.key.decode(), []).append(record.value and record.json)
    return values


def test_calls_for_one_key_run_at_once_and_their_outcomes_keep_its_order(sim, model):
    model.latency = 0.1
    serve(sim, model, concurrency=32)
    began = sim.now
    for n in range(1600):
        change(sim, "only", n)
    sim.watch("scored").wait(1600)
    assert 1600 / (sim.now - began) > 0.85 * 32 / 0.1 and history(sim) == {"only": list(range(1600))}


@each_delivery
def test_changes_and_deletes_are_emitted_in_order_by_default(sim, model, delivery):
    model.behaviour = uneven(1)
    serve(sim, model, policy="delete", delivery=delivery)
    changes = {f"k{key}": [None if (key + n) % 7 == 0 else key * 10 + n for n in range(5)] for key in range(60)}
    for key, values in changes.items():
        for value in values:
            change(sim, key, value)
    sim.watch("scored").wait(300)
    served = sum(value is not None for values in changes.values() for value in values)
    assert history(sim) == changes and len(model.calls) == len(sim.results.to_the_end()) == served


@each_delivery
def test_events_that_fail_skip_a_stage_or_are_deletes_keep_their_place_in_a_pipeline(sim, delivery):
    models = {name: FakeModel() for name in "abc"}
    for seed, each in enumerate(models.values()):
        each.behaviour = uneven(seed, lambda row, seed=seed: row % 11 == seed)
    stages = {"a": {}, "b": {"when": "request.n > `99`"}, "c": {"when": "request.n < `200`"}}
    stages = {name: MAPPING | own | {"delivery": delivery} for name, own in stages.items()}
    emit = {"topic": "scored", "status": ["ok", "error"], "value": "[request.n, error.stage]"}
    sim.create("orders", 2)
    services = sim.pipeline(models, stages, source={"topic": "orders"}, emit=[emit])
    numbers, expected = Random(1).sample(range(300), 300), {}
    for place, n in enumerate(numbers):
        stages_met = ["a", *["b"] * (n > 99), *["c"] * (n < 200)]
        failed_at = next((name for name in stages_met if n % 11 == "abc".index(name)), None)
        expected.setdefault(f"k{place % 5}", []).append([n, failed_at] if n % 13 else None)
        change(sim, f"k{place % 5}", n if n % 13 else None)

    sim.watch("scored").wait(300)
    assert history(sim) == expected
    errors = [record.json for record in sim.results.to_the_end() if record.json["error"]]
    letters = {each.id: each.headers["inferbus-error-stage"].decode() for each in sim.dead_letters.to_the_end()}
    assert letters == {each["id"]: each["error"]["stage"] for each in errors} and len(letters) == len(errors) > 50
    assert services["a"].metric("inferbus_outcomes_total", status="error") == len(errors)


def test_a_request_whose_header_is_refused_passes_the_later_stages_with_its_one_error(sim, model):
    sim.pipeline(dict.fromkeys("abc", model), dict.fromkeys("abc", MAPPING), ordering="output")
    sim.send({"n": 1}, "r", key="k", headers={"inferbus-reply-to": "elsewhere"})
    assert sim.results.by_id(1)["r"]["error"]["stage"] == "a" and len(sim.dead_letters.to_the_end()) == 1


def test_a_stage_that_is_down_holds_up_no_key_that_skips_it(sim):
    models = {name: FakeModel() for name in "abc"}
    models["b"].stop()
    sim.create("orders")
    stages = {"a": MAPPING, "b": MAPPING | {"when": "request.n == `1`"}, "c": MAPPING}
    sim.pipeline(models, stages, source={"topic": "orders"}, emit=[SCORED])
    change(sim, "waits", 1), change(sim, "waits", 2), change(sim, "passes", 3)
    assert history(sim) == {"passes": [3]}
    models["b"].start()
    sim.watch("scored").wait(3)
    assert history(sim) == {"passes": [3], "waits": [1, 2]}


def test_a_crash_never_repeats_an_old_change_without_the_newer_ones(sim, model):
    model.hold(1)
    first = serve(sim, model)
    change(sim, "k", 1), change(sim, "k", 2), change(sim, "other", 3)
    assert history(sim) == {"other": [3]}
    first.kill(), model.release()
    serve(sim, model)
    assert history(sim) == {"other": [3], "k": [1, 2]}


def test_a_replica_that_lost_its_partition_repairs_what_its_late_write_undid(sim, model):
    zombie = serve(sim, model)
    with zombie.cut_off():
        change(sim, "k", 1)
        sim.wait(1)
        change(sim, "k", 2), change(sim, "gone", 3)
        serve(sim, model)
        sim.wait(1)
    sim.wait(5)
    assert history(sim)["k"][:3] == [1, 2, 1] and history(sim)["k"][-1] == 2


def test_which_entries_pass_a_delete_on(sim, model):
    entries = [
        {"topic": "same"},
        {"topic": "same", "when": "output > `5`"},
        {"topic": "refuses", "tombstones": False},
        {"topic": "rekeyed", "key": "request.who"},
        {"topic": "derived", "key": "join('/', ['x', key])", "tombstones": True},
        {"topic": "failures", "status": "error", "value": "error"},
    ]
    serve(sim, model, *entries)
    change(sim, "k", None), sim.send(None, topic="orders")
    found = {entry["topic"]: history(sim, entry["topic"]) for entry in entries}
    assert {topic: each for topic, each in found.items() if each} == {"same": {"k": [None]}, "derived": {"x/k": [None]}}
    assert not model.calls and not sim.results.poll()


@pytest.mark.parametrize(
    ("policy", "declared", "is_table"),
    [
        ("compact", {}, True),
        ("delete", {}, False),
        ("delete", {"table": True}, True),
        ("compact", {"table": False}, False),
    ],
)
def test_on_a_table_a_row_that_is_excluded_is_deleted(sim, model, policy, declared, is_table):
    sides = [{"topic": "sides", "when": f"output {test} `5`"} for test in ("<", ">=")]
    high = {"topic": "high", "when": "output >= `5`"}
    serve(sim, model, SCORED, high, *sides, source={"when": "request.open", **declared}, policy=policy)
    change(sim, "k", 7, open=True), change(sim, "k", 1, open=True), change(sim, "k", 9, open=False)

    deleted = [None] if is_table else []
    assert [history(sim, topic)["k"] for topic in ("scored", "high", "sides")] == [
        [7, 1, *deleted],
        [7, *deleted, *deleted],
        [7, 1, *deleted],
    ]
    assert sim.kafka.topics["scored"].cleanup_policy == ("compact" if is_table else "delete")


@each_delivery
@pytest.mark.parametrize("failing", ["", "a", "b"])
def test_a_replay_neither_overwrites_a_newer_answer_nor_revives_a_deleted_row(sim, delivery, failing):
    models = {name: FakeModel() for name in "ab"}
    model = models[failing or "a"]
    model.behaviour = lambda call: failure(400) if call.rows[0] < 10 else None
    if failing:
        sim.create("orders", 2, cleanup_policy="compact")
        stages = {name: MAPPING | {"delivery": delivery} for name in models}
        sim.pipeline(models, stages, source={"topic": "orders"}, emit=[SCORED])
    else:
        serve(sim, model, delivery=delivery)
    for key, values in {"changed": [1, 11], "deleted": [2, None], "newest": [13, 3]}.items():
        for value in values:
            change(sim, key, value)
    letters = list(sim.dead_letters.wait(3))
    model.behaviour = None
    sim.replay(letters)

    assert history(sim) == {"changed": [11], "deleted": [None], "newest": [13, 3]}
    last = {each.key: each.json["error"] and each.json["error"]["code"] for each in sim.results.to_the_end()}
    assert last == {b"changed": "superseded", b"deleted": "superseded", b"newest": None}
    assert (model.times_called(1), model.times_called(2), len(sim.dead_letters.poll())) == (1, 1, 3)


def test_a_change_that_comes_while_a_replay_is_at_the_model_wins(sim, model):
    model.behaviour = lambda call: failure(400)
    serve(sim, model)
    change(sim, "k", 1)
    letters, model.behaviour = list(sim.dead_letters.wait(1)), None
    model.hold(1)
    sim.replay(letters)
    sim.until(lambda: model.times_called(1) == 2)
    change(sim, "k", 2)
    sim.watch("scored").wait(1)
    model.release()
    assert history(sim) == {"k": [2]}


@pytest.mark.parametrize("removed_by", ["compaction", "retention"])
def test_a_replay_is_judged_rightly_when_its_change_has_left_the_source(sim, model, removed_by):
    model.behaviour = lambda call: failure(400)
    sim.create("orders", 1, cleanup_policy="compact" if removed_by == "compaction" else "compact,delete")
    serve(sim, model)
    change(sim, "deleted", 1), change(sim, "deleted", None), change(sim, "newest", 2)
    letters, model.behaviour = list(sim.dead_letters.wait(2)), None
    sim.wait(1)
    if removed_by == "compaction":
        sim.kafka.topics["orders"].compacted |= {(TopicPartition("orders", 0), offset) for offset in (0, 1)}
    else:
        sim.kafka.delete_records("orders", 0, 3)
    sim.replay(letters)
    assert history(sim) == {"deleted": [None], "newest": [2]}


@pytest.mark.parametrize("source", [None, {"topic": "orders"}])
@pytest.mark.parametrize("stages", [1, 2])
def test_a_request_to_a_name_with_a_source_is_emitted_only_if_it_asks(sim, model, source, stages):
    sim.create("orders")
    names = "ab"[:stages]
    sim.pipeline(dict.fromkeys(names, model), dict.fromkeys(names, MAPPING), source=source, emit=[SCORED])
    for asked in ("true", "false", "yes", None):
        sim.send({"n": 1}, str(asked), key="k", headers={"inferbus-emit": asked} if asked else {})

    results = sim.results.by_id(4)
    assert "must be true or false" in results.pop("yes")["error"]["message"]
    assert {each["output"] for each in results.values()} == {1}
    assert {each.id for each in sim.watch("scored").to_the_end()} == ({"true"} if source else {"true", "None"})
    assert not any("inferbus-emit" in each.headers for each in sim.results.records)


@pytest.mark.parametrize("topic", ["orders", None])
def test_the_result_of_a_cloud_event_is_another_event(sim, model, topic):
    model.behaviour = adding(1)
    sim.create("orders")
    sim.forwarder(model, source={"topic": "orders"})
    given = {"specversion": "1.0", "id": "e1", "source": "/shop", "type": "order", "time": "2026", "subject": "7"}
    sim.send({"instances": [1]}, "r", topic=topic, headers={f"ce_{name}": value for name, value in given.items()})

    (result,) = sim.results.wait(1)
    assert {name[3:]: value.decode() for name, value in result.headers.items() if name.startswith("ce_")} == {
        "specversion": "1.0",
        "id": f"{result.id}/ok",
        "source": f"/inferbus/{sim.name}",
        "type": "inferbus.result",
        "subject": "7",
        "causationid": "e1",
    }


def test_a_table_s_change_that_misses_its_deadline_can_be_replayed(sim, model):
    sim.create("changes", cleanup_policy="compact")
    sim.forwarder(model, source={"topic": "changes"}, emit={"topic": "out"}, deadline="1s", concurrency=1).wait_ready()
    model.latency = 0.6
    for n in range(4):
        sim.send({"instances": [n]}, topic="changes", key="k")
    sim.results.wait(4)
    sim.replay(sim.dead_letters.wait(2))

    sim.until(lambda: sim.watch("out").poll()[-1].json == {"predictions": [3]}, "the newest change's answer")


def test_only_a_topic_that_gets_a_table_s_deletes_is_compacted(sim, model):
    sim.create("changes", cleanup_policy="compact")
    by_customer = {"topic": "by.customer", "key": "request.customer"}
    emit = [{"topic": "by.key"}, by_customer, by_customer | {"topic": "alerts", "tombstones": False}]
    sim.forwarder(model, source={"topic": "changes"}, emit=emit).wait_ready()

    assert [sim.kafka.topics[each["topic"]].cleanup_policy for each in emit] == ["compact", "compact", "delete"]

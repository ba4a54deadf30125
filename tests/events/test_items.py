"""`emit[].each`, `emit[].headers`, and entries with keys of their own, on the simulated bus."""

import pytest

from inferbus.errors import ConfigError
from tests.events.test_tables import change, each_delivery, history, serve, uneven
from tests.support.sim.model import FakeModel
from tests.support.stub import failure

CHUNKS = {"topic": "chunks", "each": "split(request.text, ' ')", "key": "join('#', [key, to_string(index)])"}
BY_EMAIL = {"topic": "emails", "key": "request.email"}


def table(sim, topic):
    return {key: values[-1] for key, values in history(sim, topic).items() if values[-1] is not None}


def test_each_item_gets_a_record_with_its_own_key_value_and_headers(sim, model):
    entry = {
        "topic": "out",
        "each": "zip(split(request.text, ','), request.sizes)",
        "when": "item[1] > `0`",
        "key": "item[0]",
        "value": "{at: index, n: output, whole: to_json(item)}",
        "headers": {"tenant": "headers.tenant", "size": "item[1]", "absent": "request.nothing", "by": "variant"},
    }
    serve(sim, model, entry, policy="delete", variants={"next": {"double": model, "share": "100%"}})
    sim.send({"n": 7, "text": "a,b,c", "sizes": [1, 0, 3]}, topic="orders", key="k", headers={"tenant": "é"})

    first, last = sim.watch("out").to_the_end()
    assert (first.key, first.json) == (b"a", {"at": 0, "n": 7, "whole": '["a",1]'})
    assert (last.key, last.json["at"]) == (b"c", 2)
    assert last.headers == {"inferbus-id": last.id.encode(), "tenant": "é".encode(), "size": b"3", "by": b"next"}


@pytest.mark.parametrize(
    ("entry", "event", "words"),
    [
        ({"each": "request.n"}, {}, "each: it is a number, not a list"),
        ({"each": "zip(request.a, request.b)"}, {"a": [1], "b": [1, 2]}, "not of 1 and 2 items"),
        ({"each": "request.a"}, {"a": [0] * 10_001}, "10,001 items, and may have 10,000"),
        ({"each": "request.a", "key": "key"}, {"a": [1, 2]}, "two items have one key"),
    ],
)
def test_a_list_that_cannot_be_emitted_fails_its_event_and_writes_nothing(sim, model, entry, event, words):
    serve(sim, model, {"topic": "out", **entry})
    change(sim, "k", 1, **event)
    assert words in sim.results.wait(1)[0].json["error"]["message"] and not sim.watch("out").to_the_end()


def test_our_own_headers_cannot_be_set(sim, model):
    with pytest.raises(ConfigError, match="rename `Inferbus-Id`"):
        serve(sim, model, {"topic": "out", "headers": {"Inferbus-Id": "key"}})


@each_delivery
def test_thousands_of_items_are_written_in_one_round_and_before_their_result(sim, model, delivery):
    serve(sim, model, {"topic": "out", "each": "request.all"}, policy="delete", delivery=delivery)
    began = sim.now
    change(sim, "k", 1, all=list(range(5000)))
    sim.results.wait(1)
    assert sim.now - began < 0.5 and [each.json for each in sim.watch("out").poll()] == list(range(5000))


@each_delivery
def test_an_item_that_is_too_large_fails_its_event_alone(sim, model, delivery):
    sim.create("out", max_message_bytes=500)
    serve(sim, model, {"topic": "out", "each": "request.all"}, policy="delete", delivery=delivery)
    change(sim, "k", 1, all=["a", "b" * 600, "c"]), change(sim, "k", 2, all=["d", "e"])
    first, second = (each.json for each in sim.results.wait(2))
    assert "602 bytes are too many" in first["error"]["message"] and second["status"] == "ok"
    assert history(sim, "out")["k"] in (["a", "d", "e"], ["d", "e"])  # its transaction may be begun again


@each_delivery
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("entry", [CHUNKS, CHUNKS | {"key": None}])
def test_a_document_that_shrinks_or_is_deleted_leaves_no_old_chunk(sim, model, delivery, restarts, entry):
    model.behaviour = uneven(3)
    options = {"source": {"when": "!(request.hidden)"}, "delivery": delivery}
    service = serve(sim, model, entry := {k: v for k, v in entry.items() if v}, **options)
    for key in ("shrinks", "deleted", "hidden", "emptied", "stays"):
        change(sim, key, 1, text="a b c d e")
    if restarts:
        sim.watch("chunks").wait(25)
        service.kill()
        serve(sim, model, entry, **options)
    change(sim, "shrinks", 2, text="x y z"), change(sim, "deleted", None)
    change(sim, "hidden", 3, text="a", hidden=True), change(sim, "emptied", 4, text="")
    sim.until(sim.kafka.is_drained)

    stays = {f"stays#{index}": word for index, word in enumerate("abcde")}
    assert table(sim, "chunks") == {"shrinks#0": "x", "shrinks#1": "y", "shrinks#2": "z"} | stays


def test_a_row_whose_own_key_changes_leaves_nothing_under_the_old_one(sim, model):
    serve(sim, model, BY_EMAIL | {"headers": {"row": "key"}})
    change(sim, "ann", 1, email="a@x"), change(sim, "ann", 2, email="a@y")
    change(sim, "bob", 3, email="b@x"), change(sim, "bob", None)
    assert history(sim, "emails") == {"a@x": [1, None], "a@y": [2], "b@x": [3, None]}
    assert {each.headers["row"] for each in sim.watch("emails").poll() if each.value is None} == {b"ann", b"bob"}


def test_a_key_that_has_passed_to_another_row_is_not_deleted_with_the_first(sim, model):
    serve(sim, model, BY_EMAIL), serve(sim, model, BY_EMAIL)
    for n, row in enumerate("abcd"):
        change(sim, row, n, email="shared")
        sim.results.wait(n + 1)
    for row in "abc":
        change(sim, row, None)
    assert table(sim, "emails") == {"shared": 3}


def test_a_change_that_fails_leaves_the_old_chunks_until_it_is_replayed_on_any_replica(sim, model):
    serve(sim, model, CHUNKS), serve(sim, model, CHUNKS)
    model.behaviour = lambda call: failure(400) if call.rows == [2] else None
    for key in "abcd":
        change(sim, key, 1, text="p q"), change(sim, key, 2, text="r s t")
    letters, model.behaviour = list(sim.dead_letters.wait(4)), None
    assert len(table(sim, "chunks")) == 8
    sim.replay(letters)
    assert len(table(sim, "chunks")) == 12
    for key in "abcd":
        change(sim, key, 3, text="u")
    assert table(sim, "chunks") == {f"{key}#0": "u" for key in "abcd"}


def test_a_pipeline_s_last_stage_deletes_the_old_chunks(sim):
    sim.create("orders", 2, cleanup_policy="compact")
    stages = {"a": {"input": "{instances: [request.n]}"}, "b": {}}
    sim.pipeline({name: FakeModel() for name in stages}, stages, source={"topic": "orders"}, emit=[CHUNKS])
    change(sim, "k", 1, text="a b c"), change(sim, "k", 2, text="d"), change(sim, "gone", 3, text="e f")
    change(sim, "gone", None)
    assert table(sim, "chunks") == {"k#0": "d"}


@pytest.mark.parametrize(("tombstones", "left"), [(None, {"a@x": 1, "a@y": 2}), (True, {})])
def test_on_a_stream_an_event_replaces_nothing(sim, model, tombstones, left):
    serve(sim, model, BY_EMAIL | ({"tombstones": True} if tombstones else {}), policy="delete")
    change(sim, "ann", 1, email="a@x"), change(sim, "ann", 2, email="a@y")
    assert table(sim, "emails") == {"a@x": 1, "a@y": 2}
    change(sim, "ann", None)
    assert table(sim, "emails") == left


@pytest.mark.parametrize("output", ["previous.predictions[0]", "a.predictions[0]", "previous[*].predictions[0]"])
def test_a_stage_s_output_that_reads_only_fields_is_for_each_answer(sim, model, output):
    sim.pipeline({"a": model}, {"a": {"each": "request", "input": "{instances: [item]}", "output": output}})
    sim.send([1, 2], "r")
    assert sim.results.by_id(1)["r"]["output"] == [1, 2]

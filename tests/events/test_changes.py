"""Debezium's change events, on the simulated bus. tests/deploy/test_debezium.py has the real connector."""

import base64
import io
import json
from random import Random

import fastavro
import pytest

from inferbus.config.events import SourceSettings
from inferbus.errors import ConfigError
from inferbus.payload import exact
from inferbus.registry.avro import Avro
from inferbus.registry.schemas import Definition
from inferbus.step.debezium import Envelope
from tests.support.sim.model import FakeModel

GONE = "__debezium_unavailable_value"
SOURCE = {"topic": "rows", "envelope": "debezium"}


def serve(sim, model, source=(), value="output", **settings):
    sim.create("rows")
    settings = {"input": "{instances: [request.n]}", "output": "previous.predictions[0]"} | settings
    return sim.forwarder(
        model, source=SOURCE | dict(source), emit=[{"topic": "scored", "value": value}], **settings
    ).wait_ready()


def change(sim, op, id=None, before=None, **row):
    after = {"id": id, **row} if op in "cur" else None
    event = {"before": before, "after": after, "op": op, "source": {"table": "customers"}}
    sim.send(event, topic="rows", key=id and json.dumps({"id": id}))
    if op == "d":
        sim.send(None, topic="rows", key=json.dumps({"id": id}))


def table(sim):
    newest = {json.loads(each.key)["id"]: each.value and each.json for each in sim.watch("scored").to_the_end()}
    return {id: value for id, value in newest.items() if value is not None}


def errors(sim):
    return [each.headers["inferbus-error-message"].decode() for each in sim.dead_letters.to_the_end()]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_pipelines_table_ends_as_the_database_does_and_its_last_stage_sees_the_change(sim, delivery):
    sim.create("rows", 2)
    stages = {"a": {"input": "{instances: [request.n]}"}, "b": {}}
    stages = {name: own | {"delivery": delivery} for name, own in stages.items()}
    emit = {"topic": "scored", "value": "[output.predictions[0], change.op, change.before.n, key.id]"}
    sim.pipeline({"a": FakeModel(), "b": FakeModel()}, stages, source=SOURCE, emit=[emit])
    dice, rows = Random(1), {}
    for n in range(200):
        id = dice.randint(1, 20)
        if id in rows and dice.random() < 0.3:
            change(sim, "d", id, before={"n": rows.pop(id)[0]})
        else:
            rows[id] = [n, "u", rows[id][0], id] if id in rows else [n, "c", None, id]
            change(sim, rows[id][1], id, before={"n": rows[id][2]}, n=n)
    sim.until(lambda: table(sim) == rows)
    assert not errors(sim) and sim.kafka.topics["scored"].cleanup_policy == "compact"


@pytest.mark.parametrize(
    "placeholder",
    [GONE, base64.b64encode(GONE.encode()).decode(), GONE.encode().hex(), [GONE], list(GONE.encode()), {GONE: GONE}],
    ids=["text", "bytes", "hex", "texts", "integers", "map"],
)
def test_a_placeholder_is_not_scored_and_the_last_answer_stays(sim, model, placeholder):
    serve(sim, model)
    change(sim, "c", 1, n="long")
    change(sim, "u", 1, n=placeholder)
    assert table(sim) == {1: "long"} and len(model.calls) == 1
    assert "`n` did not change" in errors(sim)[0] and "ALTER TABLE customers" in errors(sim)[0]


@pytest.mark.parametrize(
    ("settings", "is_used"),
    [
        ({}, False),
        ({"input": "{instances: [previous.notes]}"}, True),
        ({"input": None}, True),
        ({"value": "merge(request, {score: output})"}, True),
        ({"value": "[request.id, output]"}, False),
        ({"source": {"when": "request.notes != 'spam'"}}, True),
    ],
)
def test_a_placeholder_matters_only_in_a_column_that_is_used(sim, model, settings, is_used):
    serve(sim, model, **settings)
    change(sim, "u", 1, n=5, notes=GONE)
    assert (len(errors(sim)), len(table(sim))) == ((1, 0) if is_used else (0, 1))


def test_a_placeholder_that_only_a_shadow_would_get_keeps_the_row_only_from_that_shadow(sim, model):
    shadow = FakeModel()
    serve(sim, model, variants={"v2": {"double": shadow, "shadow": "100%", "input": "{instances: [request.notes]}"}})
    change(sim, "u", 1, n=5, notes=GONE)
    change(sim, "u", 2, n=6, notes="text")
    assert table(sim) == {1: 5, 2: 6} and [call.rows for call in shadow.calls] == [["text"]]


def test_a_row_that_is_excluded_is_deleted_even_with_a_placeholder(sim, model):
    serve(sim, model, {"when": "request.open"})
    change(sim, "c", 1, n="long", open=True)
    change(sim, "u", 1, n=GONE, open=False)
    assert not table(sim) and not errors(sim)


def test_a_message_is_passed_over_and_a_truncate_or_a_flat_row_is_an_error(sim, model):
    service = serve(sim, model, {"when": "request.n"})
    change(sim, "c", 1, n=1)
    change(sim, "m", 1)
    change(sim, "t")
    sim.send({"id": 1, "n": 2}, topic="rows", key='{"id": 1}')
    truncated, flat = errors(sim)
    assert "was truncated" in truncated and "leave out source.envelope" in flat and table(sim) == {1: 1}
    assert service.metric("inferbus_skipped_events_total", reason="message") == 1


def test_with_no_schema_base64_is_refused_and_a_possible_date_is_warned_of_once(sim, model):
    serve(sim, model, value="[output, request.born]")
    change(sim, "c", 1, n="BOI=", born=20000)
    change(sim, "c", 2, n={"scale": 2, "value": "BOI="}, born=20000)
    change(sim, "c", 3, n="word", born=20000)
    assert table(sim) == {2: [12.5, 20000], 3: ["word", 20000]} and "source.types.n to decimal" in errors(sim)[0]
    assert sim.log.count("if the column `born` is a date") == 1


def test_any_declared_decimal_reads_as_its_value():
    dice = Random(1)
    for _ in range(300):
        whole, scale = dice.randint(-(10 ** dice.randint(1, 30)), 10**20), dice.randint(1, 9)
        envelope = Envelope(SourceSettings(**SOURCE, types={"n": f"decimal({scale})"}))
        text = base64.b64encode(whole.to_bytes(16, signed=True)).decode()
        (read,) = envelope.open({"op": "r", "after": {"n": [text]}}).row["n"]
        digits, fraction = exact.text_of(read).split(".")
        assert (int(digits + fraction), len(fraction)) == (whole, scale)


def test_both_rows_of_an_avro_event_read_debeziums_types():
    def named(kind, name):
        return {"type": kind, "connect.version": 1, "connect.name": f"io.debezium.time.{name}"}

    def record(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}

    decimal = "io.debezium.data.VariableScaleDecimal"
    value = record(
        "shop.Value",
        born=["null", named("int", "Date")],
        seen={"type": "array", "items": named("long", "MicroTimestamp")},
        took=named("long", "MicroDuration"),
        balance={"type": "bytes", "logicalType": "decimal", "scale": 2, "precision": 64},
        ratio=["null", record(decimal, scale="int", value="bytes")],
        other=["null", decimal],
    )
    schema = record("shop.Envelope", before=["null", value], after=["null", "shop.Value"], op="string")
    ratio = {"scale": 1, "value": b"\xfb"}
    row = {"born": 1, "seen": [1], "took": 90_500_000, "balance": b"\x04\xe2", "ratio": ratio, "other": ratio}
    fastavro.schemaless_writer(written := io.BytesIO(), schema, {"before": row, "after": row, "op": "u"})
    codec = Avro(Definition("AVRO", json.dumps(schema), reads_connect_types=True))
    opened = Envelope(SourceSettings(**SOURCE, format="avro")).open(codec.read(written.getvalue()))
    times = {"born": "1970-01-02", "seen": ["1970-01-01T00:00:00.000001"], "took": "PT90.5S"}
    assert opened.row == opened.about["before"] == times | {"balance": 12.5, "ratio": -0.5, "other": -0.5}
    assert Avro(Definition("AVRO", json.dumps(schema))).read(written.getvalue())["after"]["born"] == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"source": {"format": "raw"}}, "json or avro"),
        ({"source": {"types": {"n": "money"}}}, "use decimal"),
        ({"source": {"envelope": None}, "value": "change.op"}, "nothing is named `change`"),
    ],
)
def test_settings_that_do_not_fit_are_refused(sim, model, settings, words):
    with pytest.raises(ConfigError, match=words):
        serve(sim, model, **settings)

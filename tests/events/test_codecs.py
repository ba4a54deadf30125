import io
import json

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.payload import exact
from inferbus.registry.avro import Avro
from inferbus.registry.protobuf import Protobuf
from inferbus.registry.schemas import Definition

LONGS, INTS = st.integers(-(2**63), 2**63 - 1), st.integers(-(2**31), 2**31 - 1)
CLOCKS = [f"{family}-{unit}" for family in ("timestamp", "local-timestamp", "time") for unit in ("millis", "micros")]
# Each type, and values of the type that underlies it.
SCALARS = {
    "null": ("null", st.none()),
    "boolean": ("boolean", st.booleans()),
    "string": ("string", st.text()),
    "bytes": ("bytes", st.binary()),
    "double": ("double", st.floats(allow_nan=False)),
    "float": ("float", st.floats(width=32, allow_nan=False)),
    "long": ("long", LONGS),
    "date": ({"type": "int", "logicalType": "date"}, INTS | st.integers(-1000, 30_000)),
    "enum": ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, st.sampled_from("AB")),
    "uuid": ({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}, st.binary(min_size=16, max_size=16)),
    "decimal": (
        {"type": "fixed", "name": "D", "size": 12, "logicalType": "decimal", "precision": 28, "scale": 9},
        st.integers(-(10**28) + 1, 10**28 - 1).map(lambda number: number.to_bytes(12, signed=True)),
    ),
    **{
        name: ({"type": "long", "logicalType": name}, LONGS | st.integers(-10, 10**8) | st.integers(0, 2 * 10**15))
        for name in (*CLOCKS, "timestamp-nanos")
    },
}


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def codec(schema):
    return Avro(Definition("AVRO", json.dumps(schema)))


def encoded(schema, value):
    plain = {key: each for key, each in schema.items() if key != "logicalType"} if isinstance(schema, dict) else schema
    fastavro.schemaless_writer(stream := io.BytesIO(), plain, value)
    return stream.getvalue()


def underlying(name):
    schema = SCALARS[name][0]
    return (
        schema.get("name", schema["type"]).replace("float", "double")
        if isinstance(schema, dict)
        else schema.replace("float", "double")
    )


@given(st.lists(st.sampled_from(sorted(SCALARS)), min_size=1, max_size=5, unique_by=underlying), st.data())
def test_any_value_of_any_union_is_written_back_as_the_same_bytes_even_after_a_trip_through_json(names, data):
    index = data.draw(st.integers(0, len(names) - 1))
    schema, values = SCALARS[names[index]]
    payload = bytes([2 * index]) + encoded(schema, data.draw(values))
    avro = codec(record("R", field=[SCALARS[name][0] for name in names]))
    assert avro.write(exact.loads(exact.dumps(avro.read(payload)))) == payload


@given(st.binary(max_size=40))
def test_garbage_raises_only_value_errors(payload):
    inner = record("Inner", text="string", items={"type": "map", "values": SCALARS["enum"][0]})
    for each in (codec(record("R", a=["null", inner, "long"], b={"type": "array", "items": "double"})), ORDERS):
        try:
            exact.dumps(each.read(payload))
        except ValueError as error:
            assert str(error)


ORDERS = Protobuf(
    Definition(
        "PROTOBUF",
        """syntax = "proto2"; import "google/type/money.proto"; import "confluent/meta.proto";
        message Order { required string id = 1 [(confluent.field_meta).doc = "a"]; optional Order parent = 2;
                        optional google.type.Money price = 3; map<string, bytes> notes = 4; }""",
    )
)


def test_protobuf_knows_the_types_that_a_registry_builds_in_and_names_what_does_not_fit():
    order = {
        "id": "a",
        "parent": {"id": "b", "notes": {}},
        "notes": {"n": "/wA="},
        "price": {"currency_code": "EUR", "units": 3, "nanos": 0},
    }
    assert ORDERS.read(ORDERS.write(order)) == order
    bent = [
        ({"price": {"units": None}}, "see as its zero"),
        ({"notes": {"n": "hello, world"}}, "base64"),
        ({"price": {"units": 2.0**53}}, "whole number"),
    ]
    for value, words in [
        ({"id": "a", "x": 1}, "`x` is not in the schema"),
        ({}, "missing required"),
        (3, "an object"),
        *bent,
    ]:
        with pytest.raises(ValueError, match=words):
            ORDERS.write(value)


def test_a_record_that_is_nested_without_end_is_refused():
    chain = codec(record("Link", next=["null", "Link"]))
    assert chain.read(b"\2\2\0") == {"next": {"next": {"next": None}}}
    with pytest.raises(RecursionError):
        chain.read(b"\2" * 500_000 + b"\0")
    with pytest.raises(ValueError, match="take no bytes"):
        codec({"type": "array", "items": record("Empty")})


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("int", 1.5, "`a.0.b` must be a whole number"),
        ("long", True, "not the boolean given"),
        ("float", 1e39, "fits a float"),
        ("double", "1", "fits a double"),
        ("string", None, "must be a string, not null"),
        ("bytes", "not base64!", "base64"),
        (SCALARS["enum"][0], "C", "one of A, B"),
        (SCALARS["decimal"][0], 1e-10, "9 of them after the point"),
        (SCALARS["timestamp-millis"][0], "2026-01-02T03:04:05", "no finer than 1970-01-01T00:00:00.001Z"),
        (SCALARS["timestamp-millis"][0], "2026-01-02T03:04:05.0001Z", "no finer than"),
        (record("Inner"), {"extra": 1}, "`a.0.b.extra` is not in the schema"),
        (["int", "string"], [], "must be int or string"),
    ],
)
def test_a_value_is_never_bent_to_fit(kind, value, words):
    avro = codec(record("R", a={"type": "array", "items": record("Item", b=kind, c=["null", "int"])}))
    with pytest.raises(ValueError, match=words):
        avro.write({"a": [{"b": value}]})


def test_what_is_left_out_gets_its_default_and_a_time_may_have_any_zone():
    schema = record("R", at=SCALARS["timestamp-millis"][0], raw="bytes", either=["string", "int"], note=["null", "int"])
    schema["fields"][1]["default"], schema["fields"][2]["default"] = "\u00ff", "x"
    avro = codec(schema)
    written = avro.read(avro.write({"at": "2026-01-02T03:04:05.5+01:00"}))
    assert written == {"at": "2026-01-02T02:04:05.500Z", "raw": "/w==", "either": "x", "note": None}


def test_branches_with_one_name_are_told_apart_by_their_namespaces():
    avro = codec([record("made.Event", id="int"), record("gone.Event", id="int")])
    assert avro.read(b"\2\2") == {"__type": "gone.Event", "id": 1}
    assert avro.write(avro.read(b"\2\2")) == b"\2\2"

"""A real registry, with Confluent's serializers on the other side of each topic."""

import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from inferbus.registry.descriptors import compile_schema
from inferbus.registry.schemas import Definition
from tests.chaos.link import Link
from tests.support.outcomes import statuses
from tests.support.stub import adding

pytestmark = pytest.mark.xdist_group("registry")

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def at(topic, field="value"):
    return SerializationContext(topic, field)


def avro(registry, schema, references=()):
    return AvroSerializer(registry.client, Schema(json.dumps(schema), "AVRO", list(references)), conf=BY_TOPIC)


def serve(bus, registry, stub, source, *emit, url=None, **settings):
    stub.behaviour = adding(1)
    mapping = {"input": "{instances: [request.n]}", "output": "previous.predictions[0]"}
    model = {"url": stub.url, "protocol": "v1", "http_port": 0, "source": source, "emit": emit} | mapping | settings
    config = {"schema_registry": {"url": url or registry.url}, "models": {bus.name: model}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps(config))
    return bus.start("forwarder", bus.name)


@pytest.fixture
def topics(bus):
    return f"{bus.name}.in", f"{bus.name}.out", f"{bus.name}.json"


def test_avro_with_a_reference_and_every_logical_type_passes_through_unchanged(bus, registry, stub, topics):
    source, out, as_json = topics
    money = record("shop.Money", amount=logical("bytes", "decimal", precision=30, scale=10))
    registry.client.register_schema(f"{bus.name}-money", Schema(json.dumps(money), "AVRO"))
    references = [SchemaReference("shop.Money", f"{bus.name}-money", 1)]
    fields = {
        "n": "long",
        "price": "shop.Money",
        "at": logical("long", "timestamp-micros"),
        "day": logical("int", "date"),
        "clock": logical("int", "time-millis"),
        "uid": logical("string", "uuid"),
        "state": {"type": "enum", "name": "State", "symbols": ["OPEN", "SHUT"]},
        "note": ["null", "string", "bytes"],
        "change": [record("Made", by="string"), record("Gone", by="string")],
    }
    event = {
        "n": 2**62,
        "price": {"amount": Decimal("12345678901234567890.1234567890")},
        "at": datetime(2026, 1, 2, 3, 4, 5, 678901, UTC),
        "day": date(1969, 12, 31),
        "clock": time(23, 59, 1, 5000),
        "uid": uuid.UUID(int=7),
        "state": "SHUT",
        "note": b"\xff\x00",
        "change": ("Gone", {"by": "ann"}),
    }
    key = avro(registry, record("Key", id="int"))({"id": 5}, at(source, "key"))
    value = avro(registry, record("Order", **fields), references)(event, at(source))
    bus.send(value, topic=source, key=key)
    scored = Schema(json.dumps(record("Order", **fields, score="long")), "AVRO", references)
    registry.client.register_schema(f"{out}-value", scored)
    (bus.folder / "key.avsc").write_text('"string"')
    enriched = {"topic": out, "format": "avro", "value": "merge(request, {score: output})"}
    keyed = {"key": "to_string(key.id)", "key_format": "avro", "key_schema": "key.avsc"}
    formats = {"topic": source, "format": "avro", "key_format": "avro"}
    serve(bus, registry, stub, formats, enriched | keyed, {"topic": as_json, "value": "request"})

    (written,), (plain,) = bus.watch(out).wait(1), bus.watch(as_json).wait(1)
    read = AvroDeserializer(registry.client, return_record_name=True, conf=BY_TOPIC)
    assert read(written.value, at(out)) == event | {"score": 2**62 + 1}
    assert written.value[5 : len(value)] == value[5:] and read(written.key, at(out, "key")) == "5"
    assert plain.key == key and json.loads(plain.value, parse_float=str) == {
        "n": 2**62,
        "price": {"amount": "12345678901234567890.1234567890"},
        "at": "2026-01-02T03:04:05.678901Z",
        "day": "1969-12-31",
        "clock": "23:59:01.005",
        "uid": "00000000-0000-0000-0000-000000000007",
        "state": "SHUT",
        "note": {"__type": "bytes", "value": "/wA="},
        "change": {"__type": "Gone", "by": "ann"},
    }
    shown = bus.run("check", bus.name, "--sample=1").stdout
    assert '{"id":5}' in shown and '"state":"SHUT"' in shown and f'{{"instances":[{2**62}]}}' in shown
    assert "schema registry at" in bus.run("check").stdout


def test_schemas_evolve_in_a_topic_and_what_does_not_fit_fails_alone(bus, registry, stub, topics):
    source, out, as_json = topics
    old = avro(registry, record("Order", n="int"))({"n": 1}, at(source))
    new = avro(registry, record("Order", n="long", tag=["null", "string"]))
    unknown, cut, padded = b"\0\x7f\0\0\0\2", old[:5], old + b"\0"
    events = old, new({"n": 2, "tag": "x"}, at(source)), new({"n": 2**40, "tag": None}, at(source))
    for value in (*events, unknown, cut, padded, b'{"n": 1}'):
        bus.send(value, topic=source)
    schema = record("Scored", score="int")
    schema["fields"].append({"name": "tag", "type": ["null", "string"], "default": None})
    (bus.folder / "scored.avsc").write_text("\ufeff" + json.dumps(schema, indent=1).replace("\n", "\r\n"))
    scored = {"topic": out, "format": "avro", "schema": "scored.avsc", "value": "{score: output, tag: request.tag}"}
    serve(bus, registry, stub, {"topic": source, "format": "avro"}, {"topic": as_json}, scored)

    errors = [(result["error"] or {}).get("message") for _, result in sorted(bus.results.by_id(7).items())]
    words = "`score` must be a whole number of 32 bits", "does not have", "ends too soon", "left over", "lacks a schema"
    assert errors[:2] == [None, None] and all(each in error for each, error in zip(words, errors[2:], strict=True))
    read = AvroDeserializer(registry.client, conf=BY_TOPIC)
    written = [read(each.value, at(out)) for each in bus.watch(out).to_the_end()]
    assert sorted(written, key=str) == [{"score": 2, "tag": None}, {"score": 3, "tag": "x"}]
    assert len(bus.watch(as_json).to_the_end()) == 2 and len(bus.dead_letters.wait(5)) == 5


COMMON = 'syntax = "proto3"; package shop; enum State { OPEN = 0; SHUT = 1; } message Money { int64 cents = 1; }'
ORDER = """syntax = "proto3"; package shop;
import "NAME/common.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Unused {}
message Shop {
  message Order {
    uint64 n = 1; Money price = 2; State state = 3; bytes raw_note = 4; google.protobuf.Timestamp at = 5;
    map<int32, Money> parts = 6; oneof by { string who = 7; int32 robot = 8; } repeated double sizes = 9;
    google.protobuf.Int64Value limit = 10; optional int64 score = 11;
  }
}"""


@pytest.mark.parametrize("registered_by", ["Python's serializer", "its text"])
def test_protobuf_with_nested_and_imported_messages_passes_through(bus, registry, stub, topics, registered_by):
    source, out, as_json = topics
    text, common = ORDER.replace("NAME", bus.name), f"{bus.name}/common.proto"
    file, _ = compile_schema(Definition("PROTOBUF", text, {common: Definition("PROTOBUF", COMMON)}))
    order = GetMessageClass(file.pool.FindMessageTypeByName("shop.Shop.Order"))
    seen = {"n": 2**63, "price": {"cents": -5}, "state": "OPEN", "raw_note": "/wA=", "at": "2026-01-02T03:04:05.006Z"}
    seen |= {"parts": {"1": {"cents": 0}}, "robot": 0, "sizes": [0.1, "NaN"], "limit": 2**60}
    event = json_format.ParseDict(seen, order())
    if registered_by == "its text":
        registry.client.register_schema(f"{bus.name}-common", Schema(COMMON, "PROTOBUF"))
        schema = Schema(text, "PROTOBUF", [SchemaReference(common, f"{bus.name}-common", 1)])
        number = registry.client.register_schema(f"{source}-value", schema)
        bus.send(b"\0" + number.to_bytes(4) + b"\4\2\0" + event.SerializeToString(), topic=source)
    else:
        bus.send(ProtobufSerializer(order, registry.client, BY_TOPIC)(event, at(source)), topic=source)
    (bus.folder / bus.name).mkdir(), (bus.folder / common).write_text(COMMON), (bus.folder / "o.proto").write_text(text)
    enriched = {"topic": out, "format": "protobuf", "schema": "o.proto", "message": "Shop.Order"}
    enriched["value"] = "merge(request, {score: output})"
    emit = enriched, {"topic": as_json, "value": "request"}
    serve(
        bus, registry, stub, {"topic": source, "format": "protobuf"}, *emit, input="{instances: [request.price.cents]}"
    )

    assert bus.watch(as_json).wait(1)[0].json == seen
    event.score = -4
    written = ProtobufDeserializer(order, BY_TOPIC)(bus.watch(out).wait(1)[0].value, at(out))
    assert written.SerializeToString() == event.SerializeToString()
    assert [each.name for each in registry.client.get_latest_version(f"{out}-value").schema.references] == [common]


def test_json_schema_is_read_and_what_is_written_is_checked(bus, registry, stub, topics):
    source, out, _ = topics
    given = json.dumps({"title": "Order", "type": "object", "properties": {"n": {"type": "integer"}}})
    for n in (1, 50):
        bus.send(JSONSerializer(given, registry.client, conf=BY_TOPIC)({"n": n}, at(source)), topic=source)
    wanted = json.dumps({"title": "Score", "type": "object", "properties": {"score": {"maximum": 10}}})
    (bus.folder / "score.json").write_text(wanted)
    serve(bus, registry, stub, {"topic": source}, {"topic": out, "schema": "score.json", "value": "{score: output}"})

    assert bus.results.by_id(2)[f"{source}-0-1"]["error"]["message"].endswith(
        '`score` is a number that breaks the rule {"maximum": 10}'
    )
    (written,) = bus.watch(out).to_the_end()
    assert JSONDeserializer(None, schema_registry_client=registry.client, conf=BY_TOPIC)(written.value, at(out)) == {
        "score": 2
    }


def test_a_registry_that_is_down_holds_up_only_the_events_that_need_it(bus, registry, stub, topics):
    source, link = topics[0], Link(registry.port)
    known = avro(registry, record("Order", n="int"))({"n": 1}, at(source))
    unseen = avro(registry, record("Order", n="long"))({"n": 2}, at(source))
    bus.send(known, topic=source)
    url = registry.url.replace(str(registry.port), str(link.port))
    service = serve(bus, registry, stub, {"topic": source, "format": "avro"}, url=url)
    bus.results.wait(1)

    with link.cut():
        bus.send(unseen, topic=source), bus.send(known, topic=source), bus.send({"n": 3}, "own")
        assert bus.results.by_id(3).keys() == {f"{source}-0-0", f"{source}-0-2", "own"}
        service.wait_for_log("cannot reach the schema registry")
        assert "schema registry" in service.get("/readyz")[1]
    assert statuses(bus.results.by_id(4)) == {"ok": 4}
    service.wait_ready()


def test_a_wrong_url_or_a_missing_subject_makes_requests_wait_and_says_so(bus, registry, stub, topics):
    source, out, _ = topics
    bus.send(avro(registry, record("Order", n="int"))({"n": 1}, at(source)), topic=source)
    settings = {"topic": source, "format": "avro"}, {"topic": out, "format": "avro"}
    lost = serve(bus, registry, stub, *settings, url=f"http://127.0.0.1:{registry.port}/elsewhere")
    lost.wait_for_log("HTTP 404.*check schema_registry")
    lost.stop()

    service = serve(bus, registry, stub, *settings)
    service.wait_for_log(f"has no subject {out}-value")
    assert f"has no subject {out}-value" in bus.run("check", status=1).stdout
    assert not bus.results.to_the_end()
    registry.client.register_schema(f"{out}-value", Schema('"long"', "AVRO"))
    assert AvroDeserializer(registry.client, conf=BY_TOPIC)(bus.watch(out).wait(1)[0].value, at(out)) == 2
    assert len(stub.calls) == 1


def test_debeziums_change_events_in_avro_are_scored_and_deleted_by_their_key(bus, registry, stub):
    source, scored = f"{bus.name}.rows", f"{bus.name}.scored"
    row = record("Value", n="int", born={"type": "int", "connect.name": "io.debezium.time.Date"})
    values = avro(registry, record("Envelope", before=["null", row], after=["null", "Value"], op="string"))
    key, old = avro(registry, record("Key", id="int"))({"id": 7}, at(source, "key")), {"n": 1, "born": 1}
    for op, after in (("u", {"n": 2, "born": 2}), ("d", None)):
        bus.send(values({"before": old, "after": after, "op": op}, at(source)), topic=source, key=key)
    emit = {"topic": scored, "key": "key.id", "tombstones": True, "value": "[output, request.born, change.before.born]"}
    serve(bus, registry, stub, {"topic": source, "format": "avro", "envelope": "debezium"}, emit)

    written = [(each.key, each.value) for each in bus.watch(scored).wait(2)]
    assert written == [(b"7", b'[3,"1970-01-03","1970-01-02"]'), (b"7", None)]
    assert 'request {"n":2,"born":"1970-01-03"}' in bus.run("check", bus.name, "--sample=2").stdout

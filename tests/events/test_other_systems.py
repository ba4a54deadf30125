"""Events and schemas as Kafka Connect, Confluent's serializers and Confluent's registry make them."""

import asyncio
import base64
import json
from uuid import UUID

import httpx
import pytest

from inferbus.config.events import RegistrySettings
from inferbus.errors import ConfigError
from inferbus.payload.framing import write_indexes
from inferbus.registry.client import Registry, RegistryProblem
from inferbus.registry.descriptors import compile_schema
from inferbus.registry.schemas import Definition, SchemaId, Subject, codec_class
from inferbus.runtime.clock import epoch_ms
from inferbus.step.expressions import Expression
from tests.support.stub import adding

ORDER = """syntax = "proto3";
message Order {
  map<string, string> tags = 1;
  message Paid { int32 cents = 1; }
  message Refunded { int32 cents = 1; string why = 2; }
}"""
ENCRYPTS = {"domainRules": [{"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}]}


def protobuf(text, message=None, **options):
    return codec_class("PROTOBUF")(Definition("PROTOBUF", text, **options), message)


def registry_with(answer):
    registry = Registry(RegistrySettings(url="http://registry"))
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=answer(request)))
    registry._http = httpx.AsyncClient(base_url="http://registry", transport=transport)
    return registry


def serve(sim, model, source=None, **settings):
    sim.create("orders")
    sim.forwarder(model, source={"topic": "orders"} | (source or {}), **settings)


def test_a_message_beside_a_map_is_read_as_its_producer_numbered_it_or_is_refused():
    cents, why = b"\x08\x05", b"\x12\x01x"
    by_java, by_python = write_indexes((0, 1)), write_indexes((0, 2))

    assert protobuf(ORDER).read(by_java + cents + why) == protobuf(ORDER).read(by_python + cents + why)
    assert protobuf(ORDER).read(write_indexes((0, 0)) + cents) == {"cents": 5}
    with pytest.raises(ValueError, match="Refunded from Java, but Paid from Python"):
        protobuf(ORDER).read(by_java + cents)
    assert protobuf(ORDER, message_indexes="java").read(by_java + cents) == {"cents": 5, "why": ""}
    assert protobuf(ORDER, message_indexes="python").read(by_java + cents) == {"cents": 5}
    assert protobuf(ORDER, "Order.Refunded").write({"cents": 5}) == by_java + cents


def test_a_schema_may_use_confluent_s_rules_and_variant():
    text = """syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/variant.proto";
    message M { confluent.type.Variant v = 1 [(confluent.field_meta) = {rules: [{name: "a", expr: "true"}]}]; }"""
    assert protobuf(text).read(b"\0") == {}


@pytest.mark.parametrize("decimal", [{"precision": 2, "scale": 3}, {"precision": 0}, {"precision": "4"}])
def test_an_invalid_avro_decimal_is_read_as_bytes(decimal):
    field = {"name": "d", "type": {"type": "bytes", "logicalType": "decimal"} | decimal}
    schema = json.dumps({"type": "record", "name": "R", "fields": [field]})
    assert codec_class("AVRO")(Definition("AVRO", schema), None).read(b"\x02\x01") == {"d": "AQ=="}


def test_a_protobuf_schema_is_asked_for_as_a_descriptor_in_its_subject_s_context():
    def answer(request):
        asked.append(str(request.url).removeprefix("http://registry"))
        text = base64.b64encode(compile_schema(Definition("PROTOBUF", ORDER))[1].SerializeToString()).decode()
        found = {"schemaType": "PROTOBUF", "schema": text if "serialized" in asked[-1] else "not for a compiler"}
        reference = {"name": "google/type/date.proto", "subject": "date", "version": 1}
        return found | ({"subject": ":.eu:orders-value", "references": [reference]} if "ids" in asked[-1] else {})

    asked = []
    assert asyncio.run(registry_with(answer).codec_for(SchemaId(7, "orders-value"))).read(b"\0") == {"tags": {}}
    assert asked[1] == "/schemas/ids/7?subject=orders-value&format=serialized"
    assert asked[3].startswith("/subjects/%3A.eu%3Adate/versions/1")


def test_a_subject_that_encrypts_a_field_is_not_written_to():
    registry = registry_with(lambda request: {"id": 1, "schema": '"string"', "ruleSet": ENCRYPTS})
    subject = Subject("out-value", "AVRO")
    for work in (registry.latest(subject), registry.register(subject, Definition("AVRO", '"string"'))):
        with pytest.raises(RegistryProblem, match=r"has the rule pii \(ENCRYPT\), which inferbus cannot apply"):
            asyncio.run(work)


def test_a_schema_s_id_may_be_in_a_header(sim, model, monkeypatch):
    guid = UUID(int=7)
    registry = registry_with(lambda request: {f"/schemas/guids/{guid}": {"schema": '"long"'}}[request.url.path])
    monkeypatch.setattr("inferbus.registry.client.Registry", lambda *_, **__: registry)
    monkeypatch.setattr(asyncio, "to_thread", lambda work: asyncio.sleep(0, work()))  # the fake clock knows no threads
    monkeypatch.setenv("INFERBUS_SCHEMA_REGISTRY__URL", "http://registry")
    model.behaviour, named = adding(1), b"\1" + guid.bytes
    serve(
        sim, model, {"format": "avro", "key_format": "avro"}, input="{instances: [request, key]}", emit={"topic": "out"}
    )
    sim.send(b"\x04", topic="orders", key=b"\x06", headers={"__value_schema_id": named, "__key_schema_id": named})

    (emitted,), (result,) = sim.watch("out").wait(1), sim.results.wait(1)
    assert emitted.json == {"predictions": [3, 4]} and "__key_schema_id" in emitted.headers
    assert "__value_schema_id" not in result.headers


def test_connect_s_decimals_are_numbers(sim, model):
    decimal = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [decimal | {"field": "amount"}, {"field": "parts", "type": "array", "items": decimal}]
    event = {"schema": {"type": "struct", "fields": fields}, "payload": {"amount": "AknA", "parts": ["/w==", None]}}
    serve(sim, model, {"when": "request.payload.amount > `1000`"}, input="{instances: [request.payload]}")
    sim.send(event, topic="orders")

    assert sim.results.wait(1)[0].json["output"] == {"predictions": [{"amount": 1499.52, "parts": [-0.01, None]}]}


@pytest.mark.parametrize(("source", "status"), [({}, "ok"), ({"deadline_from": "timestamp"}, "dropped")])
def test_an_event_s_own_time_starts_its_deadline_only_if_the_config_says_so(sim, model, source, status):
    serve(sim, model, source, deadline="5s")
    sim.send({"instances": [1]}, topic="orders", timestamp=epoch_ms() - 60_000)

    assert sim.results.wait(1)[0].json["status"] == status


def test_json_within_a_string_gets_a_warning_that_names_from_json(caplog):
    known, plain = {"request": {"after": '{"text": "hi"}'}}, Expression("request.after.text", "input", ["request"])

    assert plain.value({"request": {"after": None}}) is None and plain.value(known) is None
    assert "write from_json(request.after).text" in caplog.text
    assert Expression("from_json(request.after).text", "input", ["request"]).value(known) == "hi"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("request.sale-date", 'in double quotes, as in request."sale-date"'),
        ("[" * 5000 + "request" + "]" * 5000, "nested over 100 deep"),
        (" || ".join(["request"] * 5000), "nested over 100 deep"),
    ],
    ids=["dash", "brackets", "chain"],
)
def test_an_expression_that_cannot_be_read_says_why(text, words):
    with pytest.raises(ConfigError, match=words):
        Expression(text, "input", ["request"])

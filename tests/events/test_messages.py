"""Our own messages name the field and the type, and never copy a user's value."""

import json

import pytest

from inferbus.config import ModelSettings
from inferbus.errors import InvalidRequest
from inferbus.protocols import make_protocol
from inferbus.protocols.seldon.messages import to_protobuf
from inferbus.registry.schemas import Definition, codec_class
from inferbus.step.expressions import Expression
from tests.support.stub import rows

EMAIL, CARD = "ann@example.com", 41111111111111111111111
REQUEST = {"customer": {"email": EMAIL}, "emails": [EMAIL], "by_email": {EMAIL: 1}, "people": [{"n": [EMAIL]}]}

AVRO = json.dumps(
    {
        "type": "record",
        "name": "R",
        "fields": [
            {"name": "n", "type": "int", "default": 0},
            {"name": "m", "type": {"type": "map", "values": "int"}, "default": {}},
        ],
    }
)
PROTOBUF = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
message R { int32 n = 1; repeated R more = 2; Kind kind = 3; bytes b = 4; google.protobuf.Timestamp at = 5;
  map<string, int32> m = 6; oneof one { int32 x = 7; int32 y = 8; } }
enum Kind { A = 0; }"""
JSON = json.dumps(
    {
        "properties": {"n": {"type": "integer", "maximum": 9}, "m": {"additionalProperties": {"enum": [1]}}},
        "additionalProperties": False,
    }
)


def check(error, words):
    assert words in str(error) and "example" not in str(error) and "1111" not in str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("abs(request.customer)", "`abs` takes a number, not an object; check `request.customer`"),
        ("[request.people, sum(request.emails)]", "takes a list of numbers, not a string; check `request.emails`"),
        ("merge(request.customer, request.emails)", "`merge` takes an object, not a list; check `request.emails`"),
        ("request.people[*].abs(n)", "`abs` takes a number, not a list; check `request.people`"),
        ("sort_by(request.people, &n)", "`sort_by` takes a string or a number; check `request.people`"),
        ("request.by_email.ann", "`request.by_email` has no field `ann`; it has: *"),
    ],
)
def test_an_expression(text, words):
    with pytest.raises(InvalidRequest) as error:
        Expression(text, "input", ["request"]).required({"request": REQUEST})
    check(error.value, words)


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("AVRO", {"n": EMAIL}, "`n` must be a whole number of 32 bits, not the string given"),
        ("AVRO", {"m": {EMAIL: CARD}}, "`m.*` must be a whole number of 32 bits, not the number given"),
        ("AVRO", {EMAIL: 1}, "`*` is not in the schema"),
        ("AVRO", [EMAIL], "it must be an object, not the list given"),
        ("PROTOBUF", {"n": EMAIL}, "`n` is a string that does not fit int32"),
        ("PROTOBUF", {"more": [{}, {"n": CARD}]}, "`more.1.n` is a number that does not fit int32"),
        ("PROTOBUF", {"more": EMAIL}, "`more` is a string, and must be a list"),
        ("PROTOBUF", {"kind": EMAIL}, "`kind` is a string that does not fit Kind"),
        ("PROTOBUF", {"b": EMAIL}, "`b` is a string, and must be bytes in base64"),
        ("PROTOBUF", {"at": EMAIL}, "`at` is a string that does not fit Timestamp"),
        ("PROTOBUF", {"m": {EMAIL: EMAIL}}, "`m` is an object that does not fit"),
        ("PROTOBUF", {"x": CARD % 10**6, "y": 1}, "two fields of one `oneof`"),
        ("PROTOBUF", [EMAIL], "it is a list, and must be an object"),
        ("JSON", {"n": EMAIL}, '`n` is a string that breaks the rule {"type": "integer"}'),
        ("JSON", {"n": CARD}, '`n` is a number that breaks the rule {"maximum": 9}'),
        ("JSON", {"m": {EMAIL: EMAIL}}, "`m.*` is a string"),
        ("JSON", {"email": EMAIL}, "it has the field `email`, which is not in the schema"),
    ],
)
def test_a_value_that_does_not_fit_its_schema(kind, value, words):
    codec = codec_class(kind)(Definition(kind, {"AVRO": AVRO, "PROTOBUF": PROTOBUF, "JSON": JSON}[kind]), None)
    with pytest.raises(ValueError) as error:
        codec.write(value)
    check(error.value, words)


@pytest.mark.parametrize(
    ("url", "name", "body", "words"),
    [
        ("http", "openai", json.dumps({"model": REQUEST, "input": "a"}), "`model` is an object"),
        ("http", "v1", json.dumps([EMAIL]), "got `array`"),
        ("http", "v1", f'{{"instances": [{EMAIL}]}}', "not valid JSON"),
        ("grpc", "v2", json.dumps({"inputs": [], "parameters": {"card": CARD}}), "`card` is a number"),
    ],
)
def test_a_request_that_a_protocol_refuses(url, name, body, words):
    protocol = make_protocol("m", ModelSettings(url=f"{url}://127.0.0.1:1", protocol=name))
    with pytest.raises(InvalidRequest) as error:
        protocol.prepare(protocol.target, body.encode(), "application/json")
    check(error.value, words)


def test_a_seldon_message_that_does_not_fit_its_protobuf():
    with pytest.raises(ValueError) as error:
        to_protobuf(json.dumps({"data": {"tensor": {"values": [EMAIL]}}}).encode())
    check(error.value, "`data.tensor.values.0` is a string that does not fit double")


def test_neither_the_log_nor_the_outcome_has_the_value(sim, model, caplog):
    sim.forwarder(model, input="{instances: [abs(request.instances[0])]}")
    sim.send(rows({"email": EMAIL}), "a")
    check(sim.results.by_id(1)["a"]["error"], "takes a number, not an object")
    assert EMAIL not in f"{caplog.text}{sim.dead_letters.wait(1)[0].headers}"

"""Seldon's messages, between JSON and protobuf."""

import re

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from inferbus.payload import jsontext, protojson
from inferbus.protocols.rows import skeleton
from inferbus_schemas.protos.seldon_pb2 import Feedback, Message

_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16,}(?![\d.eE])")


def to_protobuf(body: bytes, *, feedback: bool = False) -> bytes:
    """Raises ValueError."""
    for digits in _LONG_INTEGER.findall(skeleton(body)):
        if len(digits) > 300 or int(float(digits)) != int(digits):
            raise ValueError("Seldon's protobuf holds numbers as doubles, which would round one of its integers")
    return bytes(protojson.parse(jsontext.loads(body), Feedback if feedback else Message).SerializeToString())


def to_json(body: bytes, *, feedback: bool = False) -> bytes:
    """Raises ValueError."""
    try:
        message = Feedback.FromString(body) if feedback else Message.FromString(body)
        return jsontext.dumps(json_format.MessageToDict(message))
    except (DecodeError, json_format.Error) as error:
        raise ValueError(str(error)) from None


def outline_json(body: bytes) -> bytes:
    """Returns a message's status, and which kind of data it has, without the data. Raises ValueError."""
    try:
        fields = Message.FromString(body).ListFields()
    except DecodeError as error:
        raise ValueError(str(error)) from None
    return jsontext.dumps(
        {field.json_name: json_format.MessageToDict(value) if field.name == "status" else {} for field, value in fields}
    )

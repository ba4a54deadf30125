"""Content types, and how a body of each kind is held in JSON."""

import base64
from functools import lru_cache
from typing import Literal

from msgspec import Raw, Struct

from inferbus.payload import jsontext

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
PROTOBUF = "application/x-protobuf"
BINARY = "application/octet-stream"


class Body(Struct, gc=False):
    """A request's body or a model's answer. An answer that is JSON or text has been checked to be so."""

    body: bytes
    content_type: str


@lru_cache(maxsize=256)
def kind_of(content_type: str) -> Literal["json", "text", "binary"]:
    essence = content_type.partition(";")[0].strip().lower()
    if essence == JSON or essence.endswith("+json"):
        return "json"
    return "text" if essence.startswith("text/") else "binary"


def is_protobuf(content_type: str) -> bool:
    return "proto" in content_type.partition(";")[0]


def is_utf8(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return True


def sniff(body: bytes) -> str:
    """The content type of a body that came without one."""
    try:
        jsontext.check_depth(body)
        jsontext.decode(body, jsontext.ANY)
    except jsontext.NotJson:
        return TEXT if is_utf8(body) else BINARY
    return JSON


def embed(body: bytes, content_type: str) -> Raw | str:
    """JSON as it is, text as a string, and anything else as base64."""
    if content_type == JSON or (kind := kind_of(content_type)) == "json":
        return Raw(jsontext.strict_line(body))
    return body.decode() if kind == "text" else base64.b64encode(body).decode()

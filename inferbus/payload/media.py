"""Content types, and how a body of each kind is held in JSON."""

import base64
import re
from email.message import Message
from functools import lru_cache
from typing import Literal

from msgspec import Raw, Struct

from inferbus.payload import jsontext
from inferbus_schemas.result import Usage

JSON = "application/json"
BLOCK = "application/vnd.inferbus.block+json"  # a list of a job's rows, for one call of its own function
TEXT = "text/plain; charset=utf-8"
PROTOBUF = "application/x-protobuf"
BINARY = "application/octet-stream"

# These stay bytes even if one happens to read as text, so that a reader can rely on the type.
_OF_BYTES = re.compile(r"octet-stream|binary|proto|msgpack|cbor|avro|npy|pdf|^(image|audio|video)/(?!.*xml)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")


class Body(Struct, gc=False):
    """A request's body or a model's answer. An answer that is JSON or text has been checked to be so."""

    body: bytes
    content_type: str
    usage: Usage | None = None  # what a language model has spent on this answer
    version: str | None = None  # of the model that gave this answer, if inferbus chose that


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


def as_text(body: bytes, content_type: str) -> str | None:
    """Returns the body in the charset that its type names, or in UTF-8. None if it is not."""
    try:
        text = body.decode(charset_of(content_type))
        text.encode()  # some codecs give half a surrogate pair
    except (ValueError, LookupError):
        return None
    return text


def in_utf8(body: bytes, content_type: str) -> tuple[bytes, str]:
    """Returns text as UTF-8 with no byte order mark, and its type. Anything else is unchanged."""
    text = as_text(body, content_type)
    if text is None or (recoded := text.removeprefix("\ufeff").encode()) == body:
        return body, content_type
    return recoded, content_type.partition(";")[0]


def type_in_result(body: bytes, content_type: str) -> str:
    """Readers take only `text/*` for text, so text of another type becomes that, and names its own as `original`."""
    if content_type == JSON or kind_of(content_type) != "binary":
        return content_type
    essence = content_type.partition(";")[0].strip().lower()
    text = None if _OF_BYTES.search(essence) and "charset" not in content_type else as_text(body, content_type)
    if text is None or _CONTROL_CHARACTER.search(text):
        return content_type
    return f'text/plain; charset={charset_of(content_type)}; original="{essence}"'


@lru_cache(maxsize=256)
def charset_of(content_type: str) -> str:
    header = Message()
    header["content-type"] = content_type
    return header.get_content_charset() or "utf-8"


def sniff(body: bytes) -> str:
    """Returns the content type of a body that came without one."""
    try:
        jsontext.check_depth(body)
        jsontext.decode(body, jsontext.ANY)
    except jsontext.NotJson:
        return TEXT if is_utf8(body) else BINARY
    return JSON


def embed(body: bytes, content_type: str) -> Raw | str:
    """Returns JSON as it is, text as a string, and anything else as base64."""
    if content_type == JSON or (kind := kind_of(content_type)) == "json":
        return Raw(jsontext.strict_line(body))
    if kind == "binary":
        return base64.b64encode(body).decode()
    return as_text(body, content_type) or body.decode()

"""Decides whether a reply that says OK is a model's answer."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError, Raw

from inferbus.payload import jsontext, media
from inferbus.protocols.base import Reply
from inferbus.protocols.causes import cause_of
from inferbus.transport.faults import Cause, Fault

# What servers and proxies put in an apology. A model's own output has some other field.
_EXCUSES = frozenset({"error", "errors", "detail", "message", "msg", "reason", "status", "code", "success", "meta"})
_NULL = Raw(b"null")
_PAGES = "text/html", "text/plain"


class Shape(NamedTuple):
    """What a protocol's answers look like: JSON objects with one of these fields."""

    fields: tuple[str, ...]
    is_open: bool = False  # its servers also let a model answer in a form of its own


def is_plain_answer(body: bytes, shape: Shape) -> bool:
    """Tells with one parse, of most replies, that `checked_reply` and `as_answer` would leave them as they are."""
    try:
        jsontext.check_depth(body)
        return body.isascii() and jsontext.OBJECT.decode(body).get(shape.fields[0], _NULL) != _NULL
    except (DecodeError, jsontext.NotJson):
        return False


def checked_reply(body: bytes, content_type: str | None) -> Reply:
    """Gives the body a type that is true of it. Raises Fault for JSON that is not valid."""
    if content_type != media.JSON:
        if not (content_type and content_type.isascii() and content_type.isprintable()):
            return Reply(body, media.sniff(body))
        match media.kind_of(content_type):
            case "text" if media.as_text(body, content_type) is None:
                return Reply(body, media.BINARY)
            case "text" | "binary":
                return Reply(body, content_type)
    if not body:
        return Reply(body, media.TEXT)
    if not body.isascii() or content_type != media.JSON:
        body, content_type = media.in_utf8(body, content_type)
    try:
        jsontext.check_depth(body)
        jsontext.decode(body, jsontext.ANY)
    except jsontext.NotJson as error:
        raise Fault(Cause.FAILED, f"the model's reply is not valid JSON: {error}") from None
    return Reply(body, content_type)


def as_answer(reply: Reply, shape: Shape) -> Reply:
    """Returns the reply, as JSON if that is what it holds, whatever its label. Raises Fault if it is no answer."""
    if media.kind_of(reply.content_type) != "json":
        text, _ = media.in_utf8(reply.body, reply.content_type)
        if media.sniff(text) == media.JSON:
            reply = Reply(text, media.JSON)
        elif shape.is_open and reply.body and not reply.content_type.lower().startswith(_PAGES):
            return reply
        else:
            raise no_answer(text, shape)
    try:
        fields = jsontext.decode(reply.body, jsontext.OBJECT)
    except jsontext.WrongShape:
        if shape.is_open and reply.body.strip() != b"null":
            return reply
        raise no_answer(reply.body, shape) from None
    for name in shape.fields:
        if name in fields and fields[name] != _NULL:
            return reply
    # A number is no error: a model may well report its own.
    has_error = bytes(fields.get("error", b""))[:1] in (b'"', b"{") and len(fields["error"]) > 2
    if shape.is_open and not has_error and fields.keys() - _EXCUSES - set(shape.fields):
        return reply
    raise no_answer(reply.body, shape)


def no_answer(body: bytes, shape: Shape) -> Fault:
    """Returns the fault for a reply that is no answer.

    If the body holds an HTTP status of its own, as some gateways' errors do, that gives the cause.
    """
    said = server_words(body)[:500] or "it is empty"
    message = f"the server answered OK, but with no `{shape.fields[0]}`: {said}"
    with suppress(jsontext.NotJson, LookupError, TypeError):
        if (status := jsontext.loads(body)["error"]["code"]) in range(400, 600):
            return Fault(cause_of(int(status), body), message, http_status=int(status))
    return Fault(Cause.FAILED, message)


def server_words(body: bytes) -> str:
    """Returns the message in an error body, which every server nests in its own way."""
    try:
        said = jsontext.loads(body)
    except jsontext.NotJson:
        return body.decode(errors="replace").strip()
    while isinstance(said, dict):
        inner = next(filter(None, map(said.get, ("error", "detail", "message", "info", "status"))), None)
        if not isinstance(inner, str | dict | list):
            break
        said = inner
    return said if isinstance(said, str) else jsontext.dumps(said).decode()

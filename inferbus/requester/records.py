"""A request record from Python values, and a Result from a result record."""

from collections.abc import Collection, Mapping
from typing import Any, TypedDict

import msgspec
import uuid_utils

from inferbus.config.topics import in_queue
from inferbus.errors import InferbusError
from inferbus.kafka.records import Message, Record, position_of
from inferbus.payload import jsontext
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas import headers as h
from inferbus_schemas.result import Result

MOST_SOUGHT = 32  # with more ids, taking a batch apart costs less than searching it for each

_RESULT = msgspec.json.Decoder(Result)


class RequestOptions(TypedDict, total=False):
    id: str | None
    key: str | bytes | None
    deadline: float | None  # seconds from now
    queue: str | None
    method: str | None
    version: str | None
    reply_to: str | None
    callback: str | None
    content_type: str | None
    emit: bool | None  # whether its outcome goes to the topics that `emit` names. Unset, a name with a source says no.
    stream: bool | None  # whether its tokens are written to the chunks topic
    headers: Mapping[str, str | bytes] | None
    protocol: str | None  # which body a bare numpy array becomes


def new_id() -> str:
    """Returns a version 7 UUID. It holds its time, which tells where in a topic to look for its outcome."""
    return str(uuid_utils.uuid7())


def id_of(record: Record) -> str:
    """Returns the id of a request or a result, as a result spells it."""
    given = h.find(record.headers, h.ID)
    return h.as_text(given[: h.MAX_ID_BYTES]) if given else position_of(record)


def as_spelled(request_id: str) -> str:
    """Returns an id as a result spells it, though it came as an argument with bytes that are not UTF-8."""
    return h.as_text(_bytes(request_id))


def may_hold(batch: bytes, request_id: str) -> bool:
    """Says whether a batch may have a record with that id in a header. A backslash may stand for any byte."""
    return "\\" in request_id or request_id.encode() in batch


def may_hold_any(batch: bytes, ids: Collection[str]) -> bool:
    return len(ids) > MOST_SOUGHT or any(may_hold(batch, each) for each in ids)


def headers_of(options: RequestOptions) -> h.HeaderList:
    """Returns the headers that stand for a request's options."""
    deadline, emit = options.get("deadline"), options.get("emit")
    if not isinstance(emit, bool | None):  # the text "false" must not count as true
        raise TypeError("give `emit` as True or False")
    given = {
        h.ID: options.get("id"),
        h.DEADLINE: None if deadline is None else str(epoch_ms() + round(deadline * 1000)),
        h.METHOD: options.get("method"),
        h.VERSION: options.get("version"),
        h.REPLY_TO: options.get("reply_to"),
        h.CALLBACK: options.get("callback"),
        h.CONTENT_TYPE: options.get("content_type"),
        h.EMIT: None if emit is None else str(emit).lower(),
        h.STREAM: "true" if options.get("stream") else None,
    }
    headers = {**(options.get("headers") or {}), **{name: each for name, each in given.items() if each is not None}}
    return [(name, _bytes(value)) for name, value in headers.items()]


def request_message(topic: str, payload: Any, options: RequestOptions) -> tuple[str, Message]:
    """Returns a request's id and its record. Bytes and text are sent as they are, and anything else as JSON."""
    if unknown := options.keys() - RequestOptions.__optional_keys__:
        raise TypeError(f"unknown option {min(unknown)}; use: {', '.join(sorted(RequestOptions.__optional_keys__))}")
    key, headers = options.get("key"), dict(headers_of(options))
    request_id = headers[h.ID] = headers.get(h.ID) or new_id().encode()
    value = _bytes(payload) if isinstance(payload, str | bytes) else jsontext.dumps(payload)
    message = Message(
        in_queue(topic, options.get("queue")), None if key is None else _bytes(key), value, list(headers.items())
    )
    return h.as_text(request_id), message


def parse_result(record: Record) -> Result:
    value = record.value or b""
    try:
        try:
            return _RESULT.decode(value)
        except msgspec.DecodeError:  # such as 1e999, which only the slower parser takes
            return msgspec.convert(jsontext.loads(value), Result)
    except (jsontext.NotJson, msgspec.ValidationError, RecursionError) as error:
        raise InferbusError(f"offset {record.offset} of {record.topic} is not an inferbus result: {error}") from None


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")

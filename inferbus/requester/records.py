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
# The options that become a header as they are.
_AS_GIVEN = {
    "id": h.ID,
    "method": h.METHOD,
    "version": h.VERSION,
    "reply_to": h.REPLY_TO,
    "callback": h.CALLBACK,
    "content_type": h.CONTENT_TYPE,
}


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
    return list(_headers_by_name(options).items())


def _headers_by_name(options: RequestOptions) -> dict[str, bytes]:
    headers = {name: _bytes(value) for name, value in own.items()} if (own := options.get("headers")) else {}
    for option, value in options.items():
        if value is not None and option in _AS_GIVEN:
            headers[_AS_GIVEN[option]] = _bytes(value)
    if (deadline := options.get("deadline")) is not None:
        headers[h.DEADLINE] = b"%d" % (epoch_ms() + round(deadline * 1000))
    if (emit := options.get("emit")) is not None:
        if not isinstance(emit, bool):  # the text "false" must not count as true
            raise TypeError("give `emit` as True or False")
        headers[h.EMIT] = b"true" if emit else b"false"
    if options.get("stream"):
        headers[h.STREAM] = b"true"
    return headers


def request_message(topic: str, payload: Any, options: RequestOptions) -> tuple[str, Message]:
    """Returns a request's id and its record. Bytes and text are sent as they are, and anything else as JSON."""
    if not RequestOptions.__optional_keys__.issuperset(options):
        unknown = options.keys() - RequestOptions.__optional_keys__
        raise TypeError(f"unknown option {min(unknown)}; use: {', '.join(sorted(RequestOptions.__optional_keys__))}")
    key, headers = options.get("key"), _headers_by_name(options)
    request_id = headers[h.ID] = headers.get(h.ID) or new_id().encode()
    value = _bytes(payload) if isinstance(payload, (bytes, str)) else jsontext.dumps(payload)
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

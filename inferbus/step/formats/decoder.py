"""Reads request records of format 1, and checks what each asks for against the operator's settings."""

import codecs
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeGuard

from msgspec.structs import replace

from inferbus.config import Topics
from inferbus.config.values import is_name
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Failure
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.kafka.records import LOG_APPEND_TIME, UNREADABLE, Record
from inferbus.payload import jsontext, media
from inferbus.payload.framing import FOR_AVRO, VALUE_SCHEMA_ID, unframe
from inferbus.payload.jsontext import MAX_DEPTH
from inferbus.payload.media import Body
from inferbus.protocols.base import ModelProtocol, Query, RequestNotJson, Target
from inferbus.step.formats.callbacks import check_callback
from inferbus.step.formats.format import (
    PASSING,
    TOMBSTONE,
    Errand,
    Fields,
    Inference,
    ReadEvent,
    ReadHeaders,
    Reshape,
    text_of,
)
from inferbus_schemas import headers as h
from inferbus_schemas.headers import MAX_ID_BYTES

MAX_HEADERS = 1000
MAX_HEADER_BYTES = 2**20

_BOM_START = codecs.BOM_UTF8[0]
_STEERING = "inferbus-", h.CONTENT_TYPE, "kafka_reply", h.FASTSTREAM_REPLY_TO  # how the names of such headers start


class Decoder:
    def __init__(
        self,
        protocol: ModelProtocol,
        topics: Topics,
        *,
        deadline: float | None = None,
        trusts_event_times: bool = False,
        callbacks: Sequence[str] | None = None,
        has_store: bool = False,
        read_headers: ReadHeaders | None = None,
        reshapes: Sequence[Reshape] = (),
        read_event: ReadEvent | None = None,
        prepares: bool = True,
    ) -> None:
        """`callbacks` are the URLs that a record may name. With None, a record's callback is ignored.

        Without `prepares`, a query is left as it came, for whichever variant gets it.
        """
        self._protocol = protocol
        self._prepare = protocol.prepare if prepares else Query
        self._topics = topics
        self._allow = protocol.settings.allow
        self._framing = protocol.settings.framing
        self._deadline_ms = None if deadline is None else round(deadline * 1000)
        self._trusts_event_times = trusts_event_times
        self._callbacks = callbacks
        self._has_store = has_store
        self._read_headers = read_headers
        self._reshapes = reshapes
        self._read_event = read_event
        self._takes_plain = not (read_headers or reshapes or read_event or deadline) and self._framing == "none"
        self._unread = Query(protocol.target, b"", media.JSON)

    def decode(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> list[Inference]:
        """Reads records as requests.

        Each request has its query, or its answer if it needs no call, or else where its body is stored.
        """
        requests = self.new_requests(partition, records, now_ms)
        source = partition.at.topic.encode() if partition.at.topic == self._topics.source else None
        for request in requests if partition.rereads else ():
            request.replay, request.arrival_ms = h.AS_RESCORE, now_ms
        for request in self._read_plain(requests) if self._takes_plain else requests:
            record = request.record
            if self._read_event and (event := source or h.find(record.headers, h.EVENT)):
                self._take_event(request, event, now_ms, is_replayed=not source)
            elif not record.value and self._has_store and (reference := h.find(record.headers, h.PAYLOAD)):
                self._read(request, None, stored_at=h.as_text(reference))
            else:
                self._read(request, record.value)
        return requests

    def new_requests(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> list[Inference]:
        """Returns requests of which nothing has been read yet."""
        place, unread = f"{partition.at.topic}-{partition.at.partition}-%d".encode(), self._unread
        return [
            Inference(
                each, partition, place % each.offset, each.timestamp if each.timestamp > 0 else now_ms, query=unread
            )
            for each in records
        ]

    def keep_harmless_headers(self, event: Inference) -> Inference:
        """Leaves the event's record only the headers that steer nothing."""
        if event.event_headers:
            kept = [header for header in event.event_headers if not header[0].lower().startswith(_STEERING)]
            event.record = replace(event.record, headers=kept[:MAX_HEADERS])
        return event

    def decode_loaded(self, request: Inference, body: bytes) -> None:
        """Reads a request whose body has come from the payload store."""
        request.stored_at, request.stored_body = None, body
        self._read(request, body)

    def decode_event(self, request: Inference) -> None:
        """Reads an event. It is called again for one that had to wait for its schema."""
        assert self._read_event
        try:
            if not (value := request.record.value or b"") and not h.find(request.event_headers, VALUE_SCHEMA_ID):
                raise _why_empty({name: each for name, each in request.event_headers if name == UNREADABLE})
            if (body := self._read_event(request, value)) and request.answer is None:
                request.query = self._prepare(self._protocol.target, body.body, body.content_type)
        except Exception as error:
            request.answer = Failure.of_unread(error, request.record)

    def _read_plain(self, requests: list[Inference]) -> list[Inference]:
        """Reads, in one loop, the short JSON requests that have no header but an id. Returns the others."""
        prepare, target, others = self._prepare, self._protocol.target, []
        for request in requests:
            value, headers = request.record.value, request.record.headers
            try:
                if value and len(value) <= MAX_DEPTH and value[0] != _BOM_START and len(headers) < 2:
                    name, given = headers[0] if headers else (h.ID, request.id)
                    if name == h.ID and given and len(given) <= MAX_ID_BYTES:
                        request.query, request.id = prepare(target, value, media.JSON), given
                        continue
            except Exception:  # `_read` will say what is wrong
                pass
            others.append(request)
        return others

    def _take_event(self, request: Inference, source: bytes, now_ms: int, *, is_replayed: bool) -> None:
        record, request.event = request.record, source
        if record.headers:
            request.event_headers = record.headers
            self.keep_harmless_headers(request)
            if is_replayed:
                request.id = (h.find(record.headers, h.ID) or request.id)[:MAX_ID_BYTES]
                request.replay = h.AS_REPAIR if h.find(record.headers, h.REPLAY) == h.AS_REPAIR else h.AS_REPLAY
        if self._deadline_ms is not None and request.replay != h.AS_RESCORE:
            # A producer may stamp an event with the time of what it tells of, which can be years ago.
            is_arrival = is_replayed or self._trusts_event_times or record.timestamp_type == LOG_APPEND_TIME
            request.deadline_ms = (request.arrival_ms if is_arrival else now_ms) + self._deadline_ms
        if record.value is None and not h.find(record.headers, UNREADABLE):
            request.skipped_as = TOMBSTONE
        else:
            self.decode_event(request)

    def _read(self, request: Inference, value: bytes | None, stored_at: str | None = None) -> None:
        """Reads one request.

        With `stored_at`, it reads only the headers, so that the wait for the body obeys a deadline and a cancel.
        """
        target, content_type = self._protocol.target, media.JSON
        try:
            headers = request.record.headers
            if (
                len(headers) == 1
                and headers[0][0] == h.ID
                and not self._read_headers
                and _is_id(given := headers[0][1])
            ):
                request.id = given
            elif headers or self._read_headers:
                target, content_type = self._read_fields(request, dict(headers))
                if value and request.carried_bytes:
                    value = value[request.carried_bytes :]
            if self._deadline_ms is not None and request.deadline_ms is None and request.replay != h.AS_RESCORE:
                request.deadline_ms = request.arrival_ms + self._deadline_ms
            if stored_at and not request.is_relayed:
                request.needs, request.stored_at = Errand.MEASURE, stored_at
                return
            if request.skipped_as:
                if request.skipped_as == PASSING and request.has_left and not request.answer:
                    request.answer = Body(value or b"", content_type)
                return
            if not value:
                raise _why_empty(dict(request.record.headers))
            if self._framing != "none":
                value, content_type = unframe(value, content_type, self._framing)
            if (len(value) > MAX_DEPTH or value[0] == _BOM_START) and media.kind_of(content_type) == "json":
                value = _checked_json(value)
            if self._reshapes:
                query = Query(target, value, content_type)
                for reshape in self._reshapes:
                    reshape(request, query)
                target, value, content_type = query.target, query.body, query.content_type
            if request.answer is None:
                request.query = self._prepare(target, value, content_type)
        except Exception as error:
            if request.failed_at or request.is_relayed:  # it may have failed for this very header
                return
            if isinstance(error, RequestNotJson) and value and not value[0]:
                error = InvalidRequest(f"the value has Schema Registry's prefix; set `framing`, or {FOR_AVRO}")
            request.skipped_as = ""
            request.answer = Failure.of_unread(error, request.record)

    def _read_fields(self, request: Inference, fields: Fields) -> tuple[Target, str]:
        """Reads the headers, and gives what to call and the value's content type."""
        try:
            if self._read_headers:
                self._read_headers(request, fields)
        finally:
            self._read_address(request, fields)  # so that a refusal for anything else reaches its sender
        headers = request.record.headers  # `fields` has lost those whose name repeats
        if len(headers) > MAX_HEADERS or sum([len(value) for _, value in headers if value]) > MAX_HEADER_BYTES:
            raise TooLarge(f"a record may have {MAX_HEADERS:,} headers, with {MAX_HEADER_BYTES:,} bytes in all")
        if h.ARRIVAL in fields:
            request.arrival_ms = _epoch_ms(fields, h.ARRIVAL)
        if h.DEADLINE in fields:
            request.deadline_ms = _epoch_ms(fields, h.DEADLINE)
        for flag in (h.EMIT, h.STREAM):
            if flag in fields and fields[flag] not in (b"true", b"false"):
                raise InvalidRequest(f"the {flag} header must be true or false")
        is_usual = h.VERSION not in fields and h.METHOD not in fields
        return self._protocol.target if is_usual else self._read_target(fields), _read_content_type(fields)

    def _read_address(self, request: Inference, fields: Fields) -> None:
        given = fields.get(h.ID)
        if _is_id(given):
            request.id = given
        if h.REPLY_TO in fields:
            request.reply_to = self._reply_topic(text_of(fields, h.REPLY_TO))
        elif topic := fields.get(h.SPRING_REPLY_TOPIC) or fields.get(h.FASTSTREAM_REPLY_TO):
            request.reply_to = self._reply_topic(h.as_text(topic))
            if len(partition := fields.get(h.SPRING_REPLY_PARTITION) or b"") == 4:
                request.reply_partition = int.from_bytes(partition)
        if h.ID in fields and request.id is not given:
            raise InvalidRequest(f"the {h.ID} header must hold 1 to {MAX_ID_BYTES} bytes")
        if h.CALLBACK in fields and self._callbacks is not None:
            request.callback_url = check_callback(text_of(fields, h.CALLBACK), self._callbacks)

    def _reply_topic(self, topic: str) -> str | None:
        if topic == self._topics.results:
            return None
        if topic in self._topics.all or topic == self._topics.source or not _allowed(topic, self._topics.replies):
            raise InvalidRequest(f"the reply topic {_shown(topic)} is not allowed; add it to allow.reply_topics")
        return topic

    def _read_target(self, fields: Fields) -> Target:
        model, version, method = self._protocol.target
        if h.METHOD in fields and (method := text_of(fields, h.METHOD)) not in self._protocol.methods:
            raise InvalidRequest(f"unknown method {_shown(method)}; use one of: {', '.join(self._protocol.methods)}")
        if h.VERSION in fields and (asked := text_of(fields, h.VERSION)) != version:
            if not self._protocol.versioned:
                raise InvalidRequest(f"this model's protocol has no versions; leave out the {h.VERSION} header")
            if not _allowed(asked, self._allow.versions):
                raise InvalidRequest(f"the version {_shown(asked)} is not a plain name that allow.versions lists")
            version = asked
        return Target(model, version, method)


def _is_id(value: bytes | None) -> TypeGuard[bytes]:
    return 0 < len(value or b"") <= MAX_ID_BYTES


def _checked_json(value: bytes) -> bytes:
    try:
        jsontext.check_depth(value)
    except jsontext.TooDeep as error:
        raise InvalidRequest(f"the value is refused: {error}") from None
    return value.removeprefix(codecs.BOM_UTF8)


def _why_empty(fields: Fields) -> InvalidRequest:
    if UNREADABLE in fields:
        return TooLarge(text_of(fields, UNREADABLE))
    if h.PAYLOAD in fields:
        return InvalidRequest(f"the record has no value, and {h.PAYLOAD} leads to none; check payloads.store")
    return InvalidRequest("the record has no value; put the model's request body in it")


def _read_content_type(fields: Fields) -> str:
    if h.CONTENT_TYPE not in fields and "Content-Type" not in fields:
        return media.JSON
    content_type = text_of(fields, h.CONTENT_TYPE) or text_of(fields, "Content-Type")
    if len(content_type) > 256 or not content_type.isprintable() or "\\" in content_type or not content_type.isascii():
        raise InvalidRequest(f"the {h.CONTENT_TYPE} header must be a media type, such as image/png")
    return content_type or media.JSON


def _allowed(name: str, patterns: Iterable[str]) -> bool:
    return is_name(name) and any(fnmatchcase(name, pattern) for pattern in patterns)


def _epoch_ms(fields: Fields, name: str) -> int:
    value = (fields[name] or b"").strip()
    if not value.isdigit() or len(value) > 15:
        raise InvalidRequest(
            f"the {name} header must be epoch milliseconds in digits, such as 1798171200000, "
            f"not {_shown(h.as_text(value))}"
        )
    return int(value)


def _shown(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:80] + "…")

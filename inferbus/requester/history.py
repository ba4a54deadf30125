"""What a name's topics hold for one id, and what follows from that alone. No I/O."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, Protocol

import msgspec

from inferbus.config import Topics
from inferbus.kafka.records import Position, Record
from inferbus_schemas import headers as h
from inferbus_schemas.result import Status

Kind = Literal["request", "started", "result"]

CLOCK_SKEW_MS = 60_000  # the most by which two hosts' clocks are taken to differ
USUAL_SKEW_MS = 2000

_STATUSES: dict[bytes | None, Status] = {b"ok": "ok", b"dropped": "dropped"}


class Entry(NamedTuple):
    """A record that has the id."""

    position: Position
    at_ms: int
    kind: Kind
    owner: bytes | None = None
    digest: bytes | None = None
    reply_to: bytes | None = None
    is_event: bool = False


class History(Protocol):
    """Finds an id's records. The gateway keeps an index of them, and all others search the topics."""

    @property
    def has_requests(self) -> bool:
        """Says whether this user may read the request topics."""

    async def find(self, request_id: str, sent_ms: int | None) -> list[Entry]:
        """Returns at least the newest record, and all from a minute before it on. None is older than `sent_ms`."""

    async def find_again(self, request_id: str) -> list[Entry]:
        """Returns the same, with all that has been written by now, even behind an open transaction."""


class _Arrival(msgspec.Struct):
    arrival_ms: int


def kinds_of(topics: Topics) -> dict[str, Kind]:
    """Returns the topics that make up a history, each with the kind of its records."""
    kinds: dict[str, Kind] = dict.fromkeys(topics.of_queues(topics.requests), "request")
    return kinds | {topics.results: "result", topics.started: "started"}


def entry_of(record: Record, kind: Kind) -> Entry:
    position = Position(record.topic, record.partition, record.offset)
    return Entry(position, record.timestamp, kind, *marks_in(dict(record.headers)))


def marks_in(headers: Mapping[str, bytes | None]) -> tuple[bytes | None, bytes | None, bytes | None, bool]:
    """Returns an entry's last fields: its owner, digest and reply topic, and whether it is a replayed event."""
    reply_to = headers.get(h.REPLY_TO) or headers.get(h.SPRING_REPLY_TOPIC) or headers.get(h.FASTSTREAM_REPLY_TO)
    return headers.get(h.OWNER), headers.get(h.DIGEST), reply_to, h.EVENT in headers


def newest(entries: Iterable[Entry], kind: Kind) -> Entry | None:
    of_kind = [entry for entry in entries if entry.kind == kind]
    return max(of_kind, key=lambda entry: (entry.at_ms, entry.position), default=None)


def status_of(result: Record) -> Status:
    return _STATUSES.get(h.find(result.headers, h.STATUS), "error")


def answers(result: Record, request: Entry | None) -> bool:
    """Says whether the result is that request's, and not that of an earlier one with the same id."""
    if request is None or result.timestamp >= request.at_ms:
        return True
    try:  # the sender's clock may be ahead
        return msgspec.json.decode(result.value or b"", type=_Arrival).arrival_ms >= request.at_ms
    except (msgspec.DecodeError, RecursionError):
        return result.timestamp >= request.at_ms - USUAL_SKEW_MS


def has_started(entries: list[Entry]) -> bool:
    """Says whether a call has begun since the last result."""
    started, result = newest(entries, "started"), newest(entries, "result")
    return started is not None and (result is None or started.at_ms > result.at_ms)


def time_in(request_id: str) -> int | None:
    """Returns when the id was made, if it is a version 7 UUID, as the ids that inferbus makes are."""
    with suppress(ValueError):
        # An Idempotency-Key's id is 32 hex digits with no dashes, and one in 64 of those would parse as such a UUID.
        if "-" in request_id and (parsed := uuid.UUID(request_id)).version == 7:
            return parsed.int >> 80
    return None

"""Finds how far a request has got, from its id, without reading whole topics.

Kafka has an index by time but none by id. The client's ids hold their time, and a default id names
a record that has one, so for those the search starts at that time. For any other id it goes back
from the newest record, and stops at the first match or after `since`.
"""

import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Literal, NamedTuple

from inferbus.config import Config
from inferbus.kafka.connect import Admin
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.kafka.records import Record, parse_position
from inferbus.kafka.topics import exists
from inferbus.kafka.writer import partition_for
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import LoggedRequest

State = Literal["pending", "started", "ok", "error", "dropped"]

CLOCK_SKEW_MS = 60_000


class Found(NamedTuple):
    state: State
    record: Record | None = None  # the result or the announcement


async def look_up(admin: Admin, config: Config, name: str, request_id: str, since: float) -> Found:
    topics = config.topics(name)
    sent_ms = await _time_of(request_id, admin, config, topics.of_queues(topics.requests))
    oldest_ms = epoch_ms() - round(since * 1000) if sent_ms is None else sent_ms - CLOCK_SKEW_MS
    async with open_reader(admin, config.kafka, topics.results) as reader:
        if result := await _search(reader, request_id, oldest_ms, sent_ms):
            status = h.find(result.headers, h.STATUS)
            return Found("ok" if status == b"ok" else "dropped" if status == b"dropped" else "error", result)
    if topics.started in await admin.list_topics():
        async with open_reader(admin, config.kafka, topics.started) as reader:
            reader.partitions = [reader.partitions[partition_for(request_id.encode(), len(reader.partitions))]]
            if announcement := await _search(reader, request_id, oldest_ms, sent_ms):
                return Found("started", announcement)
    return Found("pending")


async def find_request(admin: Admin, config: Config, name: str, request_id: str, since: float) -> Record | None:
    """The request's own record or, if its topic no longer has that, its dead letter."""
    topics, position = config.topics(name), parse_position(request_id)
    sent_ms = await _time_of(request_id, admin, config, topics.of_queues(topics.requests))
    oldest_ms = epoch_ms() - round(since * 1000) if sent_ms is None else sent_ms - CLOCK_SKEW_MS
    for topic in [topic for topic in topics.of_queues(topics.requests) if await exists(admin, topic)]:
        async with open_reader(admin, config.kafka, topic) as reader:
            if position and position.topic == topic:
                request = await reader.record_at(position)
            else:
                request = await _search(reader, request_id, oldest_ms, sent_ms)
        if request:
            return request
    if not await exists(admin, topics.dead_letter):
        return None
    async with open_reader(admin, config.kafka, topics.dead_letter) as reader:
        letter = await _search(reader, request_id, oldest_ms, sent_ms)
    return letter if letter and not h.find(letter.headers, h.OMITTED) else None


def as_shown(request: Record) -> LoggedRequest:
    """A request or a dead letter as JSON, without its credentials."""
    from inferbus.formats.llm_engine import without_callback_secrets  # a client seldom needs the formats
    from inferbus.formats.native import as_logged, passed_on

    headers = passed_on(request.headers, CREDENTIAL_HEADERS)
    return as_logged(request.key, headers, without_callback_secrets(request.value))


async def _time_of(request_id: str, admin: Admin, config: Config, requests: Collection[str]) -> int | None:
    with suppress(ValueError):
        if (parsed := uuid.UUID(request_id)).version == 7:
            return parsed.int >> 80
    if (position := parse_position(request_id)) and position.topic in requests:
        async with open_reader(admin, config.kafka, position.topic) as reader:
            record = await reader.record_at(position)
            return record.timestamp if record and 0 < record.timestamp <= epoch_ms() else None
    return None


async def _search(reader: Reader, request_id: str, oldest_ms: int, sent_ms: int | None) -> Record | None:
    ends = await reader.end_offsets()
    if sent_ms is not None:
        starts = await reader.offsets_at(sent_ms)
        if found := await _scan(reader, starts, ends, request_id, stop_at_final=True):
            return found
        ends = starts
    oldest, step = await reader.offsets_at(oldest_ms), 1000
    while any(ends[at] > oldest[at] for at in ends):
        starts = {at: max(oldest[at], end - step) for at, end in ends.items()}
        if found := await _scan(reader, starts, ends, request_id, stop_at_final=False):
            return found
        ends, step = starts, step * 4
    return None


async def _scan(
    reader: Reader, starts: Offsets, ends: Offsets, request_id: str, *, stop_at_final: bool
) -> Record | None:
    """The newest match. An error is not final, since a replay may have followed it."""
    newest: Record | None = None
    async for records in reader.between(starts, ends):
        for record in records:
            if h.as_text(h.find(record.headers, h.ID) or b"") == request_id:
                if stop_at_final and h.find(record.headers, h.STATUS) != b"error":
                    return record
                if newest is None or record.timestamp >= newest.timestamp:
                    newest = record
    return newest

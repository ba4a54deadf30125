"""The newest change of each key of a source, read from Kafka into a temporary file when it is asked for."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from time import monotonic
from typing import NamedTuple

from inferbus.engine.ports import Logs
from inferbus.kafka.records import Position, Record, TopicPartition, parse_position
from inferbus_schemas import headers as h

KEPT_IDLE = 60.0
SLICE, PAUSE = 250, 0.001

_NOTE = "insert into newest values (?, ?, ?) on conflict do update set offset = max(offset, excluded.offset)"
_COUNT = """
    select sum(offset >= ? and offset < ?), max(key)
    from (select * from newest where partition = ? and key > ? order by key limit 10000)
"""


class Change(NamedTuple):
    """A record of the source."""

    position: Position
    key: bytes

    @classmethod
    def of(cls, request_id: bytes, key: bytes | None, source: str) -> "Change | None":
        """Returns the change that an event stands for, wherever it is now. One with no key changes nothing."""
        position = parse_position(h.as_text(request_id))
        return cls(position, key) if position and position.topic == source and key is not None else None


async def in_slices(records: list[Record]) -> AsyncIterator[list[Record]]:
    """Pauses after each full slice, so that a long reading keeps no live request waiting."""
    for start in range(0, len(records), SLICE):
        yield records[start : start + SLICE]
        if start + SLICE <= len(records):
            await asyncio.sleep(PAUSE)


class ChangeIndex:
    def __init__(self, logs: Logs, source: str, emitted: Sequence[str]) -> None:
        """`emitted` are the topics whose records have the source's keys."""
        self._logs = logs
        self._source = source
        self._emitted = emitted
        self._reading = asyncio.Lock()
        self._file: sqlite3.Connection | None = None
        self._covered: dict[TopicPartition, range] = {}
        self._used_at = 0.0
        self.follows_live = False  # whether it is given every live record, and so stays up to date by itself

    def note(self, records: Sequence[Record]) -> None:
        self._note((_own_position(record), record.key) for record in records)

    async def count_newest(self, at: TopicPartition, offsets: range) -> int:
        """Reads the partition from those offsets to its end, and returns how many of them are their key's newest."""
        async with self._reading:
            await self._cover(at, (await self._logs.extents(self._source))[at], offsets.start, _own_position)
        count, after = 0, b""
        while self._file:
            found, after = self._file.execute(_COUNT, (offsets.start, offsets.stop, at.partition, after)).fetchone()
            if after is None:
                break
            count += found
            await asyncio.sleep(PAUSE)
        return count

    def is_newest(self, record: Record) -> bool:
        """Answers from what it has read or been given."""
        return record.key is None or (self._newest(Change(_own_position(record), record.key)) or 0) <= record.offset

    async def superseded(self, changes: Sequence[Change]) -> dict[Change, int | None]:
        """Returns those that are not their key's newest, each with the offset of the newest if that is known."""
        async with self._reading:
            policy = await self._logs.cleanup_policy(self._source)
            extents = {} if policy is None else await self._logs.extents(self._source)
            starts: dict[int, int] = {}
            for (_, partition, offset), _ in changes:
                starts[partition] = min(offset, starts.get(partition, offset))
            for at, held in extents.items():
                if at.partition in starts:
                    await self._cover(at, held, starts[at.partition], _own_position)
            firsts = {at.partition: held.start for at, held in extents.items()}
            # A change that compaction has removed had a newer one, even if that was a tombstone which is gone too.
            # What retention has removed may have been the newest, and only the emitted topics can still say.
            aged_out = {
                change
                for change in changes
                if policy != "compact" and change.position.offset < firsts.get(change.position.partition, 2**63)
            }
            for topic in self._emitted if aged_out else ():
                for at, held in (await self._logs.extents(topic)).items():
                    await self._cover(at, held, 0, self._position_in_id)
            newest = {change: self._newest(change) for change in changes}
            self._used_at = monotonic()
        return {
            change: offset
            for change, offset in newest.items()
            if ((offset or 0) > change.position.offset if change in aged_out else offset != change.position.offset)
        }

    def close_if_idle(self) -> None:
        if self._file and not (self._reading.locked() or self.follows_live) and monotonic() > self._used_at + KEPT_IDLE:
            self._file.close()
            self._file, self._covered = None, {}

    async def _cover(
        self, at: TopicPartition, held: range, start: int, position_of: Callable[[Record], Position | None]
    ) -> None:
        """Reads what it has not yet read of the partition, from that offset to its end."""
        start = min(max(start, held.start), held.stop)
        covered = self._covered.get(at, range(start, start))
        for gap in filter(None, (range(start, covered.start), range(max(covered.stop, held.start), held.stop))):
            async for records in self._logs.read(at, gap):
                async for some in in_slices(records):
                    self._note((position_of(record), record.key) for record in some)
        self._covered[at] = range(min(start, covered.start), held.stop)

    def _note(self, changes: Iterable[tuple[Position | None, bytes | None]]) -> None:
        if not self._file:
            self._file = sqlite3.connect("")
            self._file.execute(
                "create table newest (partition, key, offset, primary key (partition, key)) without rowid"
            )
        rows = [(at.partition, key, at.offset) for at, key in changes if at and key is not None]
        self._file.executemany(_NOTE, rows)

    def _newest(self, change: Change) -> int | None:
        question = "select offset from newest where partition = ? and key = ?"
        row = self._file and self._file.execute(question, (change.position.partition, change.key)).fetchone()
        return row[0] if row else None

    def _position_in_id(self, emitted: Record) -> Position | None:
        position = parse_position(h.as_text(h.find(emitted.headers, h.ID) or b""))
        return position if position and position.topic == self._source else None


def _own_position(record: Record) -> Position:
    return Position(record.topic, record.partition, record.offset)

"""The records that were in a name's topics before the gateway followed them, and that its index still lacks."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from functools import partial
from time import monotonic

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.requester.history import CLOCK_SKEW_MS
from inferbus.requester.search import records_with
from inferbus.runtime.clock import epoch_ms
from inferbus_gateway.shared import SingleFlight

RECENT_MS = 600_000  # a search for ids of this age is short, so it does not wait behind a longer one


class Backfill:
    """Hands all of those records to `take` in the background, and one id's at once if a caller needs them."""

    def __init__(self, admin: Admin, kafka: KafkaSettings, take: Callable[[list[Record]], None]) -> None:
        self._admin, self._kafka, self._take = admin, kafka, take
        self.is_urgent = False  # callers need long searches, which only the whole index would spare them
        self._unread: dict[TopicPartition, range] = {}
        self._covered: set[str] = set()  # the ids whose unread records have been taken
        # Each id with the time of its oldest record, by whether that is recent.
        self._wanted: dict[bool, dict[str, int]] = {True: {}, False: {}}
        self._searches = {is_recent: SingleFlight(partial(self._search, is_recent)) for is_recent in self._wanted}

    @property
    def is_done(self) -> bool:
        return not self._unread

    @property
    def count(self) -> int:
        return sum(map(len, self._unread.values()))

    def add(self, firsts: Offsets, ends: Offsets) -> None:
        if more := {at: range(first, ends[at]) for at, first in firsts.items() if first < ends[at]}:
            self._unread |= more
            self._covered = set()

    def forget(self, topics: Collection[str]) -> None:
        self._unread = {at: offsets for at, offsets in self._unread.items() if at.topic not in topics}

    async def cover(self, request_id: str, sent_ms: int | None) -> None:
        """Returns once all of the id's records have been taken. Ids that are wanted together share a search."""
        if self._unread and request_id not in self._covered:
            now = epoch_ms()
            oldest_ms = 0 if sent_ms is None else min(sent_ms, now) - CLOCK_SKEW_MS
            is_recent = oldest_ms > now - RECENT_MS
            self._wanted[is_recent][request_id] = oldest_ms
            self.is_urgent |= not is_recent
            await self._searches[is_recent].next()

    async def read_all(self) -> None:
        """Rests as long as it works, which leaves time for callers."""
        async with self._open() as reader:
            starts, ends = self._extent(reader, await reader.first_offsets())
            async for records in reader.between(starts, ends):
                began = monotonic()
                self._take(records)
                if records and (at := TopicPartition(records[-1].topic, records[-1].partition)) in self._unread:
                    self._unread[at] = range(records[-1].offset + 1, ends[at])
                await asyncio.sleep(monotonic() - began)
        self._unread, self._covered = {}, set()

    async def _search(self, is_recent: bool) -> None:
        wanted, self._wanted[is_recent], covered = self._wanted[is_recent], {}, self._covered
        if self._unread:
            async with self._open() as reader:
                starts, ends = self._extent(reader, await reader.offsets_at(min(wanted.values())))
                self._take(await records_with(wanted.keys(), reader, starts, ends))
            covered.update(wanted)

    def _open(self) -> AbstractAsyncContextManager[Reader]:
        return open_reader(self._admin, self._kafka, *{at.topic for at in self._unread})

    def _extent(self, reader: Reader, oldest: Offsets) -> tuple[Offsets, Offsets]:
        """Returns where the unread records begin, but no earlier than those offsets, and where they end."""
        unread = {at: self._unread[at] for at in reader.partitions if at in self._unread}
        starts = {at: max(offsets.start, oldest[at]) for at, offsets in unread.items()}
        return starts, {at: offsets.stop for at, offsets in unread.items()}

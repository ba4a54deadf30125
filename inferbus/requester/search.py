"""Finds an id's records by reading topics from their newest record back, since Kafka has no index by id."""

import asyncio
from collections.abc import Collection, Mapping

from inferbus.config import KafkaSettings
from inferbus.kafka.batches import SIEVE
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topics import existing_partitions
from inferbus.requester.history import CLOCK_SKEW_MS, Entry, Kind, entry_of
from inferbus.requester.records import id_of, may_hold_any
from inferbus.runtime.clock import epoch_ms

FIRST_STEP, GROWTH = 4000, 8  # in records of each partition


class Search:
    """A `History` for one look-up."""

    def __init__(
        self, admin: Admin, probe: Probe, kafka: KafkaSettings, kinds: Mapping[str, Kind], oldest_ms: int = 0
    ) -> None:
        self._admin, self._probe, self._kafka = admin, probe, kafka
        self._kinds = dict(kinds)
        self._oldest_ms = oldest_ms
        self._entries: list[Entry] = []
        self._ends: dict[TopicPartition, int] = {}
        self.has_requests = True

    async def find(self, request_id: str, sent_ms: int | None) -> list[Entry]:
        if sent_ms is not None:
            self._oldest_ms = min(sent_ms, epoch_ms()) - CLOCK_SKEW_MS
        # Results come last, so that none is missed whose request or start has been seen.
        for kind in ("request", "started", "result"):
            topics = [topic for topic, each in self._kinds.items() if each == kind]
            try:
                await self._search(topics, request_id)
            except MAY_NOT_USE_TOPIC:
                if kind == "result":
                    raise
                if kind == "request":
                    self.has_requests = False
        return list(self._entries)

    async def find_again(self, request_id: str) -> list[Entry]:
        ends = await self._probe.high_watermarks(self._ends)
        if topics := {at.topic for at, end in ends.items() if end > self._ends[at]}:
            async with open_reader(self._admin, self._kafka, *topics) as reader:
                self._note(await records_with({request_id}, reader, self._ends, ends))
        self._ends = ends
        return list(self._entries)

    async def _search(self, topics: Collection[str], request_id: str) -> None:
        existing = {at.topic for at in await existing_partitions(self._admin, topics)}
        if not existing:
            return
        async with open_reader(self._admin, self._kafka, *existing) as reader:
            ends = await reader.end_offsets()
            unread, oldest, step = ends, await reader.offsets_at(self._oldest_ms), FIRST_STEP
            while any(unread[at] > oldest[at] for at in unread):
                starts = {at: max(oldest[at], end - step) for at, end in unread.items()}
                if self._note(await records_with({request_id}, reader, starts, unread)):
                    oldest = await reader.offsets_at(self._oldest_ms)
                unread, step = starts, step * GROWTH
        self._ends |= ends

    def _note(self, records: list[Record]) -> bool:
        """Keeps the records' entries, and says whether there are any. What is much older no longer matters."""
        for record in records:
            self._entries.append(entry := entry_of(record, self._kinds[record.topic]))
            if entry.kind != "started":
                self._oldest_ms = max(self._oldest_ms, min(entry.at_ms, epoch_ms()) - CLOCK_SKEW_MS)
        return bool(records)


async def records_with(ids: Collection[str], reader: Reader, starts: Offsets, ends: Offsets) -> list[Record]:
    """Returns the records between those offsets that have one of the ids. Other batches are not taken apart."""
    sieve, found = SIEVE.set(lambda batch: may_hold_any(batch, ids)), list[Record]()
    try:
        async for records in reader.between(starts, ends):
            found += [record for record in records if id_of(record) in ids]
            await asyncio.sleep(0)  # records that have been fetched already come with no pause for other tasks
        return found
    finally:
        SIEVE.reset(sieve)

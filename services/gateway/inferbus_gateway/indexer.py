"""Follows one name's topics into the index, and wakes whoever waits for a result."""

import asyncio
import logging
from contextlib import AsyncExitStack
from time import monotonic

from inferbus.config import Config, Topics
from inferbus.errors import InferbusError
from inferbus.kafka.backlog import count_lag
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topics import ensure_topics
from inferbus.requester.history import Entry, Kind, kinds_of, marks_in
from inferbus.requester.lookup import Lookup
from inferbus.requester.records import id_of
from inferbus.requester.waiters import Waiters
from inferbus.runtime.loop import first_of
from inferbus.runtime.waits import tries
from inferbus.telemetry.metrics import WAITING
from inferbus_gateway.index import Index, Row
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import SingleFlight

log = logging.getLogger(__name__)

PATIENCE = 3.0  # for the index to catch up
CHECK_INTERVAL = 1.0


class Indexer:
    """The name's `History`.

    New records are read as they come, while a second reader goes through those that were there at the start.
    """

    has_requests = True

    def __init__(self, name: str, config: Config, admin: Admin, probe: Probe, index: Index) -> None:
        self.name = name
        self.topics: Topics = config.topics(name)
        self.is_whole = False  # the index has all that was there at the start
        self.problem: str | None = None
        self.lags: dict[str, int] = {}  # by queue, if there is a limit
        self.waiters = Waiters()
        self.lookup = Lookup(admin, probe, config, self.topics)
        self._config, self._admin, self._probe, self._index = config, admin, probe, index
        self._kinds: dict[str, Kind] = {}  # of each topic's records
        self._reader: Reader | None = None
        self._starts: Offsets = {}  # of the new records
        self._ends: Offsets = {}
        self._requests_read = SingleFlight(lambda: self._catch_up("request"))
        self._results_read = SingleFlight(lambda: self._catch_up("result"))
        self._task: asyncio.Task[None] | None = None
        WAITING.labels(name).set_function(lambda: self.waiters.count)

    def follow(self, topics: Topics, existing: set[str]) -> None:
        """Starts to read those topics, unless it does already."""
        kinds = {topic: kind for topic, kind in kinds_of(topics).items() if kind != "started" or topic in existing}
        if topics != self.topics:
            self.topics, self.lookup = topics, Lookup(self._admin, self._probe, self._config, topics)
        deleted = kinds.keys() - existing if self.is_whole else set()
        if deleted or kinds != self._kinds:
            self.stop()
            self._index.forget(deleted | (kinds.keys() - self._kinds.keys()))
            self._kinds, self.is_whole, self._reader = kinds, False, None
            self._task = asyncio.create_task(self._keep_reading())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def known(self, request_id: str) -> list[Entry]:
        return [entry for entry in self._index.find(request_id) if entry.position.topic in self._kinds]

    async def find(self, request_id: str, sent_ms: int | None = None) -> list[Entry]:
        """Nothing means that the topics had no such request when this was called, whichever replica wrote to them."""
        entries = self.known(request_id)
        if entries and not self.problem and (self.is_whole or any(map(self._is_new, entries))):
            return entries
        await self._requests_read.next()
        return self.known(request_id)

    async def find_again(self, request_id: str) -> list[Entry]:
        await self._results_read.next()
        return self.known(request_id)

    def _is_new(self, entry: Entry) -> bool:
        """Says whether the record came after the start, so that nothing newer can be missing from the index."""
        topic, partition, offset = entry.position
        return offset >= self._starts.get(TopicPartition(topic, partition), 0)

    async def _catch_up(self, kind: Kind) -> None:
        """Waits for the index to have all records of that kind, even those behind an open transaction."""
        ends: Offsets = {}
        async for _ in tries(PATIENCE, pause=0.002):
            if (reader := self._reader) and self.is_whole:
                partitions = [at for at in reader.partitions if self._kinds[at.topic] == kind]
                ends = ends or await self._probe.high_watermarks(partitions)
                if all(position >= ends.get(at, 0) for at, position in (await reader.positions()).items()):
                    return
        behind = f"the gateway is still reading the topics of {self.name}, or a transaction is open on them"
        raise Refusal(503, self.problem or f"{behind}; try again soon")

    async def _keep_reading(self) -> None:
        while True:
            try:
                await self._read()
            except* Exception as group:  # a full disk, too
                error = first_of(group)
                cause = explain(error) if isinstance(error, KafkaError) else str(error) or "Kafka does not answer"
                problem = f"cannot read the topics of {self.name}: {cause}"
                if problem != self.problem:
                    log.warning("%s; trying again until it works", problem)
                self.problem, self._reader, self.is_whole = problem, None, False
            await asyncio.sleep(CHECK_INTERVAL)

    async def _read(self) -> None:
        admin, kafka = self._admin, self._config.kafka
        await ensure_topics(admin, kafka, self._kinds)
        async with open_reader(admin, kafka, *self._kinds) as reader, asyncio.TaskGroup() as tasks:
            firsts, ends = await reader.first_offsets(), await reader.end_offsets()
            self._note_ends(await self._probe.high_watermarks(reader.partitions))
            self._starts = ends
            tasks.create_task(self._read_old(firsts, ends))
            tasks.create_task(self._keep_count(reader))
            async for records in reader.follow(ends):
                self._reader = reader
                self._take(records)

    async def _read_old(self, firsts: Offsets, ends: Offsets) -> None:
        began = monotonic()
        async with open_reader(self._admin, self._config.kafka, *self._kinds) as reader:
            async for records in reader.between(firsts, ends):
                self._take(records)
                await asyncio.sleep(0)
        self.is_whole, self.problem = True, None
        count = sum(ends[at] - first for at, first in firsts.items())
        log.info("serving %s, whose %s records were indexed in %.1fs", self.name, f"{count:,}", monotonic() - began)

    async def _keep_count(self, reader: Reader) -> None:
        """Of what Kafka has deleted, and of what waits in each queue."""
        queues = self.topics.of_queues(self.topics.requests) if self._config.gateway.max_lag else {}
        async with AsyncExitStack() as stack:
            opened = {queue: open_reader(self._admin, self._config.kafka, topic) for topic, queue in queues.items()}
            readers = {queue: await stack.enter_async_context(each) for queue, each in opened.items()}
            while True:
                try:
                    self._note_ends(await self._probe.high_watermarks(reader.partitions))
                    self._index.note_firsts(await self._probe.first_offsets(reader.partitions))
                    self.lags = {
                        q: await count_lag(self._admin, each, self.topics.group) for q, each in readers.items()
                    }
                except KafkaError as error:
                    if not error.retriable:
                        raise
                await asyncio.sleep(CHECK_INTERVAL)

    def _note_ends(self, ends: Offsets) -> None:
        before, self._ends = self._ends, ends
        if shrunk := {at.topic for at, end in ends.items() if end < before.get(at, 0)}:
            self._index.forget(shrunk)
            raise InferbusError(f"{min(shrunk)} has been made anew")

    def _take(self, records: list[Record]) -> None:
        rows: list[Row] = []
        for record in records:
            request_id, kind = id_of(record), self._kinds[record.topic]
            if kind == "result":
                self.waiters.hear(request_id, record)
            place = self._index.number_of(record.topic, record.partition)
            rows.append((request_id, place, record.offset, record.timestamp, kind, *marks_in(dict(record.headers))))
        if rows:
            self._index.add(rows)

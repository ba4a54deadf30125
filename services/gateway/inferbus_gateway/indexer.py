"""Follows one name's topics into the index, and wakes whoever waits for a result."""

import asyncio
import logging
from contextlib import AsyncExitStack, nullcontext
from math import inf
from time import monotonic

from inferbus.config import Config, Topics
from inferbus.errors import InferbusError
from inferbus.kafka.backlog import count_lag
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topics import ensure_topics, exists
from inferbus.requester.history import Entry, Kind, kinds_of, marks_in
from inferbus.requester.lookup import Lookup
from inferbus.requester.records import id_of
from inferbus.requester.waiters import Waiters
from inferbus.runtime.loop import first_of
from inferbus.runtime.waits import WakeUp, to_next_tick, tries, until
from inferbus.telemetry.metrics import WAITING
from inferbus_gateway.backfill import Backfill
from inferbus_gateway.index import Index, Row
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import KAFKA_PATIENCE, SingleFlight

log = logging.getLogger(__name__)

PATIENCE = 3.0  # for the index to catch up
SEARCH_PATIENCE = 25.0  # for an id to be sought among records that are not indexed yet
CHECK_INTERVAL, IDLE_CHECK_INTERVAL = 1.0, 10.0


class Indexer:
    """The name's `History`.

    New records are read as they come. Those that were there before are left to its `Backfill`.
    """

    has_requests = True

    def __init__(self, name: str, config: Config, admin: Admin, probe: Probe, index: Index, turn: asyncio.Lock) -> None:
        """`turn` lets one name at a time index its older records, unless callers need them."""
        self.name = name
        self.topics: Topics = config.topics(name)
        self.problem: str | None = None
        self.lags: dict[str, int] = {}  # by queue, if there is a limit
        self.waiters = Waiters()
        self.lookup = Lookup(admin, probe, config, self.topics)
        self._config, self._admin, self._probe, self._index = config, admin, probe, index
        self._kinds: dict[str, Kind] = {}  # of each topic's records
        self._reader: Reader | None = None
        self._turn, self._backfill = turn, Backfill(admin, config.kafka, self._index_records)
        self._positions: dict[TopicPartition, int] = {}  # of the next records, from which a new reader goes on
        self._followed: set[str] = set()  # the topics whose older records have been handed to the backfill
        self._ends: Offsets = {}
        self._has_read = WakeUp()
        self._requests_read = SingleFlight(lambda: self._catch_up("request"))
        self._results_read = SingleFlight(lambda: self._catch_up("result"))
        self._task: asyncio.Task[None] | None = None
        WAITING.labels(name).set_function(lambda: self.waiters.count)

    @property
    def is_following(self) -> bool:
        """Says whether every record that is written from now on will be read as it comes."""
        return self.topics.results in self._followed

    @property
    def patience(self) -> float:
        """Returns how long a look-up may take."""
        return KAFKA_PATIENCE + (0 if self._is_whole else SEARCH_PATIENCE)

    @property
    def _is_whole(self) -> bool:
        return self._kinds.keys() <= self._followed and self._backfill.is_done

    def follow(self, config: Config, existing: set[str]) -> None:
        """Starts to read the topics that the config gives the name, unless it does already."""
        before, self._config, topics = self._config, config, config.topics(self.name)
        is_counting = bool(before.gateway.max_lag) == bool(config.gateway.max_lag)
        kinds = {topic: kind for topic, kind in kinds_of(topics).items() if kind != "started" or topic in existing}
        if topics != self.topics:
            self.topics, self.lookup = topics, Lookup(self._admin, self._probe, self._config, topics)
        deleted = (kinds.keys() - existing) if self._reader else set()
        if deleted or kinds != self._kinds or not is_counting:
            self.stop()
            unwanted = self._kinds.keys() - kinds.keys()
            self._forget(deleted | unwanted | (kinds.keys() - self._kinds.keys()))
            self._followed -= unwanted
            self._kinds, self._reader = kinds, None
            self._task = asyncio.create_task(self._keep_reading())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def known(self, request_id: str) -> list[Entry]:
        return [entry for entry in self._index.find(request_id) if entry.position.topic in self._kinds]

    async def find(self, request_id: str, sent_ms: int | None = None) -> list[Entry]:
        """Returns an id's entries.

        None means that the topics had no such request when this was called, whichever replica wrote to them.
        """
        if not self._is_whole:
            await self._search_for(request_id, sent_ms)
        if (entries := self.known(request_id)) and not self.problem:
            return entries
        await self._requests_read.next()
        return self.known(request_id)

    async def find_again(self, request_id: str) -> list[Entry]:
        await self._results_read.next()
        return self.known(request_id)

    async def _search_for(self, request_id: str, sent_ms: int | None) -> None:
        """Has the index hold the id's older records, ahead of all the others."""
        try:
            async with asyncio.timeout(SEARCH_PATIENCE):
                await until(lambda: self.problem or self._kinds.keys() <= self._followed, inf)
                if self.problem:
                    raise Refusal(503, self.problem)
                await self._backfill.cover(request_id, sent_ms)
        except TimeoutError:
            raise Refusal(503, f"the gateway is still reading the topics of {self.name}; try again soon") from None

    async def _catch_up(self, kind: Kind) -> None:
        """Waits for the index to have all records of that kind, even those behind an open transaction."""
        ends: Offsets = {}
        async for _ in tries(PATIENCE, pause=0.002):
            if reader := self._reader:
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
                self.problem, self._reader = problem, None
            await asyncio.sleep(CHECK_INTERVAL)

    async def _read(self) -> None:
        admin, kafka = self._admin, self._config.kafka
        # A name that was only found on the cluster has lost its request topic because it is being removed.
        if self._config.first_step(self.name) or await exists(admin, self.topics.requests):
            await ensure_topics(admin, kafka, self._kinds)
        async with open_reader(admin, kafka, *self._kinds) as reader, asyncio.TaskGroup() as tasks:
            self._note_ends(await self._probe.high_watermarks(reader.partitions))
            firsts, ends = await reader.first_offsets(), await reader.end_offsets()
            unseen = {at: first for at, first in firsts.items() if at.topic not in self._followed}
            self._backfill.add(unseen, ends)
            self._positions |= {at: ends[at] for at in unseen}
            self._followed |= self._kinds.keys()
            tasks.create_task(self._read_old())
            tasks.create_task(self._keep_count(reader))
            starts = {at: max(first, self._positions.get(at, 0)) for at, first in firsts.items()}
            async for records in reader.follow(starts, beat=2):
                if records:
                    self._take(records)
                    self._has_read.set()
                self._reader, self.problem = reader, None

    async def _read_old(self) -> None:
        if count := self._backfill.count:
            await until(lambda: self._backfill.is_urgent or not self._turn.locked(), inf, pause=0.1)
            async with nullcontext() if self._turn.locked() else self._turn:
                began = monotonic()
                await self._backfill.read_all()
            log.info("indexed %s older records of %s in %.1fs", f"{count:,}", self.name, monotonic() - began)

    async def _keep_count(self, reader: Reader) -> None:
        """Keeps count of what Kafka has deleted, and of what waits in each queue."""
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
                await asyncio.sleep(to_next_tick(CHECK_INTERVAL))
                if not readers:
                    await self._has_read.sleep(to_next_tick(IDLE_CHECK_INTERVAL))

    def _note_ends(self, ends: Offsets) -> None:
        before, self._ends = self._ends, ends
        if shrunk := {at.topic for at, end in ends.items() if end < before.get(at, 0)}:
            self._forget(shrunk)
            raise InferbusError(f"{min(shrunk)} has been made anew")

    def _forget(self, topics: set[str]) -> None:
        """Forgets topics that are no longer wanted, or that have been made anew and are read from their start."""
        self._index.forget(topics)
        self._backfill.forget(topics)
        self._positions = {at: offset for at, offset in self._positions.items() if at.topic not in topics}

    def _take(self, records: list[Record]) -> None:
        self._index_records(records)
        for record in records:
            if self._kinds[record.topic] == "result":
                self.waiters.hear(id_of(record), record)
        lasts = {(record.topic, record.partition): record.offset for record in records}
        self._positions |= {TopicPartition(*at): offset + 1 for at, offset in lasts.items()}

    def _index_records(self, records: list[Record]) -> None:
        rows: list[Row] = []
        for record in records:
            if kind := self._kinds.get(record.topic):  # a search may end after its topic has been given up
                place, marks = self._index.number_of(record.topic, record.partition), marks_in(dict(record.headers))
                rows.append((id_of(record), place, record.offset, record.timestamp, kind, *marks))
        if rows:
            self._index.add(rows)

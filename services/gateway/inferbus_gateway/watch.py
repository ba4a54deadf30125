"""Follows one name's topics into the index, and wakes whoever waits for a result."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from time import monotonic

from inferbus.client.backlog import count_lag
from inferbus.config import Config, Topics
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.kafka.records import Record, position_of
from inferbus.kafka.topics import ensure_topics
from inferbus.runtime.loop import first_of
from inferbus.runtime.waits import tries
from inferbus.telemetry.metrics import WAITING
from inferbus_gateway.index import OUTCOMES, Entry, Index, Row
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import Shared
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)

PATIENCE = 3.0  # for the index to catch up
CHECK_INTERVAL = 1.0
_STATUSES: dict[bytes | None, str] = {each.encode(): each for each in OUTCOMES}


class Watch:
    """New records are read as they come, while a second reader goes through those that were there at the start."""

    def __init__(self, name: str, config: Config, admin: Admin, probe: Probe, index: Index) -> None:
        self.name = name
        self.topics: Topics = config.topics(name)
        self.is_whole = False  # the index has all that was there at the start
        self.problem: str | None = None
        self.lags: dict[str, int] = {}  # by queue, if there is a limit
        self._config, self._admin, self._probe, self._index = config, admin, probe, index
        self._kinds: dict[str, str] = {}  # of each topic's records. A result's is in its headers.
        self._reader: Reader | None = None
        self._waiters: dict[bytes, list[asyncio.Future[Record | None]]] = {}
        self._ends: Offsets = {}
        self._catching_up = Shared(self._catch_up)
        self._task: asyncio.Task[None] | None = None
        WAITING.labels(name).set_function(lambda: sum(map(len, self._waiters.values())))

    def follow(self, topics: Topics, existing: set[str]) -> None:
        """Starts to read those topics, unless it does already."""
        kinds = dict.fromkeys(topics.of_queues(topics.requests), "request") | {topics.results: ""}
        kinds |= {topics.started: "started"} if topics.started in existing else {}
        self.topics = topics
        deleted = kinds.keys() - existing if self.is_whole else set()
        if deleted or kinds != self._kinds:
            self.stop()
            self._index.forget(deleted | (kinds.keys() - self._kinds.keys()))
            self._kinds, self.is_whole, self._reader = kinds, False, None
            self._task = asyncio.create_task(self._keep_reading())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def known(self, request_id: bytes) -> list[Entry]:
        return [entry for entry in self._index.find(request_id) if entry.position.topic in self._kinds]

    async def find(self, request_id: bytes) -> list[Entry]:
        """Nothing means that the topics had no such record when this was called, whichever replica wrote to them."""
        entries = self.known(request_id)
        if entries and (not self.problem or any(entry.kind in OUTCOMES for entry in entries)):
            return entries
        await self._catching_up.next()
        return self.known(request_id)

    @contextmanager
    def expecting(self, request_id: bytes) -> Iterator[asyncio.Future[Record | None]]:
        future: asyncio.Future[Record | None] = asyncio.get_running_loop().create_future()
        (futures := self._waiters.setdefault(request_id, [])).append(future)
        try:
            yield future
        finally:
            futures.remove(future)
            if not futures:
                del self._waiters[request_id]

    def wake_all(self) -> None:
        for request_id in self._waiters:
            self._wake(request_id, None)

    def _wake(self, request_id: bytes, result: Record | None) -> None:
        for future in self._waiters.get(request_id, ()):
            if not future.done():
                future.set_result(result)

    async def _catch_up(self) -> None:
        """With the requests, those behind a producer's open transaction too."""
        ends: Offsets = {}
        async for _ in tries(PATIENCE, pause=0.002):
            if (reader := self._reader) and self.is_whole:
                requests = [at for at in reader.partitions if self._kinds[at.topic] == "request"]
                ends = ends or await self._probe.high_watermarks(requests)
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
            headers = dict(record.headers)
            request_id = headers.get(h.ID) or position_of(record).encode()
            if not (kind := self._kinds[record.topic]):
                kind = outcome_in(record.headers)
                self._wake(request_id, record)
            place = self._index.number_of(record.topic, record.partition)
            rows.append(
                (
                    request_id[: h.MAX_ID_BYTES],
                    place,
                    record.offset,
                    record.timestamp,
                    kind,
                    headers.get(h.OWNER),
                    headers.get(h.DIGEST),
                )
            )
        if rows:
            self._index.add(rows)


def outcome_in(headers: h.Headers) -> str:
    return _STATUSES.get(h.find(headers, h.STATUS), "error")

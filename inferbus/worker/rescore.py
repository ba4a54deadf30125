"""A replica's part of `inferbus rescore`: it reads the source partitions that it owns again, one after another."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from math import inf
from time import monotonic

from msgspec.structs import replace

from inferbus.backends.table.source import SourceTable
from inferbus.config import Topics
from inferbus.config.step import EngineSettings
from inferbus.control.state import ControlState, message_for
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.queues import Queue
from inferbus.engine.delivery.rereading import Headroom, Rereading
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Observer, Writer
from inferbus.errors import InferbusError
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.records import Record
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.telemetry import metrics
from inferbus_schemas.control import Rescore, Rescored

log = logging.getLogger(__name__)

INTERVAL, END_INTERVAL, RETRY_INTERVAL = 0.5, 0.02, 5.0
RATE_WINDOW = 10.0
LAST_REPORT_TIMEOUT = 2.0


class Rescorer(Observer):
    def __init__(
        self, name: str, topics: Topics, settings: EngineSettings, table: SourceTable, headroom: Headroom | None
    ) -> None:
        self._name = name
        self._topics = topics
        self._settings = settings
        self._table = table
        self._headroom = headroom
        self._state = ControlState()
        self._has_news = WakeUp()
        self._own: dict[PartitionOffsets, Rescored] = {}  # by live partition; it may be ahead of the control topic
        self._reading: Rereading | None = None
        self._left_at_start = 0
        self._samples: deque[tuple[float, int]] = deque()  # times, with the records served by then
        self._served_before = 0  # in earlier readings

    def connect(self, source: Source) -> None:
        self._source = source

    def obey(self, state: ControlState) -> None:
        self._state = state
        self._has_news.set()

    def received(self, records: Sequence[Record]) -> None:
        if self._table.index.follows_live and records and records[0].topic == self._table.topic:
            self._table.index.note(records)

    async def run(self, writer: Writer) -> None:
        while True:
            if not (order := self._state.running_rescore):
                metrics.RESCORE_LEFT.labels(self._name).set(0)
                await self._has_news.sleep()
            elif live := self._next_partition(order):
                await self._rescore_while_wanted(order, live, writer)
            else:
                await self.report(writer)
                await asyncio.sleep(INTERVAL)

    async def report(self, writer: Writer) -> None:
        """Writes the progress that the control topic lacks. That is also where another replica would go on from."""
        self._own = {live: own for live, own in self._own.items() if not live.revoked}
        if self._reading and self._reading.live in self._own:
            self._own[self._reading.live] = self._measure(self._reading)
        if not (order := self._state.running_rescore):
            return
        heard, own = self._state.rescored(order), [each for each in self._own.values() if each.token == order.token]
        metrics.RESCORE_LEFT.labels(self._name).set(sum(each.left for each in own))
        if news := [message_for(self._topics.control, each) for each in own if each != heard.get(each.partition)]:
            await writer.write(news)  # what is not written is found again next time

    async def report_last(self, writer: Writer) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.report(writer), LAST_REPORT_TIMEOUT)

    def _next_partition(self, order: Rescore) -> PartitionOffsets | None:
        """Returns a partition that is ours and has more to rescore."""
        for live in self._source.partitions:
            is_ordered = live.at.topic == self._table.topic and live.at.partition < len(order.ends)
            if is_ordered and not live.revoked and self._progress(order, live).offset < order.ends[live.at.partition]:
                return live
        return None

    def _progress(self, order: Rescore, live: PartitionOffsets) -> Rescored:
        if (own := self._own.get(live)) and own.token == order.token:
            return own
        return self._state.rescored(order).get(live.at.partition) or order.unbegun(live.at.partition)

    async def _rescore_while_wanted(self, order: Rescore, live: PartitionOffsets, writer: Writer) -> None:
        self._own[live] = self._progress(order, live)
        work = asyncio.create_task(self._rescore(order, live))
        try:
            while not (work.done() or live.revoked) and self._state.running_rescore == order:
                if self._reading and self._reading.partition.revoked:
                    break
                self._own[live] = replace(self._own[live], rate=self._rate(), at_ms=epoch_ms())
                await self.report(writer)
                await asyncio.wait([work], timeout=INTERVAL)
            await self.report(writer)
        finally:
            if self._reading:
                self._served_before += self._reading.served
                self._reading.partition.revoked, self._reading = True, None
            self._table.index.follows_live = False
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled() and (problem := work.result()) and live in self._own:
            if problem != self._own[live].problem:
                log.warning("cannot rescore yet: %s", problem)
            self._own[live] = replace(self._own[live], problem=problem, at_ms=epoch_ms())
            await self.report(writer)
            await asyncio.sleep(RETRY_INTERVAL)

    async def _rescore(self, order: Rescore, live: PartitionOffsets) -> str | None:
        """Returns once the partition is done, or else says what stands in the way."""
        try:
            partition, end = await self._open(order, live), order.ends[live.at.partition]
            held = (await self._table.logs.extents(self._table.topic))[live.at]
            offsets = range(max(partition.next_offset or 0, held.start), min(end, held.stop))
            self._left_at_start, is_wanted = await self._survey(live, offsets)
            one_by_one = self._settings.ordering == "partition"
            reading = Rereading(partition, is_wanted, self._headroom, one_by_one=one_by_one)
            log.info("rescoring %s records of %s-%d", f"{self._left_at_start:,}", *live.at)
            self._reading = reading
            self._source.reread(reading)
            async with aclosing(self._table.logs.read(live.at, offsets)) as batches:
                async for records in batches:
                    reading.unread += records
                    while reading.unread:
                        await reading.has_run_out.sleep()
            partition.pass_gap(end)
            while (partition.committed or (0,))[0] < end:
                await asyncio.sleep(END_INTERVAL)
        except (KafkaError, InferbusError, TimeoutError) as error:
            return explain(error) if isinstance(error, KafkaError) else str(error) or "Kafka does not answer"
        return None

    async def _open(self, order: Rescore, live: PartitionOffsets) -> PartitionOffsets:
        progress, queue = self._own[live], self._queue(order, live)
        partition = PartitionOffsets(live.at, (progress.offset, progress.metadata), queue, live)
        if self._settings.delivery != "exactly-once":
            return partition
        # This also shows whether we have the rights, whose lack would end the engine.
        partition.group = group = self._topics.rescore_group(order.token)
        transactor = self._table.logs.transactor(group, live.at)
        try:
            await transactor.open()
            found = await self._source.read_commit(partition)
        finally:
            await transactor.close()
        return PartitionOffsets(live.at, found or partition.committed, queue, live, group)

    def _queue(self, order: Rescore, live: PartitionOffsets) -> Queue:
        if not order.queue:
            return live.queue.below(self._source.queues)
        for queue in self._source.queues:
            if queue.name == order.queue:
                return queue
        raise InferbusError(f"a replica has no queue {order.queue}; add it, or cancel the rescore")

    async def _survey(self, live: PartitionOffsets, offsets: range) -> tuple[int, Callable[[Record], bool]]:
        """Returns how many records there are to serve, and a test for them."""
        await self._table.look(must_emit=True)
        if not self._table.kind.is_table:
            return len(offsets), lambda _: True
        index = self._table.index
        index.follows_live = True
        return await index.count_newest(live.at, offsets), index.is_newest

    def _measure(self, reading: Rereading) -> Rescored:
        before = self._own[reading.live]
        offset, metadata = reading.partition.committed or (before.offset, before.metadata)
        total = self._left_at_start if before.total is None else before.total
        left = max(0, self._left_at_start - reading.served)
        return replace(before, offset=offset, metadata=metadata, total=total, left=left, problem=None)

    def _rate(self) -> float:
        now, served = monotonic(), self._served_before + (self._reading.served if self._reading else 0)
        self._samples.append((now, served))
        while self._samples[0][0] < now - RATE_WINDOW:
            self._samples.popleft()
        since, served_then = self._samples[0]
        return round((served - served_then) / (now - since or inf), 2)

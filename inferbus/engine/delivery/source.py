"""The consumer: which partitions are ours, their records, and their committed offsets.

Kafka takes every partition away at a rebalance and hands most of them straight back. A partition
that comes back keeps its ledger, and so its running calls. The ledger of any other is fenced.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from inferbus.engine.decide.offsets import Checkpoint, PartitionOffsets
from inferbus.kafka.connect import REQUEST_TIMEOUT
from inferbus.kafka.errors import FORBIDDEN
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.records import Record

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2


class Source(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        admin: AIOKafkaAdminClient,
        topic: str,
        group: str,
        *,
        before_rebalance: Callable[[], Awaitable[None]],
        after_rebalance: Callable[[], None],
        wake: Callable[[], None],
    ) -> None:
        self._consumer = consumer
        self._admin = admin
        self.topic = topic
        self.group = group
        self._place = cache(partial(TopicPartition, topic))  # each poll names every partition
        self._before_rebalance = before_rebalance
        self._after_rebalance = after_rebalance
        self._wake = wake
        self.ledgers: dict[int, PartitionOffsets] = {}
        self.assigned = False  # whether `ledgers` matches the group's assignment
        self._assigned: list[TopicPartition] | None = None
        consumer.subscribe([topic], listener=self)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._assigned = None
        try:
            await self._before_rebalance()
        finally:
            self.assigned = False

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # aiokafka swallows a listener's errors, so `poll` does the work.
        self._consumer.pause(*assigned)
        self._assigned = sorted(assigned)
        self._wake()

    async def poll(
        self, ledgers: Collection[PartitionOffsets], max_records: int
    ) -> list[tuple[PartitionOffsets, Sequence[Record]]]:
        """Call this even with no room, to stay in the group. Records that are left stay buffered."""
        if any(ledger.revoked for ledger in self.ledgers.values()):  # a transaction found another owner's commit
            self.assigned = False
        # Pausing would throw away what is prefetched, so a partition that does not exist is asked for.
        numbers = [ledger.partition for ledger in ledgers] if self.assigned else []
        fetched = await self._consumer.getmany(
            *map(self._place, numbers or [-1]),
            timeout_ms=POLL_SECONDS * 1000 if numbers else 0,
            max_records=max_records or 1,
        )
        if self._assigned is not None and not self.assigned:
            await self._settle(self._assigned)
            return []
        return [(self._ledger_for(at.partition, records[0].offset), records) for at, records in fetched.items()]

    async def commit(self, checkpoints: Mapping[PartitionOffsets, Checkpoint | None]) -> None:
        """A commit that fails is not an error: the next one covers it, or a new owner repeats some work."""
        changes = {ledger: at for ledger, at in checkpoints.items() if at and at != ledger.committed}
        if not (changes and self.assigned):
            return
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                await self._consumer.commit({self.place_of(ledger): at for ledger, at in changes.items()})
        except TimeoutError:
            log.warning("Kafka does not answer, so offsets are not being committed")
        except (CommitFailedError, IllegalStateError):
            pass
        else:
            for ledger, checkpoint in changes.items():
                ledger.committed = checkpoint

    def place_of(self, ledger: PartitionOffsets) -> TopicPartition:
        return self._place(ledger.partition)

    async def lag(self) -> int | None:
        ledgers = list(self.ledgers.values())
        partitions = [self.place_of(ledger) for ledger in ledgers]
        try:
            async with asyncio.timeout(2):
                firsts = await self._consumer.beginning_offsets(partitions)
                ends = await self._consumer.end_offsets(partitions)
        except (KafkaError, TimeoutError):
            return None
        return sum(
            ledger.pending + max(0, ends[at] - max(ledger.next_offset or 0, firsts[at]))
            for ledger, at in zip(ledgers, partitions, strict=True)
        )

    async def pass_trailing_gaps(self) -> None:
        """Without this, a transaction's closing marker would read as a lag of one for ever."""
        with suppress(IllegalStateError, TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):  # a position is unknown while it is being reset
                for ledger in list(self.ledgers.values()):
                    if self.assigned and ledger.next_offset is not None and not ledger.pending:
                        position = await self._consumer.position(self.place_of(ledger))
                        if self.assigned:
                            ledger.pass_gap(position)

    async def read_commit(self, ledger: PartitionOffsets) -> Checkpoint | None:
        at = self.place_of(ledger)
        return (await committed_offsets(self._admin, self.group, [at])).get(at)

    async def _settle(self, assigned: list[TopicPartition]) -> None:
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                commits = await committed_offsets(self._admin, self.group, assigned)
        except (KafkaError, TimeoutError) as error:
            if isinstance(error, FORBIDDEN):
                raise
            log.warning("cannot read the committed offsets yet: %r", error)
            return
        if self._assigned is not assigned:  # another rebalance began meanwhile
            return
        before, self.ledgers = self.ledgers, {}
        for at in assigned:
            offset, metadata = commits.get(at, (-1, ""))
            ledger = before.get(at.partition)
            checkpoint = ledger and ledger.checkpoint()
            if not ledger or ledger.revoked or not checkpoint or offset > checkpoint[0]:  # another owner got further
                ledger = PartitionOffsets(at.partition, offset if offset >= 0 else None, metadata)
            self.ledgers[at.partition] = ledger
            self._consumer.seek(at, ledger.next_offset or 0)  # an offset that is gone leads to the earliest
        self._consumer.resume(*assigned)
        self.assigned = True
        log.info("serving %s, partitions %s", self.topic, sorted(self.ledgers) or "none: other replicas have them all")
        self._fence([ledger for ledger in before.values() if self.ledgers.get(ledger.partition) is not ledger])

    def _ledger_for(self, partition: int, first_offset: int) -> PartitionOffsets:
        ledger = self.ledgers[partition]
        if first_offset < (ledger.next_offset or 0):
            log.warning("partition %d was truncated or made anew; reading it from offset %d", partition, first_offset)
            self.ledgers[partition] = PartitionOffsets(partition)
            self.ledgers[partition].committed = ledger.committed  # or a transaction would take it for another owner's
            self._fence([ledger])
        return self.ledgers[partition]

    def _fence(self, ledgers: list[PartitionOffsets]) -> None:
        for ledger in ledgers:
            ledger.revoked = True
        self._after_rebalance()

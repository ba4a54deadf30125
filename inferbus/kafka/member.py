"""One member of a consumer group: its assignment, its records and its commits."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TypeVar

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, Consumer
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Checkpoint, Record
from inferbus.kafka.topics import retention_of

log = logging.getLogger(__name__)

T = TypeVar("T")

LOOKUP_TIMEOUT = 2.0
LEAST_FETCH_BYTES, RECORDS_A_FETCH = 2**20, 12

# Pausing would throw away what is prefetched, so a partition that does not exist is asked for.
_NONE = (TopicPartition("", -1),)


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Consumer, admin: Admin, kafka: KafkaSettings, group: str, memory: int = 0) -> None:
        """Large records are fetched several at a time, within half of `memory` for all partitions."""
        self._memory = memory
        self._most_bytes = LEAST_FETCH_BYTES
        self._kafka = kafka
        self._consumer = consumer
        self._admin = admin
        self._group = group

    def join(
        self,
        topics: Sequence[str],
        on_revoked: Callable[[], Awaitable[None]],
        on_assigned: Callable[[list[TopicPartition]], None],
    ) -> None:
        self._on_revoked, self._on_assigned = on_revoked, on_assigned
        self._consumer.subscribe(list(topics), listener=self)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self._on_revoked()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._most_bytes = max(LEAST_FETCH_BYTES, self._memory // 2 // max(1, len(assigned)))
        self._consumer.fetch_at_most(LEAST_FETCH_BYTES)
        self._consumer.pause(*assigned)
        self._on_assigned(sorted(assigned))

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        for at, offset in offsets.items():
            self._consumer.seek(at, offset)
        self._consumer.resume(*offsets)

    async def fetch(
        self, partitions: Sequence[TopicPartition], max_records: int, seconds: float
    ) -> Mapping[TopicPartition, list[Record]]:
        fetched: Mapping[TopicPartition, list[Record]] = await self._consumer.getmany(
            *partitions or _NONE, timeout_ms=seconds * 1000, max_records=max_records or 1
        )
        for records in fetched.values():
            # A fetch ends with part of a record, which the next one reads again.
            wanted = RECORDS_A_FETCH * records[-1].serialized_value_size
            self._consumer.fetch_at_most(min(max(wanted, LEAST_FETCH_BYTES), self._most_bytes))
        return fetched

    async def position(self, at: TopicPartition) -> int | None:
        try:
            async with asyncio.timeout(0.2):  # it is unknown while it is being reset
                return int(await self._consumer.position(at))
        except (IllegalStateError, TimeoutError):
            return None

    async def commit(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> bool:
        try:
            async with asyncio.timeout(self._kafka.request_timeout):
                await self._consumer.commit(dict(checkpoints))
        except TimeoutError:
            log.warning("Kafka does not answer, so offsets are not being committed")
            return False
        except (CommitFailedError, IllegalStateError):
            return False
        return True

    async def committed(
        self, partitions: list[TopicPartition], *, stable: bool = False, group: str | None = None
    ) -> Mapping[TopicPartition, Checkpoint]:
        async with asyncio.timeout(self._kafka.request_timeout):
            return await committed_offsets(self._admin, group or self._group, partitions, stable=stable)

    async def look_at_starts(self, partitions: list[TopicPartition]) -> None:
        await _if_kafka_says(self._consumer.beginning_offsets(partitions))

    def log_starts(self) -> Mapping[TopicPartition, int]:
        return self._consumer.take_log_starts()

    async def extents(self, partitions: list[TopicPartition]) -> Mapping[TopicPartition, range] | None:
        async def look() -> Mapping[TopicPartition, range]:
            firsts = await self._consumer.beginning_offsets(partitions)
            ends = await self._consumer.end_offsets(partitions)
            return {at: range(firsts[at], ends[at]) for at in partitions}

        return await _if_kafka_says(look())

    async def timestamps(self, extents: Mapping[TopicPartition, range]) -> Mapping[TopicPartition, int] | None:
        async def look() -> Mapping[TopicPartition, int]:
            async with open_reader(self._admin, self._kafka, next(iter(extents)).topic) as reader:
                return await reader.timestamps(extents)

        return await _if_kafka_says(look())

    async def offsets_at(self, partitions: list[TopicPartition], epoch_ms: int) -> Mapping[TopicPartition, int] | None:
        return await _if_kafka_says(Reader(self._consumer, partitions).offsets_at(epoch_ms))

    async def retention(self, topic: str) -> float | None:
        return await _if_kafka_says(retention_of(self._admin, topic))


async def _if_kafka_says(question: Awaitable[T]) -> T | None:
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT):
            return await question
    except (KafkaError, InferbusError, TimeoutError):
        return None

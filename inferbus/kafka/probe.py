"""Asks brokers for one record, or for where partitions end, with no consumer and so with no fetch to wait behind."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from inferbus.kafka.private import Batches, GuestClient
from inferbus.kafka.records import Position, Record, TopicPartition
from inferbus.runtime.waits import retry

T = TypeVar("T")

PATIENCE = 3.0
_FIRST, _END = -2, -1
_UNCOMMITTED, _COMMITTED = 0, 1


class Probe:
    def __init__(self, client: GuestClient) -> None:
        self._client = client

    async def high_watermarks(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """Returns where the partitions end, with their open transactions."""
        return await self._retrying(lambda: self._offsets(partitions, _END))

    async def first_offsets(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._retrying(lambda: self._offsets(partitions, _FIRST))

    async def record_at(self, position: Position) -> Record | None:
        """Returns the record at an offset, or None if the topic no longer has it."""
        return await self._retrying(lambda: self._fetch(position))

    async def _fetch(self, position: Position) -> Record | None:
        topic, partition, offset = position
        # A broker always sends the first batch whole, however few bytes are asked for.
        request = FetchRequest(0, 0, 1, _COMMITTED, [(topic, [(partition, offset, 1)])])
        answer = await self._client.send(await self._leader(TopicPartition(topic, partition)), request)
        ((_, ((_, code, *_, data),)),) = answer.topics
        if code == errors.OffsetOutOfRangeError.errno:
            return None
        _raise_for(code)
        batches = Batches(data)
        for raw in batches.next_batch() if batches.has_next() else ():
            if raw.offset == offset:
                key, value = raw.key, raw.value
                sizes = len(key or b""), len(value or b"")
                return Record(*position, raw.timestamp, raw.timestamp_type, key, value, None, *sizes, raw.headers)
        return None

    async def _offsets(self, partitions: Iterable[TopicPartition], which: int) -> dict[TopicPartition, int]:
        questions: defaultdict[int, dict[str, list[tuple[int, int]]]] = defaultdict(dict)
        for at in partitions:
            questions[await self._leader(at)].setdefault(at.topic, []).append((at.partition, which))
        asked = (
            self._client.send(node, OffsetRequest(-1, _UNCOMMITTED, [*each.items()]))
            for node, each in questions.items()
        )
        offsets = {}
        for topic, answers in (each for answer in await asyncio.gather(*asked) for each in answer.topics):
            for partition, code, _, offset, *_ in answers:
                _raise_for(code)
                offsets[TopicPartition(topic, partition)] = offset
        return offsets

    async def _leader(self, at: TopicPartition) -> int:
        await self._client.add_topic(at.topic)
        if (leader := self._client.cluster.leader_for_partition(at)) in (None, -1):
            raise errors.LeaderNotAvailableError(at.topic)
        return int(leader)

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        def is_passing(error: Any) -> bool:
            self._client.force_metadata_update()
            return bool(getattr(error, "retriable", False))

        return await retry(attempt, PATIENCE, is_passing)


def _raise_for(code: int) -> None:
    if code:
        raise errors.for_code(code)

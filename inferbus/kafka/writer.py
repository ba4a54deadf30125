"""Writes many messages at once, in order within a partition, and says which were not written."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, groupby
from operator import attrgetter
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import (
    IllegalOperation,
    KafkaConnectionError,
    KafkaError,
    LeaderNotAvailableError,
    MessageSizeTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)
from aiokafka.partitioner import murmur2

from inferbus.kafka.connect import MAX_RECORD_BYTES, REQUEST_TIMEOUT
from inferbus.kafka.errors import INVALID, TOO_LARGE, NotTried
from inferbus.kafka.private import Producer, fill
from inferbus.kafka.records import Message
from inferbus.kafka.topics import OwnTopics
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import tries

Unwritten = list[tuple[Message, Exception]]

MAX_TOPICS = 500
_TOPIC = attrgetter("topic")
LARGER = "raise its max.message.bytes, or set payloads.store"


def partition_for(key: bytes, partitions: int) -> int:
    """The partition that Java's producer would choose."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


def explain_unwritten(message: Message, error: Exception) -> str:
    if isinstance(error, TOO_LARGE):
        size = len(message.value or b"")
        return f"{size:,} bytes are too many for the topic {message.topic}; {LARGER}"
    if isinstance(error, TopicAuthorizationFailedError):
        return f"Kafka does not let this user write to the topic {message.topic}; grant it Write on that"
    return f"cannot write to the topic {message.topic}: {str(error) or type(error).__name__}"


class Writer:
    def __init__(self, producer: Producer, *, in_order: bool = False, own: OwnTopics | None = None) -> None:
        """With `in_order`, nothing overtakes a refused message, so that its replacement can take its place.

        A topic among `own` is created again if it is missing.
        """
        self._own = own
        self.in_order = in_order
        self._producer = producer
        self._turns: defaultdict[str, count[int]] = defaultdict(count)

    async def write(self, messages: Sequence[Message]) -> Unwritten:
        """Returns when the broker has acknowledged every message but those in the answer."""
        by_topic: defaultdict[str, list[Message]] = defaultdict(list)
        for topic, run in groupby(messages, _TOPIC):
            by_topic[topic] += run
        if len(self._turns) > MAX_TOPICS:  # clients' reply topics come and go
            self._turns.clear()
            self._producer.client.set_topics(list(by_topic))
        if len(by_topic) == 1:
            return await self._write_topic(*by_topic.popitem())
        failures = await asyncio.gather(*(self._write_topic(*item) for item in by_topic.items()))
        return [failure for some in failures for failure in some]

    async def _write_topic(self, topic: str, messages: list[Message]) -> Unwritten:
        try:
            partitions = await self._count_partitions(topic)
        except KafkaError as error:
            return [(message, error) for message in messages]
        spare = next(self._turns[topic]) % partitions
        by_partition: defaultdict[int, list[Message]] = defaultdict(list)
        for message in messages:
            if message.partition is not None:
                by_partition[message.partition % partitions].append(message)
            elif message.key is None:
                by_partition[spare].append(message)
            else:
                by_partition[partition_for(message.key, partitions)].append(message)
        if len(by_partition) == 1:
            return await self._write_partition(topic, *by_partition.popitem())
        failures = await asyncio.gather(*(self._write_partition(topic, *item) for item in by_partition.items()))
        return [failure for some in failures for failure in some]

    async def _count_partitions(self, topic: str) -> int:
        client = self._producer.client
        if partitions := client.cluster.partitions_for_topic(topic):
            return len(partitions)
        client.add_topic(topic)
        # A topic that the broker is creating gets a moment to appear, but only the first time.
        async for is_last in tries(0.05 if topic in self._turns else 0.3, pause=0.05):
            if is_last and self._own:
                await self._own.restore(topic)
            if not await client.force_metadata_update():
                raise KafkaConnectionError("no broker answers")
            if partitions := client.cluster.partitions_for_topic(topic):
                return len(partitions)
        self._turns.setdefault(topic, count())
        if topic in client.cluster.unauthorized_topics:
            raise TopicAuthorizationFailedError(topic)
        if self._own and self._own.expects(topic):
            raise LeaderNotAvailableError("it is being created again")
        raise UnknownTopicOrPartitionError(topic)

    async def _write_partition(self, topic: str, partition: int, messages: list[Message]) -> Unwritten:
        """The topic's size limit is found by trying, so it needs no right to read configs and may change."""
        unwritten: Unwritten = []
        start, most = 0, len(messages)
        while start < len(messages):
            batch = self._producer.create_batch()
            size = fill(batch, messages[start : start + most], epoch_ms())
            try:
                await self._send(batch, TopicPartition(topic, partition))
            except TOO_LARGE + INVALID as error:
                if size > 1:
                    most = size // 2
                    continue
                unwritten.append((messages[start], error))
                if self.in_order:
                    return unwritten + [(message, NotTried()) for message in messages[start + 1 :]]
            except (KafkaError, IllegalOperation, TimeoutError) as error:
                cause = self._cause_for(topic, error)
                return unwritten + [(message, cause) for message in messages[start:]]
            else:
                most += most // 4 + 1
            start += size
        return unwritten

    async def _send(self, batch: Any, at: TopicPartition) -> None:
        if batch.size() > MAX_RECORD_BYTES:  # the broker would hang up without saying why
            raise MessageSizeTooLargeError
        if self._producer.fails_fast and self._producer.client.cluster.leader_for_partition(at) in (None, -1):
            self._producer.client.force_metadata_update()
            raise LeaderNotAvailableError(f"partition {at.partition} has no leader")
        try:
            async with asyncio.timeout(2 * REQUEST_TIMEOUT):
                await (await self._producer.send_batch(batch, at.topic, partition=at.partition))
        except TOO_LARGE + INVALID:
            self._producer.take_back(batch, at)
            raise

    def _cause_for(self, topic: str, error: Exception) -> Exception:
        """Why a write to the topic failed. A refused topic fails a whole transaction, but it alone is to blame."""
        cause = error.__cause__
        if isinstance(cause, TopicAuthorizationFailedError | UnknownTopicOrPartitionError) and topic in cause.args[0]:
            error = cause
        if isinstance(error, UnknownTopicOrPartitionError):
            # It may be deleted, or so new that its leader has not heard of it. The next write's metadata will tell.
            self._producer.client.force_metadata_update()
            error = LeaderNotAvailableError("the broker does not know it")
        return error

"""Writes many messages at once, in order within a partition, and says which were not written."""

import asyncio
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, is_
from time import monotonic
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import (
    IllegalOperation,
    KafkaConnectionError,
    KafkaError,
    LeaderNotAvailableError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)
from murmurhash2 import murmurhash2

from inferbus.kafka.connect import SHARED_REQUEST_BYTES
from inferbus.kafka.errors import INVALID, TOO_LARGE, NotTried, OverRequestLimit, cause_of
from inferbus.kafka.private import Producer, fill
from inferbus.kafka.records import Message
from inferbus.kafka.topics import OwnTopics
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import tries

Unwritten = list[tuple[Message, Exception]]

IDLE_TOPIC_KEPT = 60.0
_JAVAS_SEED = 0x9747B28C
_TOPIC = attrgetter("topic")


@dataclass(slots=True)
class _Parcel:
    """A batch. If its fate is unknown it is sent again as it is, so that the broker can know it."""

    messages: list[Message]
    batch: Any
    answer: asyncio.Future[Any] | None = None

    def leads(self, messages: list[Message]) -> bool:
        return len(self.messages) <= len(messages) and all(map(is_, self.messages, messages))


@dataclass(slots=True)
class _Use:
    """How a topic is being written to."""

    running: int = 0
    ended: int = 0
    is_recent: bool = True  # it has been written to since idle topics were last forgotten


def partition_for(key: bytes, partitions: int) -> int:
    """Returns the partition that Java's producer would choose."""
    return int(murmurhash2(key, _JAVAS_SEED) & 0x7FFFFFFF) % partitions


def too_large_for(topic: str, error: Exception) -> str:
    """Returns the limit that a record is over, and what to do."""
    if isinstance(error, OverRequestLimit):
        return "kafka.max_request_bytes; raise that if the brokers take more, or set payloads.store"
    return f"the topic {topic}; raise its max.message.bytes, or set payloads.store"


def explain_unwritten(message: Message, error: Exception) -> str:
    size = len(message.value or b"")
    if isinstance(error, TOO_LARGE):
        return f"{size:,} bytes are too many for {too_large_for(message.topic, error)}"
    if isinstance(error, KafkaConnectionError) and size > SHARED_REQUEST_BYTES:
        return (
            f"the broker hung up on {size:,} bytes for the topic {message.topic}; "
            "if it takes no request so large, as on Event Hubs, set kafka.max_request_bytes"
        )
    if isinstance(error, TopicAuthorizationFailedError):
        return f"Kafka does not let this user write to the topic {message.topic}; grant it Write on that"
    return f"cannot write to the topic {message.topic}: {str(cause_of(error)) or type(error).__name__}"


class Writer:
    def __init__(self, producer: Producer, *, in_order: bool = False, own: OwnTopics | None = None) -> None:
        """With `in_order`, nothing overtakes a refused message, so that its replacement can take its place.

        A topic among `own` is created again if it is missing.
        """
        self._own = own
        self.in_order = in_order
        self._producer = producer
        self._uses: defaultdict[str, _Use] = defaultdict(_Use)
        self._forget_at = monotonic() + IDLE_TOPIC_KEPT
        self._in_doubt: dict[TopicPartition, _Parcel] = {}

    async def write(self, messages: Sequence[Message]) -> Unwritten:
        """Returns when the broker has acknowledged every message but those in the answer."""
        by_topic: defaultdict[str, list[Message]] = defaultdict(list)
        for topic, run in groupby(messages, _TOPIC):
            by_topic[topic] += run
        if monotonic() >= self._forget_at:
            self._forget_idle_topics(by_topic)
        if len(by_topic) == 1:
            return await self._write_topic(*by_topic.popitem())
        failures = await asyncio.gather(*(self._write_topic(*item) for item in by_topic.items()))
        return [failure for some in failures for failure in some]

    def _forget_idle_topics(self, wanted: Container[str]) -> None:
        """Stops tracking topics that are no longer written.

        Clients' reply topics come and go. A topic in use must stay, or its write would take it for deleted.
        """
        idle = {topic for topic, use in self._uses.items() if not (use.running or use.is_recent or topic in wanted)}
        for topic in idle:
            del self._uses[topic]
        for use in self._uses.values():
            use.is_recent = False
        self._in_doubt = {at: parcel for at, parcel in self._in_doubt.items() if at.topic not in idle}
        self._producer.client.forget_topics(idle)
        self._forget_at = monotonic() + IDLE_TOPIC_KEPT

    async def _write_topic(self, topic: str, messages: list[Message]) -> Unwritten:
        use = self._uses[topic]
        use.running += 1
        try:
            return await self._write_partitions(topic, messages, use.ended + use.running - 1)
        finally:
            use.running, use.ended, use.is_recent = use.running - 1, use.ended + 1, True

    async def _write_partitions(self, topic: str, messages: list[Message], turn: int) -> Unwritten:
        try:
            partitions = await self._count_partitions(topic, is_new=not turn)
        except KafkaError as error:
            return [(message, error) for message in messages]
        spare = turn % partitions
        by_partition: defaultdict[int, list[Message]] = defaultdict(list)
        if self._in_doubt:
            messages = self._route_in_doubt(topic, messages, by_partition)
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

    def _route_in_doubt(
        self, topic: str, messages: list[Message], by_partition: defaultdict[int, list[Message]]
    ) -> list[Message]:
        """Puts those that may have been written where they went before, and returns the others."""
        places = {
            id(each): at for at, parcel in self._in_doubt.items() if at.topic == topic for each in parcel.messages
        }
        for message in messages:
            if at := places.get(id(message)):
                by_partition[at.partition].append(message)
        return [message for message in messages if id(message) not in places]

    async def _count_partitions(self, topic: str, *, is_new: bool) -> int:
        client = self._producer.client
        if partitions := client.cluster.partitions_for_topic(topic):
            return len(partitions)
        client.add_topic(topic)
        # A topic that was just created gets a moment to appear. There are always two turns, since the
        # first may join an update that did not ask about it.
        async for is_last in tries(0.3 if is_new else 0.05, pause=0.05):
            if is_last and self._own:
                await self._own.restore(topic)
            if not await client.force_metadata_update():
                raise KafkaConnectionError("no broker answers")
            if partitions := client.cluster.partitions_for_topic(topic):
                return len(partitions)
        if topic in client.cluster.unauthorized_topics:
            raise TopicAuthorizationFailedError(topic)
        if self._own and self._own.expects(topic):
            raise LeaderNotAvailableError("it is being created again")
        raise UnknownTopicOrPartitionError(topic)

    async def _write_partition(self, topic: str, partition: int, messages: list[Message]) -> Unwritten:
        """Writes one partition's messages, and returns those that it could not.

        The topic's size limit is found by trying, so it needs no right to read configs and may change.
        """
        unwritten: Unwritten = []
        at, start, most = TopicPartition(topic, partition), 0, len(messages)
        while start < len(messages):
            parcel = self._in_doubt.pop(at, None)
            if not (parcel and parcel.leads(messages[start:])):
                batch, some = self._producer.create_batch(), messages[start : start + most]
                parcel = _Parcel(some[: fill(batch, some, epoch_ms())], batch)
            size = len(parcel.messages)
            try:
                await self._send(parcel, at)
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

    async def _send(self, parcel: _Parcel, at: TopicPartition) -> None:
        producer, answer = self._producer, parcel.answer
        if parcel.batch.size() > producer.max_batch_bytes:
            raise OverRequestLimit
        if producer.fails_fast and producer.client.cluster.leader_for_partition(at) in (None, -1):
            producer.client.force_metadata_update()
            raise LeaderNotAvailableError(f"partition {at.partition} has no leader")
        try:
            async with asyncio.timeout(producer.patience):
                if answer is None or (answer.done() and answer.exception()):
                    answer = parcel.answer = await producer.send_batch(parcel.batch, at.topic, partition=at.partition)
                await asyncio.shield(answer)
        except TOO_LARGE + INVALID:
            producer.take_back(parcel.batch, at)
            raise
        except (KafkaError, TimeoutError):
            self._in_doubt[at] = parcel
            raise

    def _cause_for(self, topic: str, error: Exception) -> Exception:
        """Returns why a write to the topic failed.

        A refused topic fails a whole transaction, but it alone is to blame.
        """
        cause = error.__cause__
        if isinstance(cause, TopicAuthorizationFailedError | UnknownTopicOrPartitionError) and topic in cause.args[0]:
            error = cause
        if isinstance(error, UnknownTopicOrPartitionError):
            # It may be deleted, or so new that its leader has not heard of it. The next write's metadata will tell.
            self._producer.client.force_metadata_update()
            error = LeaderNotAvailableError("the broker does not know it")
        if isinstance(error, TimeoutError) and self._producer.throttle:
            error = TimeoutError("a quota holds it back")
        return error

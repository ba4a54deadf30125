"""Reads a topic outside any consumer group, for clients and tools."""

from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from time import monotonic

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.connect import open_consumer
from inferbus.kafka.records import Position, Record
from inferbus.kafka.topics import partitions_of
from inferbus.runtime.waits import to_next_tick

Offsets = Mapping[TopicPartition, int]

BEAT = 0.2
LONG_FETCH_WAIT = 10.0


class Reader:
    def __init__(self, consumer: AIOKafkaConsumer, partitions: list[TopicPartition], patience: float = 30) -> None:
        self._patience = patience
        self._consumer = consumer
        self.partitions = partitions

    async def first_offsets(self) -> dict[TopicPartition, int]:
        return dict(await self._consumer.beginning_offsets(self.partitions))

    async def end_offsets(self) -> dict[TopicPartition, int]:
        return dict(await self._consumer.end_offsets(self.partitions))

    async def positions(self) -> dict[TopicPartition, int]:
        return {at: await self._consumer.position(at) for at in self.partitions}

    async def offsets_at(self, epoch_ms: int) -> dict[TopicPartition, int]:
        ends = await self.end_offsets()
        found = await self._consumer.offsets_for_times(dict.fromkeys(self.partitions, max(0, epoch_ms)))
        return {partition: at.offset if at else ends[partition] for partition, at in found.items()}

    async def stream(self, *, from_beginning: bool, follow: bool) -> AsyncIterator[list[Record]]:
        """Returns a stream of the topics' records. The starting point is fixed by the time that this returns."""
        ends = await self.end_offsets()
        starts = await self.first_offsets() if from_beginning else ends
        return self.follow(starts) if follow else self.between(starts, ends)

    async def follow(self, starts: Offsets, beat: float = BEAT) -> AsyncIterator[list[Record]]:
        """Yields new records for ever. It yields soon, and then at least every `beat` seconds, for keeping time."""
        self.seek(starts)
        wait = min(beat, BEAT)
        while True:
            fetched = await self._consumer.getmany(timeout_ms=1000 * wait, max_records=1000)
            yield [record for records in fetched.values() for record in records]
            await self.take_up_new_partitions()
            wait = to_next_tick(beat) if beat > BEAT else beat

    def stay_put(self) -> None:
        """Lets an idle fetch wait long. A record ends it at once, but a seek or a new partition would wait for it."""
        self._consumer.wait_when_idle(LONG_FETCH_WAIT)

    async def onward(self, ends: Offsets) -> AsyncIterator[list[Record]]:
        """Yields from where it stands until it has reached those offsets, and perhaps further. No list is empty."""
        reached, heard_at = None, monotonic()
        while True:
            if (positions := await self.positions()) != reached:
                reached, heard_at = positions, monotonic()
            if all(positions[at] >= end for at, end in ends.items()):
                return
            if monotonic() - heard_at > self._patience:
                raise InferbusError("Kafka stopped answering, or a transaction does not end; check the brokers")
            for records in (await self._consumer.getmany(timeout_ms=5, max_records=1000)).values():
                yield records

    async def take_up_new_partitions(self) -> None:
        """Reads any that its topics have gained from their beginning."""
        if known := self.note_new_partitions():
            positions = {at: await self._consumer.position(at) for at in known}
            self.seek(dict.fromkeys(self.partitions, 0) | positions)

    def note_new_partitions(self) -> list[TopicPartition]:
        """Gives the partitions that it had before, if its topics have more now."""
        before, known = self.partitions, Counter([at.topic for at in self.partitions])
        counts = {
            topic: max(had, len(self._consumer.partitions_for_topic(topic) or ())) for topic, had in known.items()
        }
        if sum(counts.values()) == len(before):
            return []
        self.partitions = [TopicPartition(topic, number) for topic, count in counts.items() for number in range(count)]
        return before

    async def record_at(self, position: Position) -> Record | None:
        at = TopicPartition(position.topic, position.partition)
        if at in self.partitions and position.offset < (await self.end_offsets())[at]:
            async for records in self.between({at: position.offset}, {at: position.offset + 1}):
                if records:
                    return records[0]
        return None

    async def timestamps(self, extents: Mapping[TopicPartition, range]) -> dict[TopicPartition, int]:
        """Returns the timestamp of the first record in each of the ranges that has one."""
        starts, ends = {at: each.start for at, each in extents.items()}, {at: each.stop for at, each in extents.items()}
        firsts = [records[0] async for records in self.between(starts, ends, only_first=True) if records]
        return {TopicPartition(record.topic, record.partition): record.timestamp for record in firsts}

    async def between(
        self, starts: Offsets, ends: Offsets, *, only_first: bool = False
    ) -> AsyncGenerator[list[Record]]:
        """Yields the records within those ranges. With `only_first`, each partition gives one list at most."""
        left = {partition: ends[partition] for partition, start in starts.items() if start < ends[partition]}
        if left:
            self.seek({partition: starts[partition] for partition in left})
        heard_at, reached = monotonic(), dict(starts)
        while left:
            fetched = await self._consumer.getmany(timeout_ms=100, max_records=1000)
            for partition, records in fetched.items():
                yield [record for record in records if record.offset < ends[partition]]
                heard_at = monotonic()
                if only_first:
                    left[partition] = 0
            # By position, because a partition may end in a gap.
            positions = {partition: await self._consumer.position(partition) for partition in left}
            if positions != reached:  # a sieve may pass over every batch for a long time
                heard_at, reached = monotonic(), positions
            for partition in [each for each, end in left.items() if positions[each] >= end]:
                self._consumer.pause(partition)
                del left[partition]
            if monotonic() - heard_at > self._patience:
                raise InferbusError("Kafka stopped answering in the middle of a topic; check the brokers")

    def seek(self, offsets: Offsets) -> None:
        self._consumer.assign(list(offsets))
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)


@asynccontextmanager
async def open_reader(admin: AIOKafkaAdminClient, kafka: KafkaSettings, *topics: str) -> AsyncIterator[Reader]:
    partitions: list[TopicPartition] = []
    for topic in topics:
        if not (numbers := await partitions_of(admin, topic)):
            raise InferbusError(f"the topic {topic} does not exist; check the name, and start or restart its service")
        partitions += [TopicPartition(topic, number) for number in numbers]
    async with open_consumer(kafka) as consumer:
        consumer.assign(partitions)
        yield Reader(consumer, partitions, 2 * kafka.request_timeout)

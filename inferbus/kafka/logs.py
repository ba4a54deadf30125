"""Topics as a service reads them outside its group."""

from collections.abc import AsyncGenerator, Collection, Mapping

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin, open_client
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topics import OwnTopics, partitions_of, topic_config
from inferbus.kafka.transactor import Transactor


class Logs:
    def __init__(self, admin: Admin, kafka: KafkaSettings, own: OwnTopics) -> None:
        self._admin = admin
        self._kafka = kafka
        self._own = own
        self.create = own.add

    async def cleanup_policy(self, topic: str) -> str | None:
        if not await partitions_of(self._admin, topic):
            return None
        return (await topic_config(self._admin, topic)).get("cleanup.policy", "")

    async def extents(self, topic: str) -> Mapping[TopicPartition, range]:
        async with open_reader(self._admin, self._kafka, topic) as reader:
            firsts, ends = await reader.first_offsets(), await reader.end_offsets()
        return {at: range(first, ends[at]) for at, first in firsts.items()}

    async def committed(self, group: str, at: TopicPartition) -> int:
        return (await committed_offsets(self._admin, group, [at])).get(at, (0, ""))[0]

    async def read(self, at: TopicPartition, offsets: range) -> AsyncGenerator[list[Record]]:
        async with open_reader(self._admin, self._kafka, at.topic) as reader:
            async for records in reader.between({at: offsets.start}, {at: offsets.stop}):
                yield records

    async def tail(self, topics: Collection[str], starts: Mapping[TopicPartition, int]) -> AsyncGenerator[list[Record]]:
        async with open_reader(self._admin, self._kafka, *topics) as reader, open_client(self._kafka) as client:
            probe = Probe(client)
            reader.seek(dict.fromkeys(reader.partitions, 0) | dict(starts))
            while True:
                await reader.take_up_new_partitions()
                # A committed record may lie behind a transaction that is still open.
                async for records in reader.onward(await probe.high_watermarks(reader.partitions)):
                    yield records
                yield []

    def transactor(self, group: str, at: TopicPartition) -> Transactor:
        return Transactor(self._kafka, group, at, in_order=True, own=self._own)

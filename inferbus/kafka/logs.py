"""Topics as a service reads them outside its group."""

from collections.abc import AsyncIterator, Mapping

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topics import OwnTopics, partitions_of, topic_config


class Logs:
    def __init__(self, admin: Admin, kafka: KafkaSettings, own: OwnTopics) -> None:
        self._admin = admin
        self._kafka = kafka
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

    async def read(self, at: TopicPartition, offsets: range) -> AsyncIterator[list[Record]]:
        async with open_reader(self._admin, self._kafka, at.topic) as reader:
            async for records in reader.between({at: offsets.start}, {at: offsets.stop}):
                yield records

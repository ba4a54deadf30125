"""What waits in one topic for one group, read from outside the group."""

from contextlib import suppress

import msgspec

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.groups import committed_offsets, count_members
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topics import retention_of
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas import commit


class Backlog(msgspec.Struct):
    topic: str
    consumers: int
    lag: int = 0
    deleted: int = 0  # offsets that are gone and were not finished, which no consumer is there to report
    oldest_seconds: float | None = None
    retention_seconds: float | None = None


async def read_backlog(admin: Admin, kafka: KafkaSettings, topic: str, group: str) -> Backlog:
    backlog = Backlog(topic, await count_members(admin, group))
    waiting: dict[TopicPartition, range] = {}
    backlog.retention_seconds = await retention_of(admin, topic)
    async with open_reader(admin, kafka, topic) as reader:
        firsts, ends = await reader.first_offsets(), await reader.end_offsets()
        commits = await committed_offsets(admin, group, list(ends))
        for at, end in ends.items():
            offset, metadata = commits.get(at, (firsts[at], ""))
            finished = commit.decode(offset, metadata)
            gone, held = range(offset, firsts[at]), range(max(offset, firsts[at]), end)
            backlog.lag += len(held) - commit.count_within(finished, held)
            backlog.deleted += 0 if backlog.consumers else len(gone) - commit.count_within(finished, gone)
            waiting |= {at: held} if held else {}
        with suppress(MAY_NOT_USE_TOPIC):
            if times := [time for time in (await reader.timestamps(waiting)).values() if time > 0]:
                backlog.oldest_seconds = max(0, epoch_ms() - min(times)) / 1000
    return backlog

"""What waits in one topic for one group, read from outside the group."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.groups import committed_offsets, count_members
from inferbus.kafka.reader import Reader, open_reader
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


class _Unfinished(NamedTuple):
    offsets: range  # of those that the partition holds, from the commit on
    held: int
    deleted: int


async def read_backlog(admin: Admin, kafka: KafkaSettings, topic: str, group: str) -> Backlog:
    backlog = Backlog(topic, await count_members(admin, group))
    backlog.retention_seconds = await retention_of(admin, topic)
    async with open_reader(admin, kafka, topic) as reader:
        unfinished = await _read_unfinished(admin, reader, group)
        backlog.lag = sum(each.held for each in unfinished.values())
        backlog.deleted = 0 if backlog.consumers else sum(each.deleted for each in unfinished.values())
        with suppress(MAY_NOT_USE_TOPIC):
            waiting = {at: each.offsets for at, each in unfinished.items() if each.offsets}
            if times := [time for time in (await reader.timestamps(waiting)).values() if time > 0]:
                backlog.oldest_seconds = max(0, epoch_ms() - min(times)) / 1000
    return backlog


async def count_lag(admin: Admin, reader: Reader, group: str) -> int:
    reader.note_new_partitions()
    return sum(each.held for each in (await _read_unfinished(admin, reader, group)).values())


async def _read_unfinished(admin: Admin, reader: Reader, group: str) -> dict[TopicPartition, _Unfinished]:
    firsts, ends = await reader.first_offsets(), await reader.end_offsets()
    commits, unfinished = await committed_offsets(admin, group, list(ends)), {}
    for at, end in ends.items():
        offset, metadata = commits.get(at, (firsts[at], ""))
        finished = commit.decode(offset, metadata)
        held, gone = range(max(offset, firsts[at]), end), range(offset, firsts[at])
        unfinished[at] = _Unfinished(held, *(len(some) - commit.count_within(finished, some) for some in (held, gone)))
    return unfinished

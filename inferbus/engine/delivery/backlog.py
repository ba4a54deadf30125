"""Measures what waits in a source's partitions: how many requests, and for how long."""

from math import inf
from time import monotonic
from typing import NamedTuple

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Member
from inferbus.kafka.records import TopicPartition
from inferbus.runtime.clock import epoch_ms

UNREAD_FOR = 2.0  # a partition that is being read shows its age without a look at Kafka
RETENTION_KEPT = 60.0


class Measure(NamedTuple):
    """Each figure is None if Kafka does not say."""

    lag: int | None = None
    oldest_seconds: float | None = None
    retention_seconds: float | None = None


def worst_of(measures: list[Measure]) -> Measure:
    """Returns the lag of several topics, with the age and retention of the one that is nearest to losing a request."""
    if any(each.lag is None for each in measures):
        return Measure(retention_seconds=measures[0].retention_seconds)

    def nearness(each: Measure) -> tuple[float, float]:
        age = inf if each.oldest_seconds is None else each.oldest_seconds
        return age / each.retention_seconds if each.retention_seconds else 0, age

    return max(measures, key=nearness)._replace(lag=sum(each.lag or 0 for each in measures))


class Backlog:
    def __init__(self, source: Source, member: Member, topic: str) -> None:
        self._source = source
        self._member = member
        self._topic = topic
        self._heads: dict[TopicPartition, tuple[int, int]] = {}  # an unread offset, and its record's timestamp
        self._retention: float | None = None
        self._retention_at = -inf

    async def measure(self) -> Measure:
        if not (self._source.partitions or self._source.is_assigned):
            return Measure()
        if (unread := await self.unread()) is None:
            return Measure(retention_seconds=self._retention)
        lag = sum(each.pending + len(offsets) for each, offsets in unread.items())
        if monotonic() >= self._retention_at + RETENTION_KEPT:
            self._retention_at, self._retention = monotonic(), await self._member.retention(self._topic)
        return Measure(lag, await self._oldest_seconds(unread), self._retention)

    async def unread(self) -> dict[PartitionOffsets, range] | None:
        partitions = [each for each in self._source.partitions if each.at.topic == self._topic]
        if (extents := await self._member.extents([each.at for each in partitions])) is None:
            return None
        return {
            each: range(max(each.next_offset or 0, extents[each.at].start), extents[each.at].stop)
            for each in partitions
        }

    async def _oldest_seconds(self, unread: dict[PartitionOffsets, range]) -> float | None:
        idle_since = monotonic() - UNREAD_FOR
        idle = {
            each.at: some for each, some in unread.items() if some and not each.pending and each.read_at < idle_since
        }
        self._heads = {at: head for at, head in self._heads.items() if at in idle and head[0] == idle[at].start}
        if unknown := {at: offsets for at, offsets in idle.items() if at not in self._heads}:
            if (found := await self._member.timestamps(unknown)) is None:
                return None
            self._heads |= {at: (idle[at].start, timestamp) for at, timestamp in found.items()}
        times = [each.oldest_ms for each in unread] + [timestamp for _, timestamp in self._heads.values()]
        now_ms = epoch_ms()
        return (now_ms - min([now_ms, *(time for time in times if time > 0)])) / 1000

"""Tells whether a name's steps still hold a request, from their groups' commits."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic

from inferbus.config import KafkaSettings, Topics
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Checkpoint, Position, TopicPartition
from inferbus.kafka.topics import existing_partitions
from inferbus.requester.history import Entry, entry_of
from inferbus.requester.search import records_with
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas import commit

PATIENCE = 2.0
KEPT = 1.0  # what Kafka has said is used for so long, so that callers who poll cost little


class Progress:
    def __init__(self, admin: Admin, probe: Probe, kafka: KafkaSettings, topics: Topics) -> None:
        self._admin, self._probe, self._kafka = admin, probe, kafka
        self._topics = topics
        self._commits: dict[TopicPartition, Checkpoint] = {}
        self._read_at = -inf
        self._deleted_until: dict[str, tuple[float, int]] = {}  # by topic, with when that was found
        self._asking, self._searching = asyncio.Lock(), asyncio.Lock()

    async def holds(self, request: Entry, request_id: str, topic_of_result: str | None) -> bool:
        """Says whether the request may be unfinished, given that no result of it has been found."""
        if self._topics.later_stages is None:  # no service has said what its steps are
            return True
        try:
            async with asyncio.timeout(PATIENCE):
                await self._read_commits()
        except (KafkaError, TimeoutError):  # as when this user may not describe the groups
            return True
        if not self._is_finished(request.position):
            return True
        if not self._topics.later_stages:
            return False
        # If its result cannot have been deleted, it is in a later stage, unless those are all idle.
        if topic_of_result and await self._deleted_until_in(topic_of_result) < request.at_ms:
            return any(await self._backlog())
        return bool(await self._search_backlog(request_id))

    async def hops_of(self, request_id: str, sent_ms: int | None) -> list[Entry]:
        """Returns the records in which a request waits for a later stage, after its own has been deleted."""
        if not self._topics.later_stages:
            return []
        is_event = self._topics.source and request_id.startswith(self._topics.source)
        if not is_event and await self.requests_deleted_until() < (sent_ms or 1):
            return []
        await self._read_commits()
        return await self._search_backlog(request_id)

    async def requests_deleted_until(self) -> int:
        """Returns the time up to which Kafka may have deleted requests, or 0."""
        return max([await self._deleted_until_in(topic) for topic in self._topics.of_queues(self._topics.requests)])

    def _is_finished(self, position: Position) -> bool:
        offset, metadata = self._commits.get(TopicPartition(position.topic, position.partition), (0, ""))
        return position.offset < offset or any(position.offset in run for run in commit.decode(offset, metadata))

    async def _read_commits(self) -> None:
        async with self._asking:
            if monotonic() < self._read_at + KEPT:
                return
            topics, commits = self._topics, dict[TopicPartition, Checkpoint]()
            for stage in (None, *(topics.later_stages or ())):
                topic, group = topics.of_stage(stage)
                partitions = await existing_partitions(self._admin, topics.of_queues(topic))
                if topics.source and not stage:
                    with suppress(MAY_NOT_USE_TOPIC):  # then no event is looked up either
                        partitions += await existing_partitions(self._admin, [topics.source])
                commits |= dict.fromkeys(partitions, (0, "")) | await committed_offsets(self._admin, group, partitions)
            self._commits, self._read_at = commits, monotonic()

    async def _backlog(self) -> dict[TopicPartition, range]:
        """Returns the offsets that later stages have not committed.

        The ends are read after the commits, so a request that moves on meanwhile is in one range or the next.
        """
        starts = {at: each[0] for at, each in self._commits.items() if at.topic.startswith(self._topics.stage(""))}
        ends = await self._probe.high_watermarks(starts)
        return {at: range(start, ends[at]) for at, start in starts.items() if start < ends[at]}

    async def _search_backlog(self, request_id: str) -> list[Entry]:
        if not (backlog := await self._backlog()):
            return []
        async with self._searching, open_reader(self._admin, self._kafka, *{at.topic for at in backlog}) as reader:
            firsts = await reader.first_offsets()
            starts = {at: max(offsets.start, firsts[at]) for at, offsets in backlog.items()}
            records = await records_with({request_id}, reader, starts, {at: each.stop for at, each in backlog.items()})
        # One that is finished by now counts too, since its next record may lie beyond the ends that were read.
        return [entry_of(record, "request") for record in records]

    async def _deleted_until_in(self, topic: str) -> int:
        """Returns the time up to which Kafka may have deleted the topic's records, or 0."""
        read_at, until_ms = self._deleted_until.get(topic, (-inf, 0))
        if monotonic() > read_at + KEPT:
            until_ms = 0
            partitions = await existing_partitions(self._admin, [topic])
            for at, first in (await self._probe.first_offsets(partitions)).items():
                if first:
                    oldest = await self._probe.record_at(Position(at.topic, at.partition, first))
                    until_ms = max(until_ms, oldest.timestamp if oldest else epoch_ms())
            if topic in self._topics.all:  # reply topics come and go
                self._deleted_until[topic] = monotonic(), until_ms
        return until_ms

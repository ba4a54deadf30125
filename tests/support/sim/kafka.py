"""Doubles of the engine's three ways into Kafka. `tests/kafka/test_contract.py` holds them to the real ones."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

from aiokafka import errors

from inferbus.kafka.errors import NotTried
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.writer import partition_for
from inferbus.worker.assembly import Connections
from tests.support.requests import make_record

ROUND_TRIP = 0.002
MAX_METADATA = 4096


@dataclass
class Topic:
    partitions: list
    max_message_bytes: int = 1_048_588
    retention_ms: int = 7 * 86_400_000
    cleanup_policy: str = "delete"
    starts: dict = field(default_factory=dict)  # of the partitions whose first records were deleted
    compacted: set = field(default_factory=set)  # each partition and offset that only a group could still read
    refusal: Exception | None = None  # every write fails with this


@dataclass
class Group:
    commits: dict = field(default_factory=dict)
    stale: dict | None = None  # what a coordinator that has just restarted answers, unless asked for stable offsets
    topics: tuple = ()
    members: list = field(default_factory=list)
    transactors: dict = field(default_factory=dict)  # for each partition, the one that is not fenced
    rebalancing: asyncio.Lock = field(default_factory=asyncio.Lock)
    rebalances: list = field(default_factory=list)


class FakeKafka:
    def __init__(self):
        self.topics = {}
        self.partitions = 1  # of a topic that is created with no count
        self.answers_lookups = True
        self.groups = defaultdict(Group)
        self._appended = asyncio.Event()

    def create(self, topic, partitions=None, **config):
        self.topics.setdefault(topic, Topic([[] for _ in range(partitions or self.partitions)], **config))

    def delete(self, topic):
        del self.topics[topic]

    def delete_records(self, topic, partition, before):
        self.topics[topic].starts[partition] = before

    def extent(self, at):
        return range(self.topics[at.topic].starts.get(at.partition, 0), len(self.log(at)))

    def partitions_of(self, topic):
        return [TopicPartition(topic, number) for number in range(len(self.topics[topic].partitions))]

    def lag(self, group, topic):
        commits = self.groups[group].commits
        return sum(len(self.log(at)) - commits.get(at, (0,))[0] for at in self.partitions_of(topic))

    def is_drained(self):
        groups = [(name, group) for name, group in self.groups.items() if ".rescore." not in name]
        return all(group.topics and not any(self.lag(name, topic) for topic in group.topics) for name, group in groups)

    def connect(self, group, *, own=(), in_order=False):
        """Those of the `own` topics that are missing are created, now and whenever one is written to."""
        own = dict.fromkeys(own)
        for topic in own:
            self.create(topic)
        return Connections(
            Member(self, self.groups[group]),
            Writer(self, own, in_order),
            lambda at: Transactor(self, own, in_order, self.groups[group], at),
            Logs(self, own),
        )

    def partition_of(self, message):
        count = len(self.topics[message.topic].partitions)
        if message.partition is not None:
            return TopicPartition(message.topic, message.partition % count)
        return TopicPartition(message.topic, 0 if message.key is None else partition_for(message.key, count))

    def log(self, at):
        return self.topics[at.topic].partitions[at.partition]

    def append(self, at, key, value, headers, timestamp=None):
        log, timestamp = self.log(at), timestamp or time.time_ns() // 10**6
        log.append(make_record(len(log), value, at=at, key=key, headers=tuple(headers), timestamp=timestamp))
        self._appended.set()

    async def wait_for_records(self, seconds):
        self._appended.clear()
        timer = asyncio.get_running_loop().call_later(seconds, self._appended.set)
        await self._appended.wait()
        timer.cancel()


class Member:
    def __init__(self, kafka, group):
        self._kafka, self._group = kafka, group
        self._positions = {}
        self._assigned = []
        self._log_starts = {}
        self.is_heard = _set_event()

    async def come_back(self):
        self.is_heard.set()
        await self._rebalance()

    def join(self, topics, on_revoked, on_assigned):
        self._topics, self._on_revoked, self._on_assigned = topics, on_revoked, on_assigned
        self._group.members.append(self)
        self._group.topics = topics
        self._group.rebalances.append(asyncio.create_task(self._rebalance()))

    async def leave(self):
        if self in self._group.members:
            self._group.members.remove(self)
            await self._rebalance()

    def start_at(self, offsets):
        self._positions |= {at: offset if offset <= len(self._kafka.log(at)) else 0 for at, offset in offsets.items()}

    async def fetch(self, partitions, max_records, seconds):
        if not (fetched := self._take(partitions, max_records)) and seconds:
            await self._kafka.wait_for_records(seconds)
            fetched = self._take(partitions, max_records)
        return fetched

    async def position(self, at):
        return self._positions.get(at)

    async def commit(self, checkpoints):
        await asyncio.sleep(ROUND_TRIP)
        if not self.is_heard.is_set():
            return False
        if not checkpoints.keys() <= set(self._assigned):
            return False
        if any(len(metadata) > MAX_METADATA for _, metadata in checkpoints.values()):
            raise errors.OffsetMetadataTooLargeError
        self._group.commits |= checkpoints
        return True

    async def committed(self, partitions, stable=False, group=None):
        await asyncio.sleep(ROUND_TRIP)
        own = self._kafka.groups[group] if group else self._group
        commits = own.commits if stable or own.stale is None else own.stale
        return {at: commits[at] for at in partitions if at in commits}

    async def extents(self, partitions):
        if not self._kafka.answers_lookups:
            return None
        self._log_starts |= {at: self._kafka.extent(at).start for at in partitions}
        return {at: self._kafka.extent(at) for at in partitions}

    async def look_at_starts(self, partitions):
        await self.extents(partitions)

    def log_starts(self):
        starts, self._log_starts = self._log_starts, {}
        return starts

    async def timestamps(self, extents):
        return {at: self._kafka.log(at)[offsets.start].timestamp for at, offsets in extents.items()}

    async def offsets_at(self, partitions, epoch_ms):
        def first(at):
            held = self._kafka.extent(at)
            return next((n for n in held if self._kafka.log(at)[n].timestamp >= epoch_ms), held.stop)

        return {at: first(at) for at in partitions} if self._kafka.answers_lookups else None

    async def retention(self, topic):
        found = self._kafka.topics.get(topic)
        return found.retention_ms / 1000 if found and "delete" in found.cleanup_policy else None

    def _take(self, partitions, max_records):
        """Like the real one, it gives all that it may of the first partition before it looks at the next."""
        fetched = {}
        for at in self._positions:
            if self._positions[at] < (start := self._kafka.extent(at).start):
                self._positions[at] = self._log_starts[at] = start
            position = self._positions[at]
            if at in partitions and (records := self._kafka.log(at)[position : position + max_records]):
                fetched[at], max_records = records, max_records - len(records)
                self._positions[at] += len(records)
        return fetched

    async def _rebalance(self):
        async with self._group.rebalancing:
            members = [member for member in self._group.members if member.is_heard.is_set()]
            for silent in set(self._group.members) - set(members):
                silent._positions, silent._assigned = {}, []
            await asyncio.gather(*(member._on_revoked() for member in members))
            await asyncio.sleep(ROUND_TRIP)
            partitions = [at for topic in self._topics for at in self._kafka.partitions_of(topic)]
            for number, member in enumerate(members):
                member._positions, member._assigned = {}, partitions[number :: len(members)]
                member._on_assigned(member._assigned)


class Logs:
    def __init__(self, kafka, own):
        self._kafka, self._own = kafka, own

    async def create(self, topic, config):
        self._own[topic] = None
        self._kafka.create(topic, cleanup_policy=config.get("cleanup.policy", "delete"))

    async def cleanup_policy(self, topic):
        await asyncio.sleep(ROUND_TRIP)
        return self._kafka.topics[topic].cleanup_policy if topic in self._kafka.topics else None

    async def extents(self, topic):
        await asyncio.sleep(ROUND_TRIP)
        return {at: self._kafka.extent(at) for at in self._kafka.partitions_of(topic)}

    async def committed(self, group, at):
        await asyncio.sleep(ROUND_TRIP)
        return self._kafka.groups[group].commits.get(at, (0,))[0]

    async def read(self, at, offsets):
        await asyncio.sleep(ROUND_TRIP)
        gone = self._kafka.topics[at.topic].compacted
        yield [each for each in self._kafka.log(at)[offsets.start : offsets.stop] if (at, each.offset) not in gone]

    async def tail(self, topics, starts):
        positions = dict(starts)
        while True:
            await asyncio.sleep(ROUND_TRIP)
            for at in [at for topic in topics for at in self._kafka.partitions_of(topic)]:
                if records := self._kafka.log(at)[positions.get(at, 0) :]:
                    positions[at] = records[-1].offset + 1
                    yield records
            yield []

    def transactor(self, group, at):
        return Transactor(self._kafka, self._own, True, self._kafka.groups[group], at)


class Writer:
    def __init__(self, kafka, own, in_order):
        self._kafka, self._own, self._in_order = kafka, own, in_order
        self.is_heard = _set_event()

    async def write(self, messages):
        await asyncio.sleep(ROUND_TRIP)
        await self.is_heard.wait()
        unwritten, blocked = [], set()
        for message in messages:
            if message.topic in self._own:
                self._kafka.create(message.topic)
            if not (topic := self._kafka.topics.get(message.topic)):
                unwritten.append((message, errors.UnknownTopicOrPartitionError(message.topic)))
            elif topic.refusal:
                unwritten.append((message, topic.refusal))
            elif (at := self._kafka.partition_of(message)) in blocked:
                unwritten.append((message, NotTried()))
            elif _size(message) > topic.max_message_bytes:
                unwritten.append((message, errors.MessageSizeTooLargeError()))
                blocked.update([at] if self._in_order else [])
            else:
                self._append(at, message.key, message.value, message.headers)
        return unwritten

    def _append(self, *record):
        self._kafka.append(*record)


class Transactor(Writer):
    def __init__(self, kafka, own, in_order, group, at):
        super().__init__(kafka, own, in_order)
        self._group, self._at = group, at

    async def open(self):
        await asyncio.sleep(ROUND_TRIP)
        self._group.transactors[self._at] = self

    async def begin(self):
        self._uncommitted = []

    async def commit(self, checkpoint):
        await asyncio.sleep(ROUND_TRIP)
        if self._group.transactors[self._at] is not self:
            raise errors.ProducerFenced
        for record in self._uncommitted:
            self._kafka.append(*record)
        self._group.commits[self._at] = checkpoint

    async def close(self):
        self._uncommitted = None

    def _append(self, *record):
        self._uncommitted.append(record)


def _set_event():
    (event := asyncio.Event()).set()
    return event


def _size(message):
    parts = message.key, message.value, *(part for header in message.headers for part in header)
    return 70 + sum(len(part or b"") for part in parts)

"""A service's way to real Kafka. It does without an optional topic that it may not use, and says so once."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from inferbus.config import Config, Topics
from inferbus.config.steps import CHECKPOINTS_CONFIG, CONTROL_CONFIG, Step
from inferbus.control.checkpoints import MAY_REPEAT, CommitSaver, CopyingTransactor, ExactCopies, last_commits, recall
from inferbus.control.expiry import why_served_again
from inferbus.control.retention import RetentionKeeper
from inferbus.control.sweep import CancelSweeper
from inferbus.errors import InferbusError
from inferbus.kafka.backlog import count_lag
from inferbus.kafka.connect import Admin, at_start, open_admin, open_consumer, open_producer
from inferbus.kafka.errors import FORBIDDEN, MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.logs import Logs
from inferbus.kafka.member import GroupMember
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.security.options import security_options
from inferbus.kafka.topics import OwnTopics, exists, partitions_of
from inferbus.kafka.transactor import Transactor
from inferbus.kafka.writer import Writer
from inferbus.worker.assembly import Assembly, Connections
from inferbus.worker.cluster import Lifetime, Needs
from inferbus.worker.control import Control

log = logging.getLogger(__name__)

NO_CONTROL = "running without `inferbus pause`, `resume`, `cancel` and `traffic`, or a copy of its commits"
EXPIRY_CHECK_TIMEOUT = 10.0
AFTER_FAILURE, AFTER_REFUSAL = 0.5, 30.0  # the waits before reading the control topic again


class KafkaCluster:
    # Those of the first engine.
    _admin: Admin
    _own: OwnTopics

    def __init__(self, config: Config, lifetime: Lifetime, topics: Topics | None) -> None:
        """With the name's `topics`, it keeps a copy of its commits there."""
        self._config, self._kafka = config, config.kafka
        self._lifetime = lifetime
        self._topics = topics
        self._is_connected = False
        self._lacking: set[str] = set()

    async def connect(self, group: str, needs: Needs) -> Connections:
        kafka, enter, topics = self._kafka, self._lifetime.enter, self._topics
        admin = await enter(open_admin(kafka))
        # With queues, some topics are idle while others are busy, and neither may wait long for the other.
        consumer = await enter(open_consumer(kafka, group, wait_ms=20 if needs.has_queues else 100))
        if needs.has_queues:
            consumer.prefetch_promptly()
        producer = await enter(open_producer(kafka, fail_fast=True))
        own = OwnTopics(admin, kafka, needs.own_topics)
        await at_start(kafka, own.create)
        self._lifetime.add_task(own.keep())
        if not self._is_connected:
            self._admin, self._own, self._is_connected = admin, own, True
        transactor: Callable[..., Transactor] = Transactor
        if topics and needs.is_exact and await self.offer(topics.checkpoints, CHECKPOINTS_CONFIG, MAY_REPEAT):
            transactor = partial(CopyingTransactor, ExactCopies(admin, topics.checkpoints))
        return Connections(
            GroupMember(consumer, admin, kafka, group, needs.memory),
            Writer(producer, in_order=needs.in_order, own=own),
            # One TLS context and one token serve the producers of all partitions.
            partial(transactor, kafka, group, in_order=needs.in_order, own=own, security=security_options(kafka)),
            Logs(admin, kafka, own),
            partial(recall, admin, kafka, topics, group) if topics else None,
        )

    async def offer(self, topic: str, config: Mapping[str, str], otherwise: str) -> bool:
        try:
            await at_start(self._kafka, lambda: self._own.add(topic, config))
        except InferbusError as error:
            self._do_without(topic, f"{otherwise}: {error}")
            return False
        return True

    async def may_join(self, topic: str, group: str, otherwise: str) -> bool:
        try:
            await committed_offsets(self._admin, group, [TopicPartition(topic, 0)])
        except FORBIDDEN as error:
            self._do_without(group, f"{otherwise}: {explain(error)}")
            return False
        except KafkaError:
            pass  # the engine will wait it out
        return True

    async def has(self, topic: str) -> bool:
        return await at_start(self._kafka, lambda: exists(self._admin, topic))

    async def source_starts(self, step: Step) -> Mapping[TopicPartition, int]:
        """Returns where a new group starts in the source.

        It is settled before the group is joined, so a topic or a partition that appears later is read whole.
        """
        return await at_start(self._kafka, lambda: self._source_starts(step)) if step.source else {}

    async def offsets_reached(self, step: Step) -> Mapping[TopicPartition, int]:
        async def read() -> Mapping[TopicPartition, int]:
            admin, topics = self._admin, self._config.topics(step.model)
            partitions = [TopicPartition(topic, n) for topic in step.inputs for n in await partitions_of(admin, topic)]
            commits = await last_commits(admin, self._kafka, topics, step.group, partitions)
            return {at: offset for at, (offset, _) in commits.items()}

        return await at_start(self._kafka, read)

    async def follow(self, topic: str, since_ms: int | None = None) -> AsyncIterator[list[Record]]:
        if since_ms is not None:
            return self._follow_since(topic, since_ms)
        reader = await self._reader_of(topic)
        return await at_start(self._kafka, lambda: reader.stream(from_beginning=False, follow=True))

    async def lag_meter(self, topic: str, group: str) -> Callable[[], Awaitable[int]]:
        return partial(count_lag, self._admin, await self._reader_of(topic), group)

    @asynccontextmanager
    async def upkeep(self, step: Step, control: Control, assemblies: Sequence[Assembly]) -> AsyncIterator[None]:
        with suppress(KafkaError, InferbusError, TimeoutError):  # the engine will meet the same trouble, and name it
            async with asyncio.timeout(EXPIRY_CHECK_TIMEOUT):
                if warning := await why_served_again(self._admin, self._config, step):
                    log.warning("%s", warning)
        main, first = assemblies[0], TopicPartition(step.reads, 0)
        savers = [CommitSaver(self._admin, control.topic, each.group, each.writer, each.commits) for each in assemblies]
        for saver in savers:
            self._lifetime.add_task(saver.run(control.known_state))
        sweeper = CancelSweeper(self._admin, self._config, step.model, main.writer)
        self._lifetime.add_task(sweeper.run(lambda: control.state, lambda: main.owns(first)))
        topics, retention = self._config.topics(step.model), self._config.owner(step.model).retention
        if retention and step.reads == topics.requests:
            keeper = RetentionKeeper(self._admin, self._config, step.model, retention)
            main.remarks.append(lambda: keeper.problem)
            self._lifetime.add_task(keeper.run(lambda: main.owns(first)))
        yield
        await asyncio.gather(*(saver.save(control.known_state()) for saver in savers))

    async def listen(self, control: Control) -> None:
        while True:
            try:
                if await self.offer(control.topic, CONTROL_CONFIG, NO_CONTROL):
                    await self._read(control)
                    log.warning(
                        "%s has been made anew, so any pause, cancel or share that it held is gone", control.topic
                    )
                    continue
            except MAY_NOT_USE_TOPIC as error:
                self._do_without(control.topic, f"{NO_CONTROL}: {explain(error)}")
            except (KafkaError, InferbusError, TimeoutError) as error:
                log.debug("cannot read %s yet: %r", control.topic, error)
                control.why_unread = str(error) or "Kafka does not answer"
                await asyncio.sleep(AFTER_FAILURE)
                continue
            control.is_awaited = False
            await asyncio.sleep(AFTER_REFUSAL)

    async def _read(self, control: Control) -> None:
        """Returns if the topic is made anew."""
        async with open_reader(self._admin, self._kafka, control.topic) as reader:
            control.start_over()
            ends = await reader.end_offsets()
            async for records in reader.between(await reader.first_offsets(), ends):
                control.hear(records)
            control.caught_up()
            furthest = sum(ends.values())
            reader.stay_put()
            async for records in reader.follow(ends, beat=2):
                control.hear(records)
                if (position := sum((await reader.positions()).values())) < furthest:
                    return
                furthest = position

    async def _follow_since(self, topic: str, since_ms: int) -> AsyncIterator[list[Record]]:
        """Its reader ends with it. The lifetime would close one that a task opened before it cancels that task."""
        async with open_reader(self._admin, self._kafka, topic) as reader:
            async for records in reader.follow(await reader.offsets_at(since_ms)):
                yield records

    async def _reader_of(self, topic: str) -> Reader:
        return await at_start(self._kafka, lambda: self._lifetime.enter(open_reader(self._admin, self._kafka, topic)))

    async def _source_starts(self, step: Step) -> Mapping[TopicPartition, int]:
        source, kafka = step.source, self._kafka
        assert source
        async with open_admin(kafka) as admin:
            if not await partitions_of(admin, source.topic):
                log.warning("the source %s does not exist, or this user may not see it; waiting for it", source.topic)
                return {}
            if source.start == "earliest":
                return {}
            async with open_reader(admin, kafka, source.topic) as reader:
                if await last_commits(admin, kafka, self._topics, step.group, reader.partitions):
                    return {}
                log.info("the group %s has no commit in %s, so it starts at %s", step.group, source.topic, source.start)
                return await (reader.end_offsets() if source.start_ms is None else reader.offsets_at(source.start_ms))

    def _do_without(self, topic: str, why: str) -> None:
        if topic not in self._lacking:
            log.warning("%s", why)
        self._lacking.add(topic)

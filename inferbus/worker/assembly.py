"""Puts an engine together from its parts and its connections."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from inferbus.backends.streaming import ChunkWriter
from inferbus.backends.table.source import SourceTable
from inferbus.backends.traffic import Traffic
from inferbus.config import Config
from inferbus.config.step import EngineSettings
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.queues import Queue
from inferbus.engine.decide.write_order import WriteOrder
from inferbus.engine.delivery.backlog import Backlog, worst_of
from inferbus.engine.delivery.commits import AtLeastOnce, Commits
from inferbus.engine.delivery.retention import Retention
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import Recall, Source
from inferbus.engine.delivery.transactions import ExactlyOnce
from inferbus.engine.engine import Engine
from inferbus.engine.observers.meter import CallMeter, Meter
from inferbus.engine.observers.queues import QueueMeter
from inferbus.engine.ports import Backend, Handler, Logs, Member, Observer, Task, Transactor, Writer
from inferbus.engine.request import MODEL
from inferbus.kafka.records import Checkpoint, TopicPartition
from inferbus.step.formats.usage import UsageLog
from inferbus.worker.activity import Recorder
from inferbus.worker.budgets import Budgets
from inferbus.worker.rescore import Rescorer

log = logging.getLogger(__name__)


class Connections(NamedTuple):
    """An engine's ways into Kafka."""

    member: Member
    writer: Writer
    transactor_for: Callable[[TopicPartition], Transactor]
    logs: Logs
    recall: Recall | None = None

    def transactor_of(self, partition: PartitionOffsets) -> Transactor:
        if partition.group:
            return self.logs.transactor(partition.group, partition.at)
        return self.transactor_for(partition.at)


class Parts(NamedTuple):
    """All that one engine is made of, but for its connections."""

    label: str  # what `status` calls it
    settings: EngineSettings
    group: str
    inputs: Mapping[str, Queue]  # by topic
    own_topics: Mapping[str, Mapping[str, str]]  # with the settings that each is created with
    handler: Handler
    backends: Mapping[Hashable, Backend]
    observers: list[Observer]
    meter: Meter
    inner_meters: Mapping[CallMeter, Backend] = {}  # of branches and variants
    tasks: Sequence[Callable[[Writer], Task]] = ()  # these run beside the engine
    table: SourceTable | None = None
    rescorer: Rescorer | None = None
    budgets: Budgets | None = None
    recorder: Recorder | None = None
    starts: Mapping[TopicPartition, int] = {}  # for partitions that have no commit
    forks: bool = False  # whether outcomes differ in the topics that they pass through
    loads_model: bool = False  # each replica has a model of its own
    traffic: Traffic | None = None
    is_shadow: bool = False
    chunks: ChunkWriter | None = None
    usage_log: UsageLog | None = None


class Assembly:
    """An engine, with what its HTTP endpoints ask of it."""

    def __init__(self, config: Config, parts: Parts, connections: Connections) -> None:
        settings = parts.settings
        source = Source(connections.member, parts.inputs, self._count_loss, parts.starts, connections.recall)
        self._queue_meter = QueueMeter(*parts.meter.labels, source.queues) if len(source.queues) > 1 else None
        retention = Retention(source, connections.member)
        observers = [*parts.observers, retention, *filter(None, [self._queue_meter])]
        commits: Commits = AtLeastOnce(source, connections.writer)
        if is_exact := settings.delivery == "exactly-once":
            commits = ExactlyOnce(source, connections.transactor_of, settings.ordering, config.kafka, parts.forks)
        # A transaction keeps the order of its own writes.
        order = None if settings.ordering == "none" else WriteOrder(settings.ordering, in_waves=not is_exact)
        sink = Sink(commits, config.kafka.commit_interval, observers, order)
        self.engine = Engine(
            settings, source, parts.handler, parts.backends, sink, retention, observers,
            joins_when_ready=parts.loads_model,
        )  # fmt: skip
        if parts.table:
            parts.table.connect(connections.logs)
        if parts.rescorer:
            parts.rescorer.connect(source)
        self.rescorer, self.recorder = parts.rescorer, parts.recorder
        self.group, self.writer = parts.group, connections.writer
        self.label, self.is_shadow, self.traffic = parts.label, parts.is_shadow, parts.traffic
        self.queues, self.cancel = source.queues, self.engine.cancel
        self.unreported_losses: Counter[TopicPartition] = Counter()
        # Each may tell of trouble that does not keep it from serving.
        self.remarks: list[Callable[[], str | None]] = [lambda: self.engine.remark]
        self.why_not_started: str | None = None
        self._parts, self._source = parts, source
        self._backlogs = {Backlog(source, connections.member, topic): queue for topic, queue in parts.inputs.items()}

    async def prepare(self) -> None:
        """Creates the topics whose settings depend on the source."""
        if self._parts.table:
            await self._parts.table.look()

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(task(self.writer)) for task in self._parts.tasks]
            if self.rescorer:
                tasks.append(group.create_task(self.rescorer.run(self.writer)))
            await self.engine.run(stop)
            if self.rescorer:
                await self.rescorer.report_last(self.writer)
            for task in tasks:
                task.cancel()

    def why_not_ready(self) -> str | None:
        return self.why_not_started or self.engine.why_not_ready()

    def commits(self) -> dict[TopicPartition, Checkpoint]:
        return {each.at: each.committed for each in self._source.partitions if each.committed}

    def owns(self, at: TopicPartition) -> bool:
        return any(each.at == at for each in self._source.partitions)

    async def refresh_gauges(self) -> None:
        parts = self._parts
        for meter, backend in {parts.meter: parts.backends[MODEL], **parts.inner_meters}.items():
            meter.show_calls(backend)
        parts.meter.show_work(self._source, parts.settings.stuck_after, is_paused=self.engine.is_paused)
        measures = [(queue, await backlog.measure()) for backlog, queue in self._backlogs.items()]
        parts.meter.show_backlog(worst_of([measure for _, measure in measures]))
        if self._queue_meter:
            for queue in self.queues:
                self._queue_meter.show(queue, worst_of([measure for of, measure in measures if of is queue]))
        if parts.traffic:
            parts.meter.show_shares(parts.traffic.percents, parts.traffic.taken_out)

    async def measure_lag(self) -> int | None:
        """Returns the requests with no outcome in its partitions. An idle engine need not ask Kafka."""
        if self._source.is_idle:
            return 0
        return sum(each.pending for each in self._source.partitions) + (await self.count_unread()).total()

    async def count_unread(self) -> Counter[str]:
        """Returns the records of each queue that wait for this replica in Kafka, as far as Kafka says."""
        counts = Counter[str]()
        for backlog, queue in self._backlogs.items():
            counts[queue.name] += sum(map(len, (await backlog.unread() or {}).values()))
        return counts

    def _count_loss(self, at: TopicPartition, count: int, offsets: range) -> None:
        fate = f"missed by the {self.label}" if self.is_shadow else "lost"
        log.error(
            "%s requests are %s: Kafka deleted offsets %d to %d of %s, partition %d, before they were read",
            f"{count:,}", fate, offsets.start, offsets.stop - 1, *at,
        )  # fmt: skip
        if not self.is_shadow:
            self._parts.meter.lost(count)
            self.unreported_losses[at] += count

"""Puts an engine together from its parts. Only this file knows them all."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import aclosing
from typing import NamedTuple

from inferbus.backends.traffic import Traffic
from inferbus.config import Config
from inferbus.config.forwarder import QueueSettings
from inferbus.config.step import EngineSettings
from inferbus.config.steps import Step
from inferbus.config.topics import in_queue
from inferbus.engine.decide.queues import Queue
from inferbus.engine.decide.write_order import WriteOrder
from inferbus.engine.delivery.backlog import Backlog, worst_of
from inferbus.engine.delivery.commits import AtLeastOnce, Commits
from inferbus.engine.delivery.retention import Retention
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import Recall, Source
from inferbus.engine.delivery.transactions import ExactlyOnce
from inferbus.engine.engine import Engine
from inferbus.engine.observers.events import EventMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import CallMeter, Meter
from inferbus.engine.observers.queues import QueueMeter
from inferbus.engine.ports import Backend, Handler, Logs, Member, Observer, Task, Transactor, Writer
from inferbus.engine.request import MODEL, Attempt
from inferbus.flow.flow import Flow
from inferbus.flow.shadow import Shadow
from inferbus.kafka.records import Checkpoint, TopicPartition
from inferbus.payload.store import open_store
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas
from inferbus.service.announcer import Announcer
from inferbus.service.errands import Lookups, errand_backends, registry_lookups
from inferbus.service.handlers import HandlerBuilder
from inferbus.service.models import BackendBuilder, StepPolicy, observers_of
from inferbus.table.repair import Repairs
from inferbus.table.source import SourceTable

log = logging.getLogger(__name__)


class Connections(NamedTuple):
    """An engine's ways into Kafka."""

    member: Member
    writer: Writer
    transactor_for: Callable[[TopicPartition], Transactor]
    logs: Logs
    recall: Recall | None = None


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
    starts: Mapping[TopicPartition, int] = {}  # for partitions that have no commit
    forks: bool = False  # whether outcomes differ in the topics that they pass through
    loads_model: bool = False  # each replica has a model of its own
    traffic: Traffic | None = None
    is_shadow: bool = False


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
            commits = ExactlyOnce(source, connections.transactor_for, settings.ordering, config.kafka, parts.forks)
        # A transaction keeps the order of its own writes.
        order = None if settings.ordering == "none" else WriteOrder(settings.ordering, in_waves=not is_exact)
        sink = Sink(commits, config.kafka.commit_interval, observers, order)
        self.engine = Engine(
            settings, source, parts.handler, parts.backends, sink, retention, observers,
            joins_when_ready=parts.loads_model,
        )  # fmt: skip
        if parts.table:
            parts.table.connect(connections.logs)
        self._writer = connections.writer
        self.label, self.is_shadow, self.traffic = parts.label, parts.is_shadow, parts.traffic
        self.queues, self.cancel = source.queues, self.engine.cancel
        self.unreported_losses: Counter[TopicPartition] = Counter()
        self.remarks: list[Callable[[], str | None]] = [
            lambda: self.engine.remark
        ]  # each may tell of trouble that does not keep it from serving
        self.why_not_started: str | None = None
        self._parts, self._source = parts, source
        self._backlogs = {Backlog(source, connections.member, topic): queue for topic, queue in parts.inputs.items()}

    async def prepare(self) -> None:
        """Creates the topics whose settings depend on the source."""
        if self._parts.table:
            await self._parts.table.look()

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(task(self._writer)) for task in self._parts.tasks]
            await self.engine.run(stop)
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

    async def count_unread(self) -> Counter[str]:
        """The records of each queue that wait for this replica in Kafka, as far as Kafka says."""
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


def step_parts(
    config: Config,
    step: Step,
    protocols: Mapping[str, ModelProtocol],
    *,
    observers: Sequence[Observer] = (),
    policy: StepPolicy | None = None,
) -> Parts:
    """The parts of a forwarder or a stage, with whatever its service adds."""
    settings, owner, topics = step.settings, config.owner(step.model), config.topics(step.model)
    store, inputs, schemas, flow = (
        open_store(config.payloads),
        _inputs(config, step),
        Schemas(),
        Flow(step.model, owner),
    )
    meter, failures, traffic = Meter(step.model, step.stage), FailureLog(), Traffic(topics.variants, step.stage)
    watching = [*observers_of(config, step.group, meter), failures, *observers]
    lookups, table = registry_lookups(config, step.model, schemas), None
    announcers = [Announcer(step.model, topics.started)] if owner.track_started else []
    tasks = [*(announcer.run for announcer in announcers), *_closing(lookups)]
    if step.source or topics.emits:
        watching.append(EventMeter(step.model, step.stage, topics.emits, counts_skipped=bool(step.source)))
    if owner.source and topics.emits:
        table, requests = SourceTable(owner, topics), in_queue(topics.requests, topics.source_queue)
        repairs = Repairs(
            table, requests, is_fenced=settings.delivery == "exactly-once", reads_source=bool(step.source)
        )
        tasks.append(repairs.run)
        if settings.ordering != "none":
            watching.append(repairs)
    builder = BackendBuilder(
        config, step, step.group, flow, protocols, traffic, policy or StepPolicy(), meter, failures, announcers
    )
    handlers = HandlerBuilder(config, step, flow, protocols, schemas, store)
    return Parts(
        label=step.label,
        settings=settings,
        group=step.group,
        inputs=inputs,
        own_topics={topic: each for topic, each in step.own_topics.items() if not (table and topic in topics.emits)},
        handler=handlers.for_step(table.kind if table else None, prepares=builder.is_plain),
        backends={MODEL: builder.for_step(), **errand_backends(settings, {*inputs.values()}, store, lookups, table)},
        observers=watching,
        meter=meter,
        inner_meters=builder.meters,
        tasks=tasks,
        table=table,
        forks=bool(topics.emits or not topics.has_all_results),
        loads_model=any(each.function for name, each in step.models.items() if "/" not in name),
        traffic=traffic,
    )


def shadows_parts(config: Config, step: Step, protocols: Mapping[str, ModelProtocol], main: Parts) -> list[Parts]:
    """Each shadow has an engine of its own, so that nothing that it does holds up the step."""
    assert main.traffic
    variants = config.topics(step.model).variants
    names = [each.name for each in variants if each.stage == step.stage and each.role == "shadow"]
    return [_shadow_parts(config, step, protocols, name, main.traffic) for name in names]


def _shadow_parts(
    config: Config, step: Step, protocols: Mapping[str, ModelProtocol], name: str, traffic: Traffic
) -> Parts:
    group, flow = config.topics(step.model).shadow_group(name), Flow(step.model, config.owner(step.model))
    store, inputs, schemas = open_store(config.payloads), _inputs(config, step), Schemas()
    meter, failures = Meter(f"{step.model}.shadow.{name}", step.stage), FailureLog(f"shadow {name} of")
    builder = BackendBuilder(
        config, step, group, flow, protocols, traffic, StepPolicy(), meter, failures, is_shadow=True
    )
    of = next(callee for callee in builder.root.walk() if name in callee.variants)
    backend, may_serve = builder.for_shadow(name, of), builder.may_serve(of.variants[name], name)

    def is_wanted(attempt: Attempt) -> bool:
        return may_serve(attempt.query) and bool(backend.cost(attempt))

    shadow = Shadow(name, lambda key: traffic.copies(name, key), is_wanted, of is not builder.root)
    ordering = "none" if step.settings.ordering == "output" else step.settings.ordering
    settings = step.settings.model_copy(update={"drain_timeout": 0.0, "ordering": ordering})
    lookups = registry_lookups(config, step.model, schemas)
    if lookups:
        lookups.by_subject.clear()  # it emits nothing
    return Parts(
        label=f"shadow {name}",
        settings=settings,
        group=group,
        inputs=inputs,
        own_topics={},
        handler=HandlerBuilder(config, step, flow, protocols, schemas, store).for_shadow(shadow),
        backends={MODEL: backend, **errand_backends(settings, {*inputs.values()}, store, lookups, None)},
        observers=[*observers_of(config, group, meter), failures],
        meter=meter,
        tasks=_closing(lookups),
        is_shadow=True,
    )


def _closing(lookups: Lookups | None) -> list[Callable[[Writer], Task]]:
    """Returns a task that closes the registry's connections when it is cancelled."""

    async def close_at_end(_: Writer) -> None:
        assert lookups
        async with aclosing(lookups.registry):
            await asyncio.Future()

    return [close_at_end] if lookups else []


def _inputs(config: Config, step: Step) -> dict[str, Queue]:
    ranks = {name: config.owner(step.model).queues.get(name, QueueSettings()) for name in step.inputs.values()}
    queues = {name: Queue(name, rank.priority, rank.weight) for name, rank in ranks.items()}
    return {topic: queues[name] for topic, name in step.inputs.items()}

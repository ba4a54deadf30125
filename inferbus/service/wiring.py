"""Puts an engine together from its parts. Only this file knows them all."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from inferbus.config import Config
from inferbus.config.step import EngineSettings
from inferbus.config.steps import Step
from inferbus.engine.decide.deadlines import StepDeadlines
from inferbus.engine.delivery.backlog import Backlog, worst_of
from inferbus.engine.delivery.commits import AtLeastOnce, Commits
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import Source
from inferbus.engine.delivery.transactions import ExactlyOnce
from inferbus.engine.engine import Engine
from inferbus.engine.observers.events import EventMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import Meter
from inferbus.engine.ports import Backend, Handler, Member, Observer, Transactor, Writer
from inferbus.engine.request import MODEL, REGISTRY
from inferbus.engine.store import store_backends
from inferbus.kafka.records import TopicPartition
from inferbus.payload.store import open_store
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas
from inferbus.service.handlers import registry_backend, stage_handler
from inferbus.service.models import Models, models_of, observers_of


class Connections(NamedTuple):
    """An engine's ways into Kafka."""

    member: Member
    writer: Writer
    transactor_for: Callable[[TopicPartition], Transactor]


class Parts(NamedTuple):
    """All that one engine is made of, but for its connections."""

    label: str  # what `status` calls it
    settings: EngineSettings
    group: str
    reads: str
    own_topics: Mapping[str, Mapping[str, str]]  # with the settings that each is created with
    handler: Handler
    models: Models
    other_backends: Mapping[str, Backend]
    observers: list[Observer]
    meter: Meter
    protocols: Sequence[ModelProtocol] = ()
    source: str | None = None  # someone else's topic, which it reads too
    starts: Mapping[TopicPartition, int] = {}  # for partitions that have no commit
    forks: bool = False  # whether outcomes differ in the topics that they pass through
    loads_model: bool = False  # each replica has a model of its own

    @property
    def topics(self) -> list[str]:
        return [self.reads, self.source] if self.source else [self.reads]


class Assembly:
    """An engine, with what its HTTP endpoints ask of it."""

    def __init__(self, config: Config, parts: Parts, connections: Connections) -> None:
        settings, source = parts.settings, Source(connections.member, parts.topics, self._count_loss, parts.starts)
        commits: Commits = AtLeastOnce(source, connections.writer)
        if is_exact := settings.delivery == "exactly-once":
            commits = ExactlyOnce(source, connections.transactor_for, settings.ordering, config.kafka, parts.forks)
        sink = Sink(commits, config.kafka.commit_interval, parts.observers)
        backends = {MODEL: parts.models.backend, **parts.other_backends}
        # A transaction keeps the order of outcomes that fork. Without one, the next of a key must wait.
        waits = parts.forks and not is_exact
        self.engine = Engine(
            settings,
            source,
            parts.handler,
            backends,
            sink,
            parts.observers,
            turn_ends_at_ack=waits,
            joins_when_ready=parts.loads_model,
        )
        self.label = parts.label
        self.unreported_losses: Counter[TopicPartition] = Counter()
        self.remarks = [parts.models.remark]  # each may tell of trouble that does not keep it from serving
        self._parts, self._source = parts, source
        self._backlogs = [Backlog(source, connections.member, topic) for topic in parts.topics]

    def why_not_ready(self) -> str | None:
        return self.engine.why_not_ready()

    async def refresh_gauges(self) -> None:
        parts = self._parts
        for meter, backend in {parts.meter: parts.models.backend, **parts.models.branches}.items():
            meter.show_calls(backend)
        parts.meter.show_work(self._source, parts.settings.stuck_after, is_paused=self.engine.is_paused)
        parts.meter.show_backlog(worst_of([await backlog.measure() for backlog in self._backlogs]))

    async def count_unread(self) -> int:
        """The records that wait for this replica in Kafka, or 0 if Kafka does not say."""
        unread = [await backlog.unread() or {} for backlog in self._backlogs]
        return sum(len(offsets) for topic in unread for offsets in topic.values())

    def _count_loss(self, at: TopicPartition, count: int) -> None:
        self._parts.meter.lost(count)
        self.unreported_losses[at] += count


def step_parts(
    config: Config,
    step: Step,
    protocols: Mapping[str, ModelProtocol],
    *,
    observers: Sequence[Observer] = (),
    deadlines: StepDeadlines | None = None,
) -> Parts:
    """The parts of a forwarder or a stage, with whatever its service adds."""
    settings, store = step.settings, open_store(config.payloads)
    meter, failures = Meter(step.model, step.stage), FailureLog()
    watching = [*observers_of(config, step.group, meter), failures, *observers]
    topics, schemas = config.topics(step.model), Schemas()
    if step.source or topics.emits:
        watching.append(EventMeter(step.model, step.stage, topics.emits))
    others: dict[str, Backend] = {**store_backends(store, settings.max_pending_bytes)} if store else {}
    if registry := registry_backend(config, step.model, schemas):
        others[REGISTRY] = registry
    return Parts(
        label=step.label,
        settings=settings,
        group=step.group,
        reads=step.reads,
        own_topics={topic: step.topic_configs.get(topic, {}) for topic in (step.reads, *step.writes)},
        handler=stage_handler(config, step, protocols, schemas, store.is_needed_for if store else None),
        models=models_of(config, step, protocols, deadlines or StepDeadlines(), meter, failures, watching),
        other_backends=others,
        observers=watching,
        meter=meter,
        protocols=list(protocols.values()),
        source=step.source.topic if step.source else None,
        forks=bool(topics.emits or not topics.has_all_results),
        loads_model=any(each.function for each in step.models.values()),
    )

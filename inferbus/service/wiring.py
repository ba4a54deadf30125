"""Puts an engine together from its parts. Only this file knows them all."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from inferbus.config import Config
from inferbus.config.forwarder import QueueSettings
from inferbus.config.step import EngineSettings
from inferbus.config.steps import Step
from inferbus.engine.decide.deadlines import Deadlines, StepDeadlines
from inferbus.engine.decide.queues import Queue
from inferbus.engine.delivery.backlog import Backlog, worst_of
from inferbus.engine.delivery.commits import AtLeastOnce, Commits
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import Source
from inferbus.engine.delivery.transactions import ExactlyOnce
from inferbus.engine.engine import Engine
from inferbus.engine.observers.events import EventMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import Meter
from inferbus.engine.observers.queues import QueueMeter
from inferbus.engine.ports import Backend, Handler, Member, Observer, Transactor, Writer
from inferbus.engine.request import MODEL, REGISTRY
from inferbus.engine.store import store_backends
from inferbus.kafka.records import TopicPartition
from inferbus.payload.store import PayloadStore, open_store
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas
from inferbus.service.handlers import registry_backend, shadow_handler, stage_handler
from inferbus.service.models import ModelMaker, Models, observers_of
from inferbus.variants.traffic import Traffic
from inferbus_schemas.result import label_of

log = logging.getLogger(__name__)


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
    inputs: Mapping[str, Queue]  # by topic
    own_topics: Mapping[str, Mapping[str, str]]  # with the settings that each is created with
    handler: Handler
    models: Models
    other_backends: Mapping[str, Backend]
    observers: list[Observer]
    meter: Meter
    starts: Mapping[TopicPartition, int] = {}  # for partitions that have no commit
    forks: bool = False  # whether outcomes differ in the topics that they pass through
    loads_model: bool = False  # each replica has a model of its own
    traffic: Traffic | None = None
    is_shadow: bool = False


class Assembly:
    """An engine, with what its HTTP endpoints ask of it."""

    def __init__(self, config: Config, parts: Parts, connections: Connections) -> None:
        settings, source = parts.settings, Source(connections.member, parts.inputs, self._count_loss, parts.starts)
        self._queue_meter = QueueMeter(*parts.meter.labels, source.queues) if len(source.queues) > 1 else None
        parts.observers.extend(filter(None, [self._queue_meter]))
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
        self.label, self.is_shadow, self.traffic = parts.label, parts.is_shadow, parts.traffic
        self.queues, self.cancel = source.queues, parts.models.cancel
        self.unreported_losses: Counter[TopicPartition] = Counter()
        self.remarks = [parts.models.remark]  # each may tell of trouble that does not keep it from serving
        self._parts, self._source = parts, source
        self._backlogs = {Backlog(source, connections.member, topic): queue for topic, queue in parts.inputs.items()}

    def why_not_ready(self) -> str | None:
        return self.engine.why_not_ready()

    def owns(self, at: TopicPartition) -> bool:
        return any(each.at == at for each in self._source.partitions)

    async def refresh_gauges(self) -> None:
        parts = self._parts
        for meter, backend in {parts.meter: parts.models.backend, **parts.models.others}.items():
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
    deadlines: StepDeadlines | None = None,
) -> Parts:
    """The parts of a forwarder or a stage, with whatever its service adds."""
    settings, store = step.settings, open_store(config.payloads)
    meter, failures = Meter(step.model, step.stage), FailureLog()
    watching = [*observers_of(config, step.group, meter), failures, *observers]
    topics, inputs, schemas = config.topics(step.model), _inputs(config, step), Schemas()
    if step.source or topics.emits:
        watching.append(EventMeter(step.model, step.stage, topics.emits))
    traffic = Traffic(variant for variant in topics.variants if variant.stage == step.stage)
    must_store, prepares = store.is_needed_for if store else None, not settings.serving_variants
    maker = ModelMaker(config, step, protocols, deadlines or StepDeadlines(), meter, failures, watching)
    return Parts(
        label=step.label,
        settings=settings,
        group=step.group,
        inputs=inputs,
        own_topics=step.own_topics,
        handler=stage_handler(config, step, protocols, schemas, must_store, prepares=prepares),
        models=maker.models(traffic),
        other_backends=_other_backends(config, step, set(inputs.values()), store, schemas),
        observers=watching,
        meter=meter,
        forks=bool(topics.emits or not topics.has_all_results),
        loads_model=any(each.function for each in (step.models.values() if step.forks else [settings])),
        traffic=traffic,
    )


def shadow_parts(
    config: Config, step: Step, protocols: Mapping[str, ModelProtocol], name: str, traffic: Traffic
) -> Parts:
    """The parts of an engine of its own, so that nothing that the shadow does holds up the step."""
    group, label = config.topics(step.model).shadow_group(name), label_of(step.stage, name)
    store, inputs, schemas = open_store(config.payloads), _inputs(config, step), Schemas()
    meter, failures = Meter(f"{step.model}.shadow.{name}", step.stage), FailureLog(f"shadow {name} of")
    watching = [*observers_of(config, group, meter, {"inferbus.variant": name}), failures]
    maker = ModelMaker(config, step, protocols, StepDeadlines(), meter, failures, watching)
    backend = maker.backend(f"the shadow {name}", label, Deadlines(), meter, watching, clients="its copies of requests")
    return Parts(
        label=f"shadow {name}",
        settings=step.settings.model_copy(update={"drain_timeout": 0.0}),
        group=group,
        inputs=inputs,
        own_topics={},
        handler=shadow_handler(config, step, protocols, schemas, store.is_needed_for if store else None, name, traffic),
        models=Models(backend, backend.cancel),
        other_backends=_other_backends(config, step, set(inputs.values()), store, schemas),
        observers=watching,
        meter=meter,
        is_shadow=True,
    )


def _inputs(config: Config, step: Step) -> dict[str, Queue]:
    ranks = {name: config.owner(step.model).queues.get(name, QueueSettings()) for name in step.inputs.values()}
    queues = {name: Queue(name, rank.priority, rank.weight) for name, rank in ranks.items()}
    return {topic: queues[name] for topic, name in step.inputs.items()}


def _other_backends(
    config: Config, step: Step, queues: set[Queue], store: PayloadStore | None, schemas: Schemas
) -> dict[str, Backend]:
    others: dict[str, Backend] = {**store_backends(store, queues, step.settings.max_pending_bytes)} if store else {}
    if registry := registry_backend(config, step.model, schemas):
        others[REGISTRY] = registry
    return others

"""Puts an engine together from its parts. Only this file knows them all."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from inferbus.config import Config, ModelSettings
from inferbus.config.step import EngineSettings
from inferbus.config.steps import Step
from inferbus.engine.backend import ServerBackend
from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.delivery.backlog import Backlog
from inferbus.engine.delivery.commits import AtLeastOnce, Commits
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import Source
from inferbus.engine.delivery.transactions import ExactlyOnce
from inferbus.engine.engine import Engine
from inferbus.engine.health import HealthCheck
from inferbus.engine.model import Model
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import Meter
from inferbus.engine.ports import Backend, CallingBackend, Handler, Member, Observer, Transactor, Writer
from inferbus.engine.request import MODEL
from inferbus.engine.store import store_backends
from inferbus.flow.flow import Flow
from inferbus.flow.handler import LateAnswers, StageHandler, entering
from inferbus.formats.decoder import Decoder
from inferbus.formats.encoder import Encoder
from inferbus.formats.flat_rows import flat_rows
from inferbus.formats.format import FollowUp, Format
from inferbus.formats.native import Native, read_trail
from inferbus.kafka.records import TopicPartition
from inferbus.payload.store import open_store
from inferbus.protocols.base import ModelProtocol

ADVICE = (
    "If the server is well and these requests are bad, `inferbus resume {name}` lets them fail. "
    "So does setting probe_file to a request that it answers, or raising retry.errors_before_pause"
)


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
    server: CallingBackend
    other_backends: Mapping[str, Backend]
    observers: Sequence[Observer]
    meter: Meter


class Assembly:
    """An engine, with what its HTTP endpoints ask of it."""

    def __init__(self, config: Config, parts: Parts, connections: Connections) -> None:
        settings, source = parts.settings, Source(connections.member, [parts.reads], self._count_loss)
        commits: Commits = AtLeastOnce(source, connections.writer)
        if settings.delivery == "exactly-once":
            commits = ExactlyOnce(source, connections.transactor_for, settings.ordering, config.kafka)
        sink = Sink(commits, config.kafka.commit_interval, parts.observers)
        backends = {MODEL: parts.server, **parts.other_backends}
        self.engine = Engine(settings, source, parts.handler, backends, sink, parts.observers)
        self.label = parts.label
        self.unreported_losses: Counter[TopicPartition] = Counter()
        self._parts, self._source, self._backlog = parts, source, Backlog(source, connections.member, parts.reads)

    def why_not_ready(self) -> str | None:
        return self.engine.why_not_ready()

    async def refresh_gauges(self) -> None:
        parts = self._parts
        parts.meter.show_work(self._source, parts.server, parts.settings.stuck_after, is_paused=self.engine.is_paused)
        parts.meter.show_backlog(await self._backlog.measure())

    def _count_loss(self, at: TopicPartition, count: int) -> None:
        self._parts.meter.lost(count)
        self.unreported_losses[at] += count


def native_format(config: Config, step: Step) -> Native:
    keep_partition = step.settings.ordering == "partition"
    return Native(step.model, step.stage, config.topics(step.model), keep_partition=keep_partition)


def observers_of(config: Config, group: str, meter: Meter) -> list[Observer]:
    if not config.tracing.enabled:
        return [meter]
    from inferbus.engine.observers.spans import Spans
    from inferbus.telemetry.tracing import start_exporting

    start_exporting(config.tracing, group)
    return [meter, Spans(group)]


def step_parts(
    config: Config,
    step: Step,
    protocol: ModelProtocol,
    format: Format,
    *,
    follow_ups: Sequence[FollowUp] = (),
    observers: Sequence[Observer] = (),
    deadlines: Deadlines | None = None,
) -> Parts:
    """The parts of a forwarder or a stage, with whatever its service adds."""
    settings, store = step.settings, open_store(config.payloads)
    meter, model = Meter(step.model, step.stage), Model(protocol)
    watching = [*observers_of(config, step.group, meter), FailureLog(), *observers]
    health = HealthCheck(model.readiness, meter.counting_probes(model.probe) if settings.probe_file else None)
    return Parts(
        label=step.label,
        settings=settings,
        group=step.group,
        reads=step.reads,
        own_topics={topic: step.topic_configs.get(topic, {}) for topic in (step.reads, *step.writes)},
        handler=_stage_handler(config, step, protocol, format, follow_ups, store.is_needed_for if store else None),
        server=ServerBackend("the model", settings, model, watching, health, deadlines, ADVICE.format(name=step.model)),
        other_backends=store_backends(store, settings.max_pending_bytes) if store else {},
        observers=watching,
        meter=meter,
    )


def _stage_handler(
    config: Config,
    step: Step,
    protocol: ModelProtocol,
    format: Format,
    follow_ups: Sequence[FollowUp],
    must_store: Callable[[bytes | None], bool] | None,
) -> StageHandler:
    native, pipeline = native_format(config, step), config.pipelines.get(step.model)
    owner, flow = pipeline or config.models[step.model], Flow(step.model, pipeline)
    index = flow.names.index(step.stage)
    late_answers: LateAnswers = "deliver"
    if pipeline:
        late_answers = "mark" if (pipeline.stages[index].drop or pipeline.drop) == "never" else "drop"
    reshapes = format.unwrap, None if index or flow.starts_as_is else entering(flow)
    decoder = Decoder(
        protocol,
        native.topics,
        deadline=owner.deadline,
        callbacks=owner.allow.callbacks if isinstance(owner, ModelSettings) else None,
        has_store=must_store is not None,
        read_headers=read_trail if index else format.read_headers,
        reshapes=[reshape for reshape in reshapes if reshape],
    )
    rows = [flat_rows(native, native.topics.rows)] if native.topics.rows else []
    return StageHandler(
        decoder,
        Encoder(native, format, [*rows, *follow_ups]),
        flow,
        index,
        topic_of=native.topics.stage,
        late_answers=late_answers,
        must_store=must_store if format.stores_outputs else None,
    )

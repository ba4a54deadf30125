"""Passes records through a name's real handlers and backends, with no Kafka, and with canned answers for its models.

`inferbus test` follows a record to its end. `check --sample` and `batch --dry-run` stop where a model would be called.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Hashable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from inferbus.backends.fork import UNNEEDED
from inferbus.config import Config, ModelSettings, StepSettings
from inferbus.config.events import WITH_SCHEMAS, EmitSettings
from inferbus.config.forwarder import HookSettings
from inferbus.config.stage import BranchSettings, branches_of, each_of, variants_of
from inferbus.config.steps import all_steps
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.health import State
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.ports import Backend, Transactor
from inferbus.engine.request import MODEL, Batch, Failure, Request, Write
from inferbus.errors import InferbusError
from inferbus.kafka.records import Record, TopicPartition
from inferbus.payload.media import Body
from inferbus.protocols import protocols_of
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target
from inferbus.registry.schemas import Schemas, codec_class, subjects_of
from inferbus.runtime.clock import epoch_ms
from inferbus.step.formats.format import Inference
from inferbus.transport.faults import Cause, Fault
from inferbus.worker.assembly import Parts
from inferbus.worker.wiring import step_parts
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode, Timing

S = TypeVar("S", bound=StepSettings)

# Is given a model's label and the number of its input. It returns the answer, or the words of a failure.
Answers = Callable[[str, int], Reply | str]

_TICK = 0.001


class Sent(NamedTuple):
    given: Body  # as the config's mapping made it
    prepared: Body  # as the protocol would send it


@dataclass
class Outcome:
    sent: defaultdict[str, list[Sent]] = field(default_factory=lambda: defaultdict(list))  # by the model's label
    borne: dict[str, Failure] = field(default_factory=dict)  # of the branches and variants that it went on without
    warnings: list[logging.LogRecord] = field(default_factory=list)
    emitted: list[Write] = field(default_factory=list)
    request: Inference | None = None  # at its last stage. It is None if it stopped where a model would be called.


def record_of(topic: str, key: bytes | None, value: bytes | None, headers: h.Headers = ()) -> Record:
    return Record(topic, 0, 0, epoch_ms(), 0, key, value, None, len(key or b""), len(value or b""), headers)


@asynccontextmanager
async def open_trial(
    config: Config, name: str, variant: str | None = None, answers: Answers | None = None
) -> AsyncIterator["Trial"]:
    """`variant` serves every request, whatever its role. With no `answers`, no model is ever called."""
    trial = Trial(_for_trial(config, name, variant, is_whole=bool(answers)), name, answers)
    try:
        yield trial
    finally:
        await trial.close()


class Trial:
    def __init__(self, config: Config, name: str, answers: Answers | None) -> None:
        self.config, self.schemas, self.outcome = config, Schemas(), Outcome()
        self.answers = answers
        self._emits = config.topics(name).emits
        self._protocols: list[ModelProtocol] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._connected: set[Backend] = set()
        self._parts: dict[str, Parts] = {}  # by each topic that the step reads
        for subject in (each for emit in config.owner(name).emit for each in subjects_of(emit) if each):
            from inferbus.registry.client import load_file  # httpx is slow to import

            self.schemas.add_subject(subject, 0, codec_class(subject.kind)(load_file(subject), subject.message))
        for step in all_steps(config):
            protocols = {label: _Canned(label, real, self) for label, real in protocols_of(step).items()}
            parts = step_parts(config, step, protocols, schemas=self.schemas, failures=_Borne(self))
            if parts.table:
                parts.table.connect(_NoHistory())
            self._protocols += protocols.values()
            self._parts |= dict.fromkeys(step.inputs, parts)
            if not answers:
                break

    async def serve(self, record: Record) -> Outcome:
        outcome = self.outcome = Outcome()
        while True:
            with _captured_log(outcome.warnings.append):
                request, writes = await self._serve_at(self._parts[record.topic], record)
            outcome.request = request
            outcome.emitted += [write for write in writes if write.topic in self._emits]
            if not (request and request.next_topic and self.answers):
                return outcome
            hop = next(write for write in writes if write.topic == request.next_topic)
            record = record_of(hop.topic, hop.key, hop.value, hop.headers)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for protocol in self._protocols:
            await protocol.close()

    async def _serve_at(self, parts: Parts, record: Record) -> tuple[Inference | None, list[Write]]:
        partition = PartitionOffsets(TopicPartition(record.topic, record.partition), queue=parts.inputs[record.topic])
        plan = parts.handler.admit(partition, [record], epoch_ms())
        while plan.attempts:
            ((needed, attempts),) = plan.attempts.items()
            backend = await self._backend(parts, needed)
            backend.submit(attempts, epoch_ms())
            if not (done := await self._done(backend, attempts, may_call=bool(self.answers) or needed != MODEL)):
                return None, []
            plan = parts.handler.finish(needed, done, epoch_ms())
        writes = [each for write in plan.writes for each in (write, *write.all_following())]
        return cast(Inference, plan.ended[0]), [each for write in writes for each in (*write.beside, write)]

    async def _backend(self, parts: Parts, needed: Hashable) -> Backend:
        """Starts a backend only when it is needed, so that no registry is asked in vain."""
        if (backend := parts.backends[needed]) not in self._connected:
            self._connected.add(backend)
            may_call = bool(self.answers) or needed != MODEL
            self._tasks += map(asyncio.create_task, backend.connect(lambda: may_call, lambda: None))
            models = [backend, *parts.inner_meters.values()] if needed == MODEL else []
            while any(each.health.state is State.STARTING for each in models):
                await asyncio.sleep(_TICK)
        return backend

    async def _done(self, backend: Backend, attempts: Batch, *, may_call: bool) -> Batch:
        """Returns the attempts when they have ended. Those that would need a call that is not allowed are given up."""
        for _ in range(4):  # wrappers do no I/O, and pass a failure up by one layer each time they are asked
            if done := backend.take_done(epoch_ms()):
                return done
        if not may_call:
            backend.withdraw(dict.fromkeys(attempts, UNNEEDED), epoch_ms(), hang_up=True)
        while not (done := backend.take_done(epoch_ms())):
            if problem := backend.health.problem:
                raise InferbusError(problem)
            await asyncio.sleep(_TICK)
        return done if may_call else []


class _Canned(ModelProtocol):
    """Checks a request as the real protocol does, and notes it in place of sending it."""

    def __init__(self, label: str, real: ModelProtocol, trial: Trial) -> None:
        super().__init__(real.target.model, real.settings)
        self._label, self._real, self._trial = label, real, trial
        self.target, self.methods, self.versioned = real.target, real.methods, real.versioned

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        query, sent = self._real.prepare(target, body, content_type), self._trial.outcome.sent[self._label]
        sent.append(Sent(Body(body, content_type), Body(query.body, query.content_type)))
        return Query(query.target, query.body, query.content_type, parsed=len(sent) - 1)

    async def call(self, query: Query) -> Reply:
        assert self._trial.answers
        if isinstance(answer := self._trial.answers(self._label, query.parsed), str):
            raise Fault(Cause.REJECTED, answer, code=ErrorCode.MODEL_ERROR)
        return answer

    def model_in(self, body: bytes) -> str | None:
        return self._real.model_in(body)

    def without_model(self, body: bytes) -> bytes:
        return self._real.without_model(body)

    async def readiness(self) -> Readiness:
        return Readiness(True)

    async def close(self) -> None:
        await self._real.close()


class _Borne(FailureLog):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    def inner_ended(self, request: Request, name: str, timing: Timing, failure: Failure | None) -> None:
        if failure:
            self._trial.outcome.borne[name] = failure


class _NoHistory:
    """Kafka as a table sees it in a trial: nothing has been read or emitted before."""

    async def create(self, topic: str, config: Mapping[str, str]) -> None:
        pass

    async def cleanup_policy(self, topic: str) -> str | None:
        return None

    async def extents(self, topic: str) -> Mapping[TopicPartition, range]:
        return {}

    async def read(self, at: TopicPartition, offsets: range) -> AsyncGenerator[list[Record]]:
        yield []

    async def tail(self, topics: Collection[str], starts: Mapping[TopicPartition, int]) -> AsyncGenerator[list[Record]]:
        while True:
            yield []

    def transactor(self, group: str, at: TopicPartition) -> Transactor:
        raise NotImplementedError("a trial commits nothing")

    async def committed(self, group: str, at: TopicPartition) -> int:
        return 0


@contextmanager
def _captured_log(keep: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Hands over the warnings about a config's mapping, and hides what a service would say of its calls."""

    def keeps(record: logging.LogRecord) -> bool:
        if record.name.startswith("inferbus.step"):
            keep(record)
        return record.levelno >= logging.ERROR

    logger, handler = logging.getLogger("inferbus"), logging.StreamHandler()
    handler.addFilter(keeps)
    logger.addHandler(handler)
    propagated, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated


def _for_trial(config: Config, name: str, variant: str | None, *, is_whole: bool) -> Config:
    """Returns a config of that name alone, without whatever would wait, or reach outside this process.

    A whole trial reads no registry either, so its events are given in JSON.
    """
    owner = config.owner(name)
    changes: dict[str, Any] = {"hooks": HookSettings(), "track_started": False, "flat_rows": False, "deadline": None}
    changes["emit"] = [_without_registry(emit, keeps_files=is_whole) for emit in owner.emit]
    if not is_whole:  # or a key's records would wait for each other, since none is ever written
        changes["emit"] = [emit.model_copy(update={"tombstones": False}) for emit in changes["emit"]]
    if owner.source and is_whole:
        formats = {key: "json" for key in ("format", "key_format") if getattr(owner.source, key) in WITH_SCHEMAS}
        changes["source"] = owner.source.model_copy(update=formats)
    alone: dict[str, Any] = {"models": {}, "pipelines": {}, "tracing": Config().tracing, "payloads": Config().payloads}
    if isinstance(owner, ModelSettings):
        alone["models"] = {name: _tried(owner, variant, is_whole=is_whole).model_copy(update=changes)}
    else:
        changes["stages"] = [_tried(stage, variant, is_whole=is_whole) for stage in owner.stages]
        alone["pipelines"] = {name: owner.model_copy(update=changes)}
    return config.model_copy(update=alone)


def _tried(settings: S, variant: str | None, *, is_whole: bool) -> S:
    """Returns the settings to run a trial with.

    In a trial that is not whole, nothing is optional, so that a mapping's failure shows at once.
    """
    retry = settings.retry.model_copy(update={"backoff": _TICK, "max_backoff": _TICK})
    changes: dict[str, Any] = {"retry": retry, "probe_file": None, "max_wait": 0.0}
    changes |= dict.fromkeys(("max_calls_per_second", "tokens_per_minute", "requests_per_minute"))
    if each_of(settings) and not is_whole:
        changes["optional_items"] = False
    if isinstance(settings, BranchSettings):
        changes |= {"wait": None, "optional": settings.optional and is_whole}
    if branches := branches_of(settings):
        changes["parallel"] = [_tried(branch, variant, is_whole=is_whole) for branch in branches]
        changes |= {} if is_whole else {"join": "all"}
    if variants := variants_of(settings):
        roles: dict[str, dict[str, Any]] = {name: {} for name, each in variants.items() if each.fallback}
        if variant and variant in variants:
            roles[variant] = {"share": 100.0, "shadow": None, "fallback": False}
        changes["variants"] = {
            name: _tried(variants[name], variant, is_whole=is_whole).model_copy(update=role)
            for name, role in roles.items()
        }
    return settings.model_copy(update=changes)


def _without_registry(emit: EmitSettings, *, keeps_files: bool) -> EmitSettings:
    """Returns an entry that writes plain JSON, if only the registry has its schema."""
    changes: dict[str, Any] = {}
    if emit.has_value_schema and not (keeps_files and emit.schema_file):
        changes |= {"format": "json", "schema_file": None, "subject": None, "message": None}
    if emit.has_key_schema and not (keeps_files and emit.key_schema):
        changes |= {"key_format": "json", "key_schema": None}
    return emit.model_copy(update=changes)

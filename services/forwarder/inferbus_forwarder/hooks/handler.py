"""Runs a hook on an engine of its own, which gives it concurrency, timeouts, retries and safe commits."""

import logging
from collections.abc import Sequence
from typing import Protocol

from inferbus.config import Config
from inferbus.config.step import EngineSettings
from inferbus.engine.backend import ServerBackend
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.observers.meter import Meter
from inferbus.engine.ports import Observer, Server
from inferbus.engine.request import MODEL, Call, Failure, Plan, Request
from inferbus.kafka.records import Record, position_of
from inferbus.payload import media
from inferbus.protocols.base import Query, Target
from inferbus.service.wiring import Parts, observers_of
from inferbus.telemetry import metrics
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)

DONE = [media.Body(b"", media.TEXT)]  # a hook's reply to its one request


class Hook(Server, Protocol):
    async def close(self) -> None: ...


class HookHandler:
    """Each record of the hook's topic is one call, and its outcome is written nowhere."""

    def __init__(self, name: str) -> None:
        self._target = Target(name, None, "predict")

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        return Plan({MODEL: [self._request(partition, record, now_ms) for record in records]})

    def finish(self, backend: str, requests: list[Request], now_ms: int) -> Plan:
        return Plan(ended=requests)

    def _request(self, partition: PartitionOffsets, record: Record, now_ms: int) -> Request:
        request_id = h.find(record.headers, h.ID) or position_of(record).encode()
        query = Query(self._target, record.value or b"", media.JSON)
        return Request(record, partition, request_id, record.timestamp if record.timestamp > 0 else now_ms, query)


class HookMeter(Observer):
    """Counts a hook's calls and outcomes, and logs those that failed."""

    def __init__(self, model: str, name: str) -> None:
        self._model = model
        self._name = name

    def calling(self, call: Call) -> None:
        metrics.HOOK_ATTEMPTS.labels(self._model, self._name).inc()

    def delivered(self, requests: Sequence[Request]) -> None:
        for request in requests:
            status = "ok"
            if isinstance(request.answer, Failure):
                status = "failed"
                log.warning(
                    "hook %s failed for request %r: %s", self._name, h.as_text(request.id), request.answer.message
                )
            metrics.HOOK_OUTCOMES.labels(self._model, self._name, status).inc()


def hook_parts(config: Config, model: str, name: str, hook: Hook) -> Parts:
    forwarder, topics = config.models[model], config.topics(model)
    hooks, group = forwarder.hooks, f"{topics.group}.hook.{name}"
    retry = forwarder.retry.model_copy(update={"attempts": hooks.attempts, "backoff": hooks.backoff, "max_backoff": 60})
    own = {"concurrency": hooks.concurrency, "timeout": hooks.timeout, "drain_timeout": forwarder.drain_timeout}
    settings = EngineSettings().model_copy(update=own | {"retry": retry})
    meter = Meter(f"{model}.hook.{name}", name)
    observers = [*observers_of(config, group, meter), HookMeter(model, name)]
    return Parts(
        settings=settings,
        group=group,
        reads=topics.hook(name),
        own_topics={},  # its topic is the forwarder's
        handler=HookHandler(name),
        server=ServerBackend(f"the hook {name}", settings, hook, observers),
        other_backends={},
        observers=observers,
        meter=meter,
    )

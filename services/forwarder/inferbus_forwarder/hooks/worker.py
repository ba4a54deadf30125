"""Runs a hook on the shared engine, which gives it concurrency, timeouts, retries and safe commits."""

import logging
from abc import abstractmethod
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from inferbus.config import Config, StepSettings
from inferbus.config.steps import Step
from inferbus.engine.engine import Engine
from inferbus.engine.request import Failure, Outcome, Request
from inferbus.engine.route import Route
from inferbus.formats.decoder import Fields, Intake
from inferbus.formats.encoder import Outlet
from inferbus.kafka.records import Message
from inferbus.payload import media
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target
from inferbus.service.run import open_engine
from inferbus.telemetry import metrics
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)


class Hook(ModelProtocol):
    """To its engine, a hook is a model that is always ready."""

    def __init__(self, config: Config, model: str, name: str) -> None:
        forwarder = config.models[model]
        hooks = forwarder.hooks
        retry = forwarder.retry.model_copy(
            update={"attempts": hooks.attempts, "backoff": hooks.backoff, "max_backoff": 60}
        )
        own = {"concurrency": hooks.concurrency, "timeout": hooks.timeout, "drain_timeout": forwarder.drain_timeout}
        super().__init__(name, StepSettings(url="http://hook").model_copy(update=own | {"retry": retry}))
        self._config = config
        self._labels = model, name

    @abstractmethod
    async def run(self, value: bytes) -> None:
        """Handles one record of the hook's topic. Raises Fault."""

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        return Query(target, body, content_type)

    async def call(self, query: Query) -> Reply:
        metrics.HOOK_ATTEMPTS.labels(*self._labels).inc()
        await self.run(query.body)
        return Reply(b"", media.TEXT)

    async def readiness(self) -> Readiness:
        return Readiness(True)

    def open_engine(self) -> AbstractAsyncContextManager[Engine]:
        model, name = self._labels
        topics = replace(self._config.topics(model), rows=None)
        route = Route(_AsWritten(self, topics, None), _Tally(model, name, topics, keep_partition=False))
        step = Step(f"{model}.hook.{name}", name, self.settings, topics.hook(name), f"{topics.group}.hook.{name}")
        return open_engine(self._config, step, self, route)


class _AsWritten(Intake):
    """A hook's record wraps a request and its result, so the limits on a request do not fit it."""

    def fill(self, request: Request, fields: Fields, value: bytes | None) -> None:
        request.id = fields.get(h.ID) or request.id
        request.query = self.prepare(request, self.protocol.target, value or b"", media.JSON)


class _Tally(Outlet):
    """A hook's outcome is counted and logged, and written nowhere."""

    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        if isinstance(outcome.answer, Failure):
            log.warning(
                "hook %s failed for request %r: %s", self.stage, h.as_text(outcome.request.id), outcome.answer.message
            )
        status = "failed" if isinstance(outcome.answer, Failure) else "ok"
        metrics.HOOK_OUTCOMES.labels(self.model, self.stage, status).inc()
        return []

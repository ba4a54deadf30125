"""`max_lag`: keeps a stage from fetching while the next one is too far behind.

It asks Kafka and not the next stage, since a dead stage says nothing.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from time import monotonic

from inferbus.engine.ports import Observer
from inferbus.engine.request import Request
from inferbus.errors import InferbusError
from inferbus.kafka.errors import KafkaError, explain
from inferbus.runtime.waits import WakeUp
from inferbus.step.formats.format import Inference
from inferbus.telemetry import metrics

log = logging.getLogger(__name__)

INTERVAL, LEAST_INTERVAL = 0.5, 0.05
SAY_AFTER = 5.0  # a busy stage is held back and let go many times a second


class LagLimit(Observer):
    def __init__(self, pipeline: str, stage: str, most: int, next_stages: Mapping[str, tuple[str, str]]) -> None:
        """`next_stages` has each topic that a request may go to next, with its stage and its queue."""
        self._gauge = metrics.HELD_BACK.labels(pipeline, stage)
        self._most = most
        self._next = next_stages
        self._lags = dict.fromkeys(next_stages, 0)
        self._written = dict.fromkeys(next_stages, 0)  # since those were measured
        self._held_at: float | None = None
        self._unknown: str | None = None
        self._said: str | None = None
        self._is_due = WakeUp()

    def finished(self, requests: Sequence[Request]) -> None:
        for request in requests:
            if isinstance(request, Inference) and request.next_topic in self._written:
                self._written[request.next_topic] += 1
        if self._behind():
            self._is_due.set()

    def remark(self) -> str | None:
        if self._held_at is not None and monotonic() >= self._held_at + SAY_AFTER and (topics := self._behind()):
            (stage, queue), has_queues = self._next[topics[0]], len({queue for _, queue in self._next.values()}) > 1
            behind = f"{stage} is {self._lags[topics[0]]:,} requests behind"
            of = f" of the queue {queue}" if has_queues else ""
            return f"it fetches nothing{of}, since {behind} and max_lag is {self._most:,}"
        return self._unknown

    async def run(self, lag_of: Callable[[str], Awaitable[int]], hold_back: Callable[[Collection[str]], None]) -> None:
        while True:
            await self._measure(lag_of)
            holds = bool(self._behind())
            self._held_at = (self._held_at or monotonic()) if holds else None
            hold_back({self._next[topic][1] for topic in self._behind()})
            self._gauge.set(holds)
            if bool(remark := self.remark()) != bool(self._said):
                log.warning("%s", remark or "it fetches within max_lag again")
            self._said = remark
            await asyncio.sleep(LEAST_INTERVAL)
            if not holds or remark:
                await self._is_due.sleep(INTERVAL)

    async def _measure(self, lag_of: Callable[[str], Awaitable[int]]) -> None:
        """Measures the next stage's lag.

        If Kafka does not say, the stage goes on. A limit that cannot be checked must not stop it for good.
        """
        self._written = dict.fromkeys(self._next, 0)
        try:
            self._lags, self._unknown = {topic: await lag_of(topic) for topic in self._next}, None
        except (KafkaError, InferbusError, TimeoutError) as error:
            why = explain(error) if isinstance(error, KafkaError) else str(error) or "Kafka does not answer"
            self._lags, self._unknown = dict.fromkeys(self._next, 0), f"max_lag is not being kept: {why}"

    def _behind(self) -> list[str]:
        return [topic for topic, lag in self._lags.items() if lag + self._written[topic] > self._most]

"""Keeps the metrics of one engine."""

from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from inferbus.engine.backend import ServerBackend
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Observer
from inferbus.engine.request import Call, Failure, Request
from inferbus.kafka.records import Record
from inferbus.protocols.base import Readiness
from inferbus.telemetry.metrics import StepMetrics


class Meter(Observer):
    def __init__(self, model: str, stage: str) -> None:
        self._metrics = StepMetrics(model, stage)

    def received(self, records: Sequence[Record]) -> None:
        self._metrics.received.inc(len(records))

    def called(self, call: Call, seconds: float) -> None:
        first = call.batch[0]
        self._metrics.batch_size.observe(len(call.batch))
        self._metrics.queue_time.observe(max(0, first.start_ms - (first.entered_ms or first.arrival_ms)) / 1000)
        self._metrics.model_time.observe(seconds)

    def retrying(self, call: Call) -> None:
        if call.fault:
            self._metrics.count_retries(call.fault.cause.name.lower(), len(call.batch))

    def delivered(self, requests: Sequence[Request]) -> None:
        failures = [request.answer for request in requests if type(request.answer) is Failure]
        for failure in failures:
            self._metrics.count_failure(failure.status, failure.code)
        self._metrics.ok.inc(len(requests) - len(failures))

    def counting_probes(self, probe: Callable[[], Awaitable[Readiness]]) -> Callable[[], Awaitable[Readiness]]:
        def counted() -> Awaitable[Readiness]:
            self._metrics.probes.inc()
            return probe()

        return counted

    async def refresh_gauges(self, source: Source, backend: ServerBackend, stuck_after: float) -> None:
        throttle, stuck_at = backend.scheduler.throttle, monotonic() - stuck_after
        self._metrics.in_flight.set(throttle.in_flight)
        self._metrics.concurrency.set(int(throttle.limit))
        self._metrics.pending.set(sum(partition.pending for partition in source.partitions))
        self._metrics.stuck.set(sum(partition.pending_since(stuck_at) for partition in source.partitions))
        self._metrics.paused.set(backend.problem is not None)
        if (lag := await source.lag()) is not None:
            self._metrics.lag.set(lag)

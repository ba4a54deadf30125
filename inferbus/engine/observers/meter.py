"""Keeps the metrics of one engine."""

from collections.abc import Awaitable, Callable, Sequence
from math import nan
from time import monotonic

from inferbus.engine.delivery.backlog import Measure
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import CallingBackend, Observer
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

    def lost(self, count: int) -> None:
        self._metrics.lost.inc(count)

    def show_work(self, source: Source, backend: CallingBackend, stuck_after: float, *, is_paused: bool) -> None:
        (running, limit), stuck_at = backend.calls, monotonic() - stuck_after
        self._metrics.in_flight.set(running)
        self._metrics.concurrency.set(limit)
        self._metrics.pending.set(sum(partition.pending for partition in source.partitions))
        self._metrics.stuck.set(sum(partition.pending_since(stuck_at) for partition in source.partitions))
        self._metrics.paused.set(backend.problem is not None)
        self._metrics.operator_paused.set(is_paused)

    def show_backlog(self, measure: Measure) -> None:
        gauges = self._metrics.lag, self._metrics.oldest, self._metrics.retention
        for gauge, value in zip(gauges, measure, strict=True):
            gauge.set(nan if value is None else value)

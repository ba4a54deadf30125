"""Keeps the metrics of one engine."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from math import nan
from time import monotonic

from inferbus.engine.delivery.backlog import Measure
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Backend, Failures, Observer
from inferbus.engine.request import Call, Request
from inferbus.kafka.records import Record
from inferbus.protocols.base import Readiness
from inferbus.telemetry.metrics import SHARE, TAKEN_OUT, TOKENS, CallMetrics, StepMetrics
from inferbus_schemas.result import Usage, label_of

CALLS_AT_ONCE = 256  # a histogram takes many for little more than one


class CallMeter(Observer):
    """Of one model's calls."""

    def __init__(self, metrics: CallMetrics) -> None:
        self._of_calls = metrics
        self._calls: list[tuple[int, int, float]] = []  # not yet in the histograms: size, wait in ms, and seconds

    def called(self, call: Call, seconds: float) -> None:
        first = call.batch[0]
        self._calls.append(
            (len(call.batch), first.start_ms - (first.request.entered_ms or first.request.arrival_ms), seconds)
        )
        if len(self._calls) >= CALLS_AT_ONCE:
            self._observe_calls()

    def retrying(self, call: Call) -> None:
        if call.fault:
            self._of_calls.count_retries(call.fault.cause.name.lower(), len(call.batch))

    def count_tokens(self, usage: Usage) -> None:
        TOKENS.labels(*self._of_calls.labels, "prompt").inc(usage.prompt_tokens)
        TOKENS.labels(*self._of_calls.labels, "completion").inc(usage.total_tokens - usage.prompt_tokens)

    def counting_probes(self, probe: Callable[[], Awaitable[Readiness]]) -> Callable[[], Awaitable[Readiness]]:
        def counted() -> Awaitable[Readiness]:
            self._of_calls.probes.inc()
            return probe()

        return counted

    def show_calls(self, backend: Backend) -> None:
        self._observe_calls()
        running, limit = backend.calls
        self._of_calls.in_flight.set(running)
        self._of_calls.concurrency.set(limit)
        self._of_calls.paused.set(backend.health.problem is not None)

    def _observe_calls(self) -> None:
        calls, metrics = self._calls, self._of_calls
        metrics.batch_size.observe_all([size for size, _, _ in calls])
        metrics.queue_time.observe_all([waited_ms / 1000 if waited_ms > 0 else 0 for _, waited_ms, _ in calls])
        metrics.model_time.observe_all([seconds for _, _, seconds in calls])
        self._calls.clear()


class Meter(CallMeter):
    """Of a whole step."""

    def __init__(self, model: str, stage: str) -> None:
        self._metrics = StepMetrics(model, stage)
        self.labels = model, stage
        super().__init__(self._metrics)

    def received(self, records: Sequence[Record]) -> None:
        self._metrics.received.inc(len(records))

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        for _, failure in failures:
            self._metrics.count_failure(failure.status, failure.code)
        self._metrics.ok.inc(len(requests) - len(failures))

    def lost(self, count: int) -> None:
        self._metrics.lost.inc(count)

    def show_work(self, source: Source, stuck_after: float, *, is_paused: bool) -> None:
        stuck_at = monotonic() - stuck_after
        self._metrics.pending.set(sum(partition.pending for partition in source.readings))
        self._metrics.stuck.set(sum(partition.pending_since(stuck_at) for partition in source.partitions))
        self._metrics.operator_paused.set(is_paused)

    def show_backlog(self, measure: Measure) -> None:
        gauges = self._metrics.lag, self._metrics.oldest, self._metrics.retention
        for gauge, value in zip(gauges, measure, strict=True):
            gauge.set(nan if value is None else value)

    def show_shares(self, percents: Mapping[str, float], taken_out: Collection[str]) -> None:
        model, stage = self.labels
        for name, percent in percents.items():
            SHARE.labels(model, label_of(stage, name)).set(percent / 100)
            TAKEN_OUT.labels(model, label_of(stage, name)).set(name in taken_out)

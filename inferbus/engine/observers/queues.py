"""Keeps the metrics of each of a step's queues."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import nan

from inferbus.engine.decide.queues import Queue
from inferbus.engine.delivery.backlog import Measure
from inferbus.engine.ports import Failures, Observer
from inferbus.engine.request import Request
from inferbus.telemetry import metrics


class QueueMeter(Observer):
    def __init__(self, model: str, stage: str, queues: Iterable[Queue]) -> None:
        self._step = model, stage
        self._outcomes = {queue.name: metrics.QUEUE_OUTCOMES.labels(model, stage, queue.name) for queue in queues}

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        for queue, count in Counter([request.partition.queue.name for request in requests]).items():
            self._outcomes[queue].inc(count)

    def show(self, queue: Queue, measure: Measure) -> None:
        values = measure.lag, measure.oldest_seconds, queue.is_paused
        for gauge, value in zip((metrics.QUEUE_LAG, metrics.QUEUE_OLDEST, metrics.QUEUE_PAUSED), values, strict=True):
            gauge.labels(*self._step, queue.name).set(nan if value is None else value)

"""Counts the events that were no requests, and the records that were emitted."""

from collections import Counter
from collections.abc import Iterable, Sequence

from inferbus.engine.ports import Failures, Observer
from inferbus.engine.request import Plan, Request
from inferbus.telemetry import metrics


class EventMeter(Observer):
    def __init__(self, model: str, stage: str, emits: Iterable[str]) -> None:
        self._skipped = {why: metrics.SKIPPED.labels(model, stage, why) for why in ("tombstone", "filtered")}
        self._emitted = {topic: metrics.EMITTED.labels(model, stage, topic) for topic in emits}

    def planned(self, plan: Plan) -> None:
        for why, count in Counter([request.skipped_as for request in plan.skipped]).items() if plan.skipped else ():
            self._skipped[why].inc(count)

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        for topic, count in Counter([topic for request in requests for topic in request.emitted]).items():
            self._emitted[topic].inc(count)

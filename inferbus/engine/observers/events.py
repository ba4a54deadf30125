"""Counts the events that were no requests, and the records that were emitted."""

from collections import Counter
from collections.abc import Iterable, Sequence

from inferbus.engine.ports import Observer
from inferbus.engine.request import Request
from inferbus.telemetry import metrics


class EventMeter(Observer):
    def __init__(self, model: str, stage: str, emits: Iterable[str], *, counts_skipped: bool) -> None:
        reasons = ("tombstone", "filtered", "message") if counts_skipped else ()
        self._skipped = {why: metrics.SKIPPED.labels(model, stage, why) for why in reasons}
        self._emitted = {topic: metrics.EMITTED.labels(model, stage, topic) for topic in emits}

    def finished(self, requests: Sequence[Request]) -> None:
        requests = [request for request in requests if not request.partition.revoked]
        for why, count in Counter([request.skipped_as for request in requests if request.skipped_as]).items():
            if why in self._skipped:
                self._skipped[why].inc(count)
        for topic, count in Counter([topic for request in requests for topic in request.emitted]).items():
            self._emitted[topic].inc(count)

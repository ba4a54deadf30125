"""Counts how branches and variants end, and their items."""

from collections.abc import Iterable

from prometheus_client import Counter

from inferbus.engine.ports import Observer
from inferbus.engine.request import Failure, Request
from inferbus.telemetry import metrics
from inferbus_schemas.result import Timing, label_of

_STATUSES = "ok", "failed", "down", "late", "unneeded"


class BranchMeter(Observer):
    def __init__(self, model: str, stage: str, branches: Iterable[str], ends: Counter = metrics.BRANCHES) -> None:
        self._model = model
        self._ends = {
            (branch, status): ends.labels(model, label_of(stage, branch), status)
            for branch in branches
            for status in _STATUSES
        }

    def branch_ended(self, request: Request, timing: Timing, failure: Failure | None) -> None:
        if name := timing.branch or timing.variant:
            self._ends[name, timing.missing or "ok"].inc()
        if timing.items:
            labels = self._model, timing.label
            metrics.ITEMS.labels(*labels).inc(timing.items)
            metrics.FAILED_ITEMS.labels(*labels).inc(timing.failed_items)

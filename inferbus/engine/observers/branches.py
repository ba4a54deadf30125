"""Counts how branches and variants end, and the items of lists."""

from collections.abc import Iterable

from prometheus_client import Counter

from inferbus.engine.ports import Observer
from inferbus.engine.request import Failure, Request
from inferbus.telemetry import metrics
from inferbus_schemas.result import Timing, label_of

_STATUSES = "ok", "failed", "down", "late", "unneeded"


class BranchMeter(Observer):
    def __init__(self, model: str, stage: str, names: Iterable[str], ends: Counter) -> None:
        self._ends = {
            (name, status): ends.labels(model, label_of(stage, name), status) for name in names for status in _STATUSES
        }

    def inner_ended(self, request: Request, name: str, timing: Timing, failure: Failure | None) -> None:
        self._ends[name, timing.missing or "ok"].inc()


class ItemMeter(Observer):
    def __init__(self, model: str, stage: str) -> None:
        self._items, self._failed = metrics.ITEMS.labels(model, stage), metrics.FAILED_ITEMS.labels(model, stage)

    def inner_ended(self, request: Request, name: str, timing: Timing, failure: Failure | None) -> None:
        self._items.inc(timing.items or 0)
        self._failed.inc(timing.failed_items)

"""Logs failures at a bounded rate: the first of each kind at once, and then how many more there were."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from inferbus.engine.ports import Failures, Observer
from inferbus.engine.request import Call, Failure, Request
from inferbus.telemetry.causes import gist, one_line
from inferbus_schemas import headers as h
from inferbus_schemas.result import Timing

log = logging.getLogger(__name__)

SUMMARY_INTERVAL = 10.0
MAX_KINDS = 10  # so at most twice as many lines in an interval, and one for all other kinds
KIND_KEPT = 60.0


@dataclass(slots=True)
class _Kind:
    words: str
    seen_at: float
    unsaid: int = 0


class FailureLog(Observer):
    def __init__(self, subject: str = "request") -> None:
        """`subject` stands before an id in the log."""
        self._subject = subject
        self._kinds: dict[tuple[str, str], _Kind] = {}
        self._others = _Kind("of other kinds", 0.0)
        self._summary_at = monotonic()

    def retrying(self, call: Call) -> None:
        if call.fault:
            self._note(call.batch[0].request, "will be called again", call.fault.summary)

    def inner_ended(self, request: Request, name: str, timing: Timing, failure: Failure | None) -> None:
        if failure:
            lost = "an item" if timing.missing is None else "the answer"
            self._note(request, f"goes on without {lost} of {name}", failure.message)

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        for request, failure in failures:
            status = f"HTTP {failure.http_status}: " if failure.http_status else ""
            self._note(request, f"ended as {failure.code}", status + failure.message)

    def tick(self, now: float, *, is_last: bool = False) -> None:
        if now < self._summary_at + SUMMARY_INTERVAL and not is_last:
            return
        for kind in (*self._kinds.values(), self._others):
            if kind.unsaid:
                log.warning("%s more in the last %.0fs: %s", f"{kind.unsaid:,}", now - self._summary_at, kind.words)
                kind.unsaid = 0
        self._kinds = {key: kind for key, kind in self._kinds.items() if now < kind.seen_at + KIND_KEPT}
        if len(self._kinds) >= MAX_KINDS:  # makes room, or a new cause could stay unnamed for ever
            del self._kinds[min(self._kinds, key=lambda key: self._kinds[key].seen_at)]
        self._summary_at = now

    def _note(self, request: Request, fate: str, message: str) -> None:
        key = fate, gist(message)
        if key not in self._kinds and len(self._kinds) < MAX_KINDS:
            self._kinds[key] = _Kind(f"{fate}: {one_line(message)}", monotonic())
            log.warning("%s %.100r %s", self._subject, h.as_text(request.id), self._kinds[key].words)
        else:
            kind = self._kinds.get(key, self._others)
            kind.unsaid, kind.seen_at = kind.unsaid + 1, monotonic()

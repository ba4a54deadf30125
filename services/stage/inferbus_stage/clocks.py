"""Notices a clock that is ahead of this host's, from timestamps that lie in the future.

A clock that is behind looks like a delay, and cannot be told from one. But stages hear each other,
so the one that is behind sees the others as ahead.
"""

import logging
from collections.abc import Sequence

from inferbus.engine.ports import Observer
from inferbus.kafka.records import Record
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry import metrics

log = logging.getLogger(__name__)

WINDOW_MS = 60_000


class ClockWatch(Observer):
    def __init__(self, pipeline: str, stage: str, tolerance: float) -> None:
        self._gauge = metrics.CLOCK_SKEW.labels(pipeline, stage)
        self._tolerance_ms = tolerance * 1000
        self._ahead_ms = 0
        self._window_ends_ms = 0

    def received(self, records: Sequence[Record]) -> None:
        self.saw(max([record.timestamp for record in records], default=0))

    def saw(self, timestamp_ms: int) -> None:
        now_ms = epoch_ms()
        ahead_ms, new_window = max(0, timestamp_ms - now_ms), now_ms >= self._window_ends_ms
        if new_window:
            self._ahead_ms, self._window_ends_ms = 0, now_ms + WINDOW_MS
        if ahead_ms > self._tolerance_ms >= self._ahead_ms:
            log.warning(
                "another host's clock is %d ms or more ahead, so deadlines are off by that much; check NTP", ahead_ms
            )
        if new_window or ahead_ms > self._ahead_ms:
            self._ahead_ms = ahead_ms
            self._gauge.set(ahead_ms / 1000)

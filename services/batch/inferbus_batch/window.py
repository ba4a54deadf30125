"""How many requests a job keeps in flight. No I/O.

Too few leave the model idle. Too many wait in Kafka, and a deadline runs while they do. So the window
grows until requests begin to wait, and then holds the wait near a target.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

USUAL_CALLS, MOST_SHARED = 16, 10_000
LONGEST_TRANSIT_MS = 500.0
SHARED_WAIT_MS, SHARED_WAIT_IN_CALLS = 100, 0.5


class Pacing(Protocol):
    @property
    def size(self) -> int: ...

    def observe(self, results: int, waited_ms: float, in_flight: int, served_ms: float = 0) -> None: ...


class Window:
    def __init__(self, least: int, most: int, target_wait_ms: float, wait_in_calls: float = 0) -> None:
        """For a slow model, the target is `wait_in_calls` times the length of a call, if that is more."""
        self._wait_in_calls = wait_in_calls
        self._least, self._most = min(least, most), most
        self._target_wait_ms = target_wait_ms
        self._size = float(self._least)
        self._growth = 1.0  # doubling, until the first cut
        self._results_until_cut = 0

    @property
    def size(self) -> int:
        return int(self._size)

    def observe(self, results: int, waited_ms: float, in_flight: int, served_ms: float = 0) -> None:
        target_ms = max(self._target_wait_ms, self._wait_in_calls * served_ms)
        self._results_until_cut -= results
        if waited_ms <= target_ms:
            if in_flight >= self._size / 2:  # a window that is not in use has shown nothing
                self._size = min(self._most, self._size + results * self._growth)
        elif self._results_until_cut <= 0:
            self._results_until_cut = in_flight  # those were sent before this cut
            self._size = max(self._least, self._size * max(0.5, target_ms / waited_ms))
            self._growth = 0.1


class SharedWindows:
    """Gives the jobs that use one topic equal parts of one window, so that a new job starts at its full share."""

    def __init__(self) -> None:
        self._shares: dict[str, _Share] = {}

    @contextmanager
    def share(self, topic: str, calls: int | None) -> Iterator[Pacing]:
        """`calls` is how many the name makes at once, if that is known. The window is never smaller."""
        share = self._shares.setdefault(topic, _Share(calls or USUAL_CALLS))
        share.jobs += 1
        try:
            yield share
        finally:
            share.jobs -= 1
            if not share.jobs:
                del self._shares[topic]


class _Share:
    def __init__(self, least: int) -> None:
        self._window = Window(least, MOST_SHARED, SHARED_WAIT_MS, SHARED_WAIT_IN_CALLS)
        self._transit_ms = LONGEST_TRANSIT_MS
        self.jobs = 0

    @property
    def size(self) -> int:
        return -(-self._window.size // self.jobs)

    def observe(self, results: int, waited_ms: float, in_flight: int, served_ms: float = 0) -> None:
        # The shortest wait is the way through Kafka, which a smaller window would not shorten.
        self._transit_ms = max(0, min(self._transit_ms, waited_ms))
        self._window.observe(results, waited_ms - self._transit_ms, in_flight * self.jobs, served_ms)

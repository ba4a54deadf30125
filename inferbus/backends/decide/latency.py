"""How long a model's calls take, by batch size, from its latest calls.

Where it does not know, it guesses low. A low guess costs one late call and teaches it; a high guess
would drop the very requests that could correct it. For the same reason it forgets everything after
a spell with no calls, so it can never stay locked on a latency that no longer holds.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from statistics import fmean, median_low
from typing import NamedTuple

KEPT_CALLS = 24
FEWEST_CALLS = 3  # a model's first calls are often slow
MEMORY_MS = 2000


class _Call(NamedTuple):
    size: int
    took_ms: int
    waited_ms: int
    ended_ms: int


class Latency:
    def __init__(self) -> None:
        self._calls: deque[_Call] = deque(maxlen=KEPT_CALLS)
        self._curve: tuple[list[int], list[float]] | None = None

    def observe(self, size: int, took_ms: int, waited_ms: int, now_ms: int) -> None:
        self._forget_if_stale(now_ms - took_ms)
        self._calls.append(_Call(size, max(0, took_ms), max(0, waited_ms), now_ms))
        self._curve = None

    def typical(self, size: int, now_ms: int) -> float:
        """Returns the usual time of a call of that size. It is never less for a larger batch."""
        self._forget_if_stale(now_ms)
        if len(self._calls) < FEWEST_CALLS:
            return 0.0
        sizes, times = self._curve = self._curve or self._fit()
        index = bisect_left(sizes, size)
        if index == len(sizes):
            return times[-1]
        share = (size - sizes[index - 1]) / (sizes[index] - sizes[index - 1])
        return times[index - 1] + share * (times[index] - times[index - 1])

    def safe(self, size: int, now_ms: int) -> float:
        """Returns a call's time with a margin, for a slower call than most and for writing out its outcome."""
        typical = self.typical(size, now_ms)
        return typical and typical * 1.2 + 10

    def needs(self, now_ms: int) -> tuple[float, float]:
        """Returns the least that a request needs to get through this stage, and what makes that very likely."""
        if not self.typical(1, now_ms):
            return 0.0, 0.0
        waits = sorted(call.waited_ms for call in self._calls)
        call = self.safe(max(call.size for call in self._calls), now_ms)
        # A standing queue is left out. Earlier stages would starve it, and then it would vanish.
        return self.typical(1, now_ms), call + min(waits[len(waits) * 9 // 10], call) + 10

    def when_busy(self, max_wait_ms: float, now_ms: int) -> tuple[float, float] | None:
        """Returns the mean size and time of the calls that came from a standing queue, if there have been some."""
        self._forget_if_stale(now_ms)
        calls = [call for call in self._calls if call.waited_ms > call.took_ms + max_wait_ms]
        if len(calls) < FEWEST_CALLS:
            return None
        return fmean([call.size for call in calls]), median_low([call.took_ms for call in calls])

    def _fit(self) -> tuple[list[int], list[float]]:
        by_size: defaultdict[int, list[int]] = defaultdict(list)
        for call in self._calls:
            by_size[call.size].append(call.took_ms)
        sizes = [0, *sorted(by_size)]
        times = [0.0, *(float(median_low(by_size[size])) for size in sizes[1:])]
        for index in reversed(range(len(times) - 1)):
            times[index] = min(times[index], times[index + 1])
        return sizes, times

    def _forget_if_stale(self, now_ms: int) -> None:
        if self._calls and abs(now_ms - self._calls[-1].ended_ms) > max(MEMORY_MS, 2 * self._calls[-1].took_ms):
            self._calls.clear()

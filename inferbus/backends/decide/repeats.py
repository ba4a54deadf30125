"""Calls that wait to be made again: plain retries, and suspects.

A suspect is a request that was in flight at two crashes or more. Suspects run beside normal traffic, in groups that
shrink with each further crash and grow as suspects are served, so a rolling restart costs little. One that is down to
a group of its own gets a head start on all other calls, which shows whether it alone brings the server down.
"""

import heapq
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from inferbus.backends.decide.retry import CRASHES_TO_SUSPECT
from inferbus.engine.decide.queues import Queue
from inferbus.engine.request import Attempt, Batch, Call


class _Waiting(NamedTuple):
    due: float
    size: int  # small halves go first, so that the first successes come early
    arrival: int
    call: Call

    @property
    def queue(self) -> Queue:
        return self.call.batch[0].partition.queue


class Repeats:
    def __init__(self) -> None:
        self._retries: list[_Waiting] = []
        self._suspects: list[_Waiting] = []
        self._arrivals = count()
        self._on_trial: dict[Call, int] = {}  # running suspects, with the size of group that each allows
        self._cleared = 0  # suspects that have been served since the last crash
        self.quiet_until = 0.0  # during a head start

    def __bool__(self) -> bool:
        return bool(self._retries or self._suspects)

    def __iter__(self) -> Iterator[Attempt]:
        return (attempt for waiting in self._retries + self._suspects for attempt in waiting.call.batch)

    def add(self, call: Call, due: float) -> None:
        queue = self._suspects if call.batch[0].crashes >= CRASHES_TO_SUSPECT else self._retries
        heapq.heappush(queue, _Waiting(due, len(call.batch), next(self._arrivals), call))

    def take(self, now: float, concurrency: float, may_call: Callable[[Queue], bool]) -> Call | None:
        """Returns a call that is due, of a queue that may have one. Its end must be told to `ended`."""
        if self._suspects and (call := self._take_suspect(now, concurrency, may_call)):
            return call
        if not (self._retries and self._retries[0].due <= now):
            return None
        if may_call(self._retries[0].queue):
            return heapq.heappop(self._retries).call
        if not (
            chosen := min((each for each in self._retries if each.due <= now and may_call(each.queue)), default=None)
        ):
            return None
        self._retries.remove(chosen)
        heapq.heapify(self._retries)
        return chosen.call

    def served(self, call: Call) -> None:
        self._cleared += call in self._on_trial

    def crashed(self) -> None:
        self._cleared = 0

    def ended(self, call: Call) -> None:
        if self._on_trial.pop(call, None) and call.head_start:
            self.quiet_until = 0.0

    def due_times(self) -> list[float]:
        return [self.quiet_until, *(waiting.due for waiting in self._retries[:1] + self._suspects)]

    def remove(self, unwanted: Callable[[Attempt], bool]) -> Batch:
        removed: Batch = []
        for queue in (self._retries, self._suspects):
            for waiting in queue:
                if found := [attempt for attempt in waiting.call.batch if unwanted(attempt)]:
                    waiting.call.batch = [attempt for attempt in waiting.call.batch if attempt not in found]
                    removed += found
            if removed:
                queue[:] = sorted(waiting for waiting in queue if waiting.call.batch)
        return removed

    def _take_suspect(self, now: float, concurrency: float, may_call: Callable[[Queue], bool]) -> Call | None:
        due = (waiting for waiting in self._suspects if waiting.due <= now and may_call(waiting.queue))
        if not (likeliest := max(due, key=lambda each: (each.call.batch[0].crashes, -each.arrival), default=None)):
            return None
        call = likeliest.call
        group = max(1, int(concurrency) // 2 >> 2 * (call.batch[0].crashes - CRASHES_TO_SUSPECT)) + self._cleared
        if len(self._on_trial) >= min([group, *self._on_trial.values()]):
            return None
        self._suspects.remove(likeliest)
        heapq.heapify(self._suspects)
        self._on_trial[call] = group
        if group == 1 and call.head_start:
            self.quiet_until = now + call.head_start
        return call

"""The three values of `drop`, for one model.

Dropping only what is already late fails under overload: the head of a long queue always has a moment
left, so every request is served, and served too late. `predictive` chooses what to serve instead.

- A request that cannot finish even alone is dropped at once.
- If a full batch would make a member late, the batch shrinks, as long as the queue can afford it.
- If it cannot, small batches would only lose more. Then the most urgent are dropped, and the largest
  batch that is safely on time is served.
"""

from itertools import islice
from math import ceil, inf

from inferbus.backends.decide.latency import Latency
from inferbus.engine.decide.deadlines import Deadlines, time_left
from inferbus.engine.request import Attempt, Batch
from inferbus_stage.downstream import Downstream


class Late(Deadlines):
    """Every policy learns its latency, since an earlier stage may want to know it."""

    def __init__(self, downstream: Downstream) -> None:
        self.latency = Latency()
        self.busy_ms = 0
        self.concurrency = 1.0
        self._downstream = downstream

    def observe(self, batch: Batch, concurrency: float) -> None:
        first, self.concurrency = batch[0], concurrency
        self.busy_ms += first.end_ms - first.start_ms
        self.latency.observe(
            len(batch), first.end_ms - first.start_ms, first.start_ms - first.request.entered_ms, first.end_ms
        )


class Predictive(Late):
    _least_at, _least = 0, 0.0

    def is_hopeless(self, attempt: Attempt, now_ms: int) -> bool:
        if now_ms != self._least_at:  # once for a whole fetch or sweep
            self._least_at, self._least = now_ms, self.latency.typical(1, now_ms) + self._downstream.needs(now_ms)[0]
        return time_left(attempt, now_ms) < self._least

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, Batch]:
        least, safe = self._downstream.needs(now_ms)
        if min(time_left(attempt, now_ms) for attempt in islice(queue, size)) >= self.latency.safe(size, now_ms) + safe:
            return size, []
        if hopeless := [attempt for attempt in islice(queue, size) if self.is_hopeless(attempt, now_ms)]:
            return size, hopeless
        shrunk = self._largest_on_time(queue, size, now_ms, least)
        if self._can_afford(queue, shrunk, size, now_ms, safe):
            return shrunk, []
        return (
            self._safest_batch(queue, size, now_ms, safe)
            or self._safest_batch(queue, size, now_ms, least)
            or (shrunk, [])
        )

    def _largest_on_time(self, queue: Batch, size: int, now_ms: int, later: float) -> int:
        left = inf
        for count, attempt in enumerate(islice(queue, size), start=1):
            left = min(left, time_left(attempt, now_ms))
            if count > 1 and self.latency.safe(count, now_ms) + later > left:
                return count - 1
        return size

    def _can_afford(self, queue: Batch, first: int, size: int, now_ms: int, later: float) -> bool:
        """Whether the end of the queue is still on time after a first batch of that size."""
        if first == len(queue):
            return True
        rounds = ceil((len(queue) - first) / size / self.concurrency)
        took = self.latency.typical(first, now_ms) / self.concurrency + rounds * self.latency.typical(size, now_ms)
        return took + later <= time_left(queue[-1], now_ms)

    def _safest_batch(self, queue: Batch, size: int, now_ms: int, later: float) -> tuple[int, Batch] | None:
        while size:
            needed, passed_over, chosen = self.latency.safe(size, now_ms) + later, [], 0
            for attempt in queue:
                if time_left(attempt, now_ms) < needed:
                    passed_over.append(attempt)
                elif (chosen := chosen + 1) == size:
                    return size, passed_over
            size = max(chosen, size * 3 // 4)
        return None


POLICIES: dict[str, type[Late]] = {"predictive": Predictive, "late": Late, "never": Late}  # which gets no deadlines

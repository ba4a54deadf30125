"""The three values of `drop`.

Dropping only what is already late fails under overload: the head of a long queue always has a moment
left, so every request is served, and served too late. `predictive` chooses what to serve instead.

- A request that cannot finish even alone is dropped at once.
- If a full batch would make a member late, the batch shrinks, as long as the queue can afford it.
- If it cannot, small batches would only lose more. Then the most urgent are dropped, and the largest
  batch that is safely on time is served.
"""

from collections.abc import Iterable
from itertools import islice
from math import ceil, inf

from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.request import Batch, Request
from inferbus_schemas.stages import Report
from inferbus_stage.latency import Latency

REPORT_KEPT_MS = 2000


class Late(Deadlines):
    """Every policy learns its latency, since an earlier stage may want to know it."""

    def __init__(self, later_stages: Iterable[str]) -> None:
        """`later_stages` are those that every request must pass."""
        self.latency = Latency()
        self.busy_ms = 0
        self.concurrency = 1.0
        self._later: dict[str, tuple[Report, int] | None] = dict.fromkeys(later_stages)

    def observe(self, batch: Batch, concurrency: float) -> None:
        first, self.concurrency = batch[0], concurrency
        self.busy_ms += first.end_ms - first.start_ms
        self.latency.observe(len(batch), first.end_ms - first.start_ms, first.start_ms - first.entered_ms, first.end_ms)

    def hear(self, report: Report, now_ms: int) -> None:
        held = self._later.get(report.stage)
        # An idle replica has nothing to say, and must not drown out a busy one.
        if report.stage in self._later and (report.safe_ms or not held):
            self._later[report.stage] = report, now_ms

    def later_needs(self, now_ms: int) -> tuple[float, float]:
        reports = [held[0] for held in self._later.values() if held and abs(now_ms - held[1]) <= REPORT_KEPT_MS]
        return sum(report.least_ms for report in reports), sum(report.safe_ms for report in reports)


class Never(Late):
    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        return False


class Predictive(Late):
    _least_at, _least = 0, 0.0

    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        if now_ms != self._least_at:  # once for a whole fetch or sweep
            self._least_at, self._least = now_ms, self.latency.typical(1, now_ms) + self.later_needs(now_ms)[0]
        return _time_left(request, now_ms) < self._least

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, list[Request]]:
        least, safe = self.later_needs(now_ms)
        if (
            min(_time_left(request, now_ms) for request in islice(queue, size))
            >= self.latency.safe(size, now_ms) + safe
        ):
            return size, []
        if hopeless := [request for request in islice(queue, size) if self.is_hopeless(request, now_ms)]:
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
        for count, request in enumerate(islice(queue, size), start=1):
            left = min(left, _time_left(request, now_ms))
            if count > 1 and self.latency.safe(count, now_ms) + later > left:
                return count - 1
        return size

    def _can_afford(self, queue: Batch, first: int, size: int, now_ms: int, later: float) -> bool:
        """Whether the end of the queue is still on time after a first batch of that size."""
        if first == len(queue):
            return True
        rounds = ceil((len(queue) - first) / size / self.concurrency)
        took = self.latency.typical(first, now_ms) / self.concurrency + rounds * self.latency.typical(size, now_ms)
        return took + later <= _time_left(queue[-1], now_ms)

    def _safest_batch(self, queue: Batch, size: int, now_ms: int, later: float) -> tuple[int, list[Request]] | None:
        while size:
            needed, passed_over, chosen = self.latency.safe(size, now_ms) + later, [], 0
            for request in queue:
                if _time_left(request, now_ms) < needed:
                    passed_over.append(request)
                elif (chosen := chosen + 1) == size:
                    return size, passed_over
            size = max(chosen, size * 3 // 4)
        return None


POLICIES: dict[str, type[Late]] = {"predictive": Predictive, "late": Late, "never": Never}


def _time_left(request: Request, now_ms: int) -> float:
    return inf if request.deadline_ms is None else request.deadline_ms - now_ms

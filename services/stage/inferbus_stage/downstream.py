"""What the later stages need of a request's time, and how long it would wait in their queues.

Reports come too seldom to steer by. So between them each queue is forecast: it grows by what this stage admits, and
shrinks at the rate that its stage has reported.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from inferbus_schemas.stages import Report

REPORT_KEPT_MS = 2000


class Wait(NamedTuple):
    """A queue on a request's way, as the request would find it. All are milliseconds."""

    wait: float = 0.0  # until the request has been served
    full: float = 0.0  # a shorter wait might leave the model idle
    least: float = 0.0  # what its stage needs with no queue
    safe: float = 0.0


@dataclass(slots=True)
class LaterStage:
    reports: dict[str, tuple[Report, int]] = field(default_factory=dict)  # by replica, with when each was heard
    latest: Report | None = None
    heard_ms: int = 0
    rate: float = 0.0  # requests a millisecond, of all replicas
    full: float = 0.0
    level: float = 0.0  # the requests that it will serve before a new one, wherever they are now
    level_ms: int = 0

    def is_heard(self, now_ms: int) -> bool:
        return abs(now_ms - self.heard_ms) <= REPORT_KEPT_MS

    def current(self, now_ms: int) -> list[Report]:
        self.reports = {name: held for name, held in self.reports.items() if abs(now_ms - held[1]) <= REPORT_KEPT_MS}
        return [report for report, _ in self.reports.values()]

    def hear(self, report: Report, now_ms: int) -> list[Report]:
        """Returns the current report of each replica."""
        self.drain(now_ms)
        self.reports[report.replica], self.latest, self.heard_ms = (report, now_ms), report, now_ms
        replicas = self.current(now_ms)
        self.rate, self.full = sum(each.rate for each in replicas) / 1000, sum(each.full for each in replicas)
        return replicas

    def drain(self, now_ms: int) -> None:
        self.level, self.level_ms = max(0.0, self.level - self.rate * max(0, now_ms - self.level_ms)), now_ms

    def queue(self, now_ms: int) -> Wait:
        if not (self.latest and self.is_heard(now_ms)):
            return Wait()
        self.drain(now_ms)
        wait, full = (self.level / self.rate, self.full / self.rate) if self.rate else (0.0, 0.0)
        return Wait(wait, full, self.latest.least_ms, self.latest.safe_ms)


class Downstream:
    def __init__(self, stage: str = "", later_stages: Iterable[str] = (), *, is_first: bool = True) -> None:
        """`later_stages` are those that every request must pass, in order."""
        self.offered = 0
        self._stage = stage
        self._own = LaterStage()
        self._later = {name: LaterStage() for name in later_stages}
        self._weight = 1.0  # the requests that all replicas admit, for each one that this replica does
        # A later stage leaves less margin, or it would drop what the first has admitted and paid for.
        self._caution = 1.0 if is_first else 0.4

    def hear(self, report: Report, held: float, now_ms: int) -> None:
        """`held` is the number of requests that this replica has admitted and not yet passed on."""
        if report.stage == self._stage:
            self._own.reports[report.replica] = report, now_ms
        # An idle replica has nothing to say, and must not drown out a busy one.
        if not ((stage := self._later.get(report.stage)) and report.safe_ms):
            return
        stage.hear(report, now_ms)
        if report.rate > 0:
            share = report.rate / 1000 / stage.rate
            stage.level += share * (held * self._weight + self._between(stage, now_ms) - stage.level) + report.waiting

    def tell(self, own: Report, now_ms: int) -> None:
        """Takes this replica's own report, to find its share of the stage's traffic."""
        others = [
            each.offered for each in self._own.current(now_ms) if each.replica != own.replica and each.offered > 0
        ]
        # A quiet replica must not take its next request for a flood.
        self._weight = 1 + min(len(others), sum(others) / own.offered if own.offered else len(others))

    def needs(self, now_ms: int) -> tuple[float, float]:
        """Returns the least that a request needs for the later stages, and what makes it very likely to get through."""
        reports = [stage.latest for stage in self._later.values() if stage.latest and stage.is_heard(now_ms)]
        return sum(report.least_ms for report in reports), sum(report.safe_ms for report in reports)

    def admits(self, time_left: float, own: Wait, now_ms: int) -> bool:
        """Whether a request would get through every queue in time. One that would is counted into them."""
        queues = [own, *(stage.queue(now_ms) for stage in self._later.values())]
        margins = [queue.least + self._caution * (queue.safe - queue.least) for queue in queues]
        on_the_way = 0.0
        for index, queue in enumerate(queues):
            # A queue drains while the request is on its way there, and a short one is needed to fill the batches.
            if queue.wait > on_the_way + queue.full and queue.wait + sum(margins[index:]) > time_left:
                return False
            on_the_way += queue.safe
        for stage in self._later.values():
            stage.level += self._weight if stage.rate and stage.is_heard(now_ms) else 0
        return True

    def _between(self, stage: LaterStage, now_ms: int) -> float:
        """Returns the requests in the stages between this one and that."""
        waiting = 0.0
        for each in self._later.values():
            if each is stage:
                break
            waiting += sum(report.waiting for report in each.current(now_ms))
        return waiting

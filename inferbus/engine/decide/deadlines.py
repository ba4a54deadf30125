"""When a request is no longer worth a call. A stage has policies that look further ahead."""

from math import inf

from inferbus.engine.request import Attempt, Batch, Failure, Request
from inferbus_schemas.result import ErrorCode


class Deadlines:
    """Drops an attempt once its deadline has passed."""

    def is_hopeless(self, attempt: Attempt, now_ms: int) -> bool:
        return attempt.is_late(now_ms)

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, Batch]:
        """Returns how many of a queue should go now, at most `size`, and which should be dropped first."""
        return size, []

    def observe(self, batch: Batch, concurrency: float) -> None:
        """Learns from a call that succeeded, and from how many may now run at once."""


def time_left(timed: Attempt | Request, now_ms: int) -> float:
    return inf if timed.deadline_ms is None else timed.deadline_ms - now_ms


def missed(timed: Attempt | Request, now_ms: int) -> Failure:
    """Returns the outcome of a request that is dropped."""
    left = (timed.deadline_ms or 0) - now_ms
    why = f"its deadline passed {-left} ms ago" if left < 0 else f"it could not finish in the {left} ms it had left"
    return Failure(ErrorCode.DEADLINE_EXCEEDED, why)

"""When a request is no longer worth a call. A stage has policies that look further ahead."""

from inferbus.engine.request import Batch, Failure, Request
from inferbus_schemas.result import ErrorCode


class Deadlines:
    """Drops a request once its deadline has passed."""

    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        return request.is_late(now_ms)

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, list[Request]]:
        """How many of a queue should go now, at most `size`, and which should be dropped first."""
        return size, []

    def observe(self, batch: Batch, concurrency: float) -> None:
        """Learns from a call that succeeded, and from how many may now run at once."""


def missed(request: Request, now_ms: int) -> Failure:
    """The outcome of a request that is dropped."""
    left = (request.deadline_ms or 0) - now_ms
    why = f"its deadline passed {-left} ms ago" if left < 0 else f"it could not finish in the {left} ms it had left"
    return Failure(ErrorCode.DEADLINE_EXCEEDED, why)

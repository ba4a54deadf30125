"""When a request is no longer worth a call. A stage has policies that look further ahead."""

from collections.abc import Callable, Mapping
from math import inf

from inferbus.engine.request import Batch, Failure, Request
from inferbus_schemas.result import ErrorCode


class Deadlines:
    """Drops a request once its deadline has passed."""

    judges_all = False  # whether it must also be asked about requests with no deadline

    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        return request.is_late(now_ms)

    def admits(self, request: Request, now_ms: int) -> bool:
        """Is asked once, when a request comes."""
        return not self.is_hopeless(request, now_ms)

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, list[Request]]:
        """How many of a queue should go now, at most `size`, and which should be dropped first."""
        return size, []

    def observe(self, batch: Batch, concurrency: float) -> None:
        """Learns from a call that succeeded, and from how many may now run at once."""


class Ignored(Deadlines):
    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        return False


class StepDeadlines:
    """The same for a whole step, whose requests may be shared among branches."""

    held: Callable[[str], Mapping[str, int]]  # its backend's count of what each model has still to serve of a queue
    drops = True

    def of_model(self, name: str) -> Deadlines:
        return Deadlines()

    def admits(self, request: Request, sizes: Mapping[str, int], now_ms: int) -> bool:
        """`sizes` has the number of requests that it would make of each branch."""
        return not request.is_late(now_ms)

    def spare_ms(self, request: Request, now_ms: int, *, safely: bool) -> float:
        """How long its branches may take for the request to have a chance, or to be safely on time."""
        return time_left(request, now_ms)


def time_left(request: Request, now_ms: int) -> float:
    return inf if request.deadline_ms is None else request.deadline_ms - now_ms


def missed(request: Request, now_ms: int) -> Failure:
    """The outcome of a request that is dropped."""
    left = (request.deadline_ms or 0) - now_ms
    why = f"its deadline passed {-left} ms ago" if left < 0 else f"it could not finish in the {left} ms it had left"
    return Failure(ErrorCode.DEADLINE_EXCEEDED, why)

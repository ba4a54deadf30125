"""What to do with a batch whose call failed.

A request spends an attempt only when the failure is known to be its own: it was alone in its call,
and the server was healthy. A request that may be crashing the server must be alone on the whole
server before it is blamed.
"""

from enum import Enum, auto
from random import Random

from inferbus.config.step import RetrySettings
from inferbus.engine.request import Batch, Request
from inferbus.transport.faults import Cause, Fault

CRASHES_BEFORE_ISOLATION = 2  # every call in flight sees a plain restart, so one proves little


class Health(Enum):
    """How the server was found to be after a failure."""

    UP = auto()
    DOWN = auto()
    REFUSING = auto()  # it answers, but nothing shows that it serves anyone


class Verdict(Enum):
    RETRY = auto()
    SPLIT = auto()
    REQUEUE = auto()  # behind the others and unmerged, so that they can show whether the server works
    ISOLATE = auto()
    GIVE_UP = auto()


class RetryPolicy:
    def __init__(self, settings: RetrySettings, random: Random) -> None:
        self._settings = settings
        self._random = random

    def judge(self, batch: Batch, fault: Fault, health: Health, *, isolated: bool) -> Verdict:
        """Also counts the failure against the requests that earned it."""
        if fault.cause is Cause.OVERLOADED and health is Health.UP:
            for request in batch:
                request.overloads += 1
            spent = batch[0].overloads >= self._settings.overloaded_attempts
            return Verdict.GIVE_UP if spent else Verdict.RETRY
        lost = fault.cause is Cause.LOST and health is not Health.REFUSING
        if lost or (health is Health.DOWN and fault.cause in _MAY_HAVE_CRASHED):
            return self._after_crash(batch, isolated)
        if health is Health.DOWN or fault.cause is Cause.UNREACHABLE:
            return Verdict.ISOLATE if isolated else Verdict.RETRY
        if health is Health.REFUSING:
            return Verdict.REQUEUE
        if len(batch) > 1:
            return Verdict.SPLIT
        spent = self._spend_attempt(batch[0])
        return Verdict.GIVE_UP if spent or fault.cause is Cause.REJECTED else Verdict.RETRY

    def delay(self, request: Request, fault: Fault) -> float:
        doublings = min(request.failures + request.overloads + request.crashes - 1, 32)
        backoff: float = min(self._settings.backoff * 2**doublings, self._settings.max_backoff)
        return max(backoff * self._random.uniform(0.5, 1), self.retry_after(fault))

    def retry_after(self, fault: Fault) -> float:
        return min(fault.retry_after or 0.0, self._settings.max_retry_after)

    def _after_crash(self, batch: Batch, isolated: bool) -> Verdict:
        if isolated:
            return Verdict.GIVE_UP if self._spend_attempt(batch[0]) else Verdict.ISOLATE
        for request in batch:
            request.crashes += 1
        return Verdict.ISOLATE if batch[0].crashes >= CRASHES_BEFORE_ISOLATION else Verdict.RETRY

    def _spend_attempt(self, request: Request) -> bool:
        request.failures += 1
        return request.failures >= self._settings.attempts


_MAY_HAVE_CRASHED = (Cause.FAILED, Cause.UNAVAILABLE)

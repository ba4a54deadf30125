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


class Remedy(Enum):
    RETRY = auto()
    SPLIT = auto()
    REQUEUE = auto()  # behind the others and unmerged, so that they can show whether the server works
    ISOLATE = auto()
    GIVE_UP = auto()


class RetryPolicy:
    def __init__(self, settings: RetrySettings, random: Random) -> None:
        self._settings = settings
        self._random = random

    def judge(self, batch: Batch, fault: Fault, health: Health, *, isolated: bool) -> Remedy:
        """Also counts the failure against the requests that earned it."""
        if fault.cause is Cause.OVERLOADED and health is Health.UP:
            return self._after_overload(batch)
        lost = fault.cause is Cause.LOST and health is not Health.REFUSING
        if lost or (health is Health.DOWN and fault.cause in _MAY_HAVE_CRASHED):
            return self._after_crash(batch, isolated)
        if health is Health.DOWN or fault.cause is Cause.UNREACHABLE:
            return Remedy.ISOLATE if isolated else Remedy.RETRY
        if health is Health.REFUSING:
            return Remedy.REQUEUE
        if len(batch) > 1:
            return Remedy.SPLIT
        spent = self._spend_attempt(batch[0])
        return Remedy.GIVE_UP if spent or fault.cause is Cause.REJECTED else Remedy.RETRY

    def delay(self, request: Request, fault: Fault) -> float:
        doublings = min(request.failures + request.overloads + request.crashes - 1, 32)
        backoff: float = min(self._settings.backoff * 2**doublings, self._settings.max_backoff)
        return max(backoff * self._random.uniform(0.5, 1), self.retry_after(fault))

    def split_delay(self, request: Request, fault: Fault) -> float:
        """Halves go at once, unless the server is busy or has asked for time."""
        return self.delay(request, fault) if fault.cause is Cause.OVERLOADED else self.retry_after(fault)

    def retry_after(self, fault: Fault) -> float:
        return min(fault.retry_after or 0.0, self._settings.max_retry_after)

    def _after_overload(self, batch: Batch) -> Remedy:
        for request in batch:
            request.overloads += 1
        share_spent = batch[0].overloads / self._settings.overloaded_attempts
        if len(batch) > 1:
            # More calls would not help a busy server. But by now, one request may be what is too much for it.
            return Remedy.SPLIT if share_spent >= 0.5 else Remedy.RETRY
        return Remedy.GIVE_UP if share_spent >= 1 else Remedy.RETRY

    def _after_crash(self, batch: Batch, isolated: bool) -> Remedy:
        if isolated:
            return Remedy.GIVE_UP if self._spend_attempt(batch[0]) else Remedy.ISOLATE
        for request in batch:
            request.crashes += 1
        return Remedy.ISOLATE if batch[0].crashes >= CRASHES_BEFORE_ISOLATION else Remedy.RETRY

    def _spend_attempt(self, request: Request) -> bool:
        request.failures += 1
        return request.failures >= self._settings.attempts


_MAY_HAVE_CRASHED = (Cause.FAILED, Cause.UNAVAILABLE)

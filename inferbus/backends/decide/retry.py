"""What to do with the requests of a failed call.

A request spends an attempt only when the failure is taken to be its own: it was alone in its call, and the breaker
blames it. If its connection was lost, no other call may have been lost with it.
"""

from enum import Enum, auto
from random import Random

from inferbus.backends.decide.breaker import MAX_PROBE_INTERVAL, Blame
from inferbus.config.step import RetrySettings
from inferbus.engine.request import Attempt, Batch
from inferbus.transport.faults import Cause, Fault

CRASHES_TO_SUSPECT = 2  # every call in flight sees a plain restart, so one proves little


class Remedy(Enum):
    RETRY = auto()
    SPLIT = auto()
    SUSPECT = auto()  # it may be what crashes the server
    GIVE_UP = auto()


class RetryPolicy:
    def __init__(self, settings: RetrySettings, random: Random) -> None:
        self._settings = settings
        self._random = random

    def after_failure(self, batch: Batch, fault: Fault, blame: Blame) -> Remedy:
        """Returns what to do about a failed call, and counts the failure against the requests that earned it."""
        if blame is not Blame.REQUEST:
            for attempt in batch:
                attempt.excused += 1
            # A batch that trips the breaker time after time may hold what looks like an outage.
            is_doubtful = blame is Blame.UNCLEAR or (batch[0].excused > 1 and fault.cause is not Cause.UNREACHABLE)
            return Remedy.SPLIT if is_doubtful and len(batch) > 1 else Remedy.RETRY
        if fault.cause is Cause.OVERLOADED:
            return self._after_overload(batch)
        if len(batch) > 1:
            return Remedy.SPLIT
        spent = self._spend_attempt(batch[0])
        return Remedy.GIVE_UP if spent or fault.cause is Cause.REJECTED else Remedy.RETRY

    def after_crash(self, batch: Batch, *, caught_alone: bool) -> Remedy:
        """Returns what to do about a call during which the connection or the server went away."""
        for attempt in batch:
            attempt.crashes += 1
        if batch[0].crashes < CRASHES_TO_SUSPECT:
            return Remedy.RETRY
        is_guilty = caught_alone and len(batch) == 1 and batch[0].crashes > CRASHES_TO_SUSPECT
        return Remedy.GIVE_UP if is_guilty and self._spend_attempt(batch[0]) else Remedy.SUSPECT

    def delay(self, attempt: Attempt, fault: Fault) -> float:
        """Returns the wait before a request's next call. While nothing counts against it, the wait stays short."""
        counted = attempt.failures + attempt.overloads
        longest = self._settings.max_backoff if counted else min(self._settings.max_backoff, MAX_PROBE_INTERVAL)
        doublings = min((counted or attempt.crashes + attempt.excused) - 1, 32)
        backoff: float = min(self._settings.backoff * 2**doublings, longest)
        return max(backoff * self._random.uniform(0.5, 1), self.retry_after(fault))

    def split_delay(self, attempt: Attempt, fault: Fault) -> float:
        """Halves go at once, unless the server is busy or has asked for time."""
        return self.delay(attempt, fault) if fault.cause is Cause.OVERLOADED else self.retry_after(fault)

    def retry_after(self, fault: Fault) -> float:
        return min(fault.retry_after or 0.0, self._settings.max_retry_after)

    def _after_overload(self, batch: Batch) -> Remedy:
        for attempt in batch:
            attempt.overloads += 1
        share_spent = batch[0].overloads / self._settings.overloaded_attempts
        if len(batch) > 1:
            # More calls would not help a busy server. But by now, one request may be what is too much for it.
            return Remedy.SPLIT if share_spent >= 0.5 else Remedy.RETRY
        return Remedy.GIVE_UP if share_spent >= 1 else Remedy.RETRY

    def _spend_attempt(self, attempt: Attempt) -> bool:
        attempt.failures += 1
        return attempt.failures >= self._settings.attempts

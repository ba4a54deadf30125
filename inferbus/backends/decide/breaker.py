"""A circuit breaker, which also decides whose fault a failed call was.

Only another request's success shows that a failure was a request's own. inferbus never repeats a request to find
that out, since a call may have side effects. So it reasons from a streak: the failed calls since the last success.

- A status that blames a request's content is always believed.
- A request is vouched for if it fails, another is served, and it then fails again. Its failures count.
- Other failures count too, so that a lone bad request fails promptly. But a streak may end only so many requests
  as errors. The next one trips the breaker.
- A failure that looks like an outage does not count, and trips the breaker once a few requests have had it.
- An open breaker lets waiting requests through, one at a time, as probes. The first success closes it.
- The operator may vouch for a whole streak, which then trips nothing until a success or an idle spell.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from inferbus.config.step import RetrySettings
from inferbus.engine.health import WELL, Health, State
from inferbus.engine.request import Attempt, Call
from inferbus.transport.faults import Cause, Fault

FIRST_PROBE_INTERVAL, MAX_PROBE_INTERVAL = 0.05, 2.0
REFUSALS_TO_TRIP = 3  # different requests whose failure looks like an outage
REPORT_AFTER = 2.0  # a streak this old is a problem, though the breaker is closed
TRUST_KEPT = 5.0  # with no request to serve
LONE_PATIENCE = 5.0  # after this long, a failure that looks like an outage counts if only one request has had it
IDLE_SPELL = 5.0  # with no request to probe with, after which an outage is old news

_LIKE_AN_OUTAGE = Cause.UNAVAILABLE, Cause.DENIED, Cause.LOST, Cause.UNREACHABLE


class Checkup(NamedTuple):
    """What a server said of itself. `ready` is None if it has no way to say."""

    ready: bool | None
    detail: str = ""
    serves: bool = False  # it has just answered the operator's probe request


class Blame(Enum):
    REQUEST = auto()
    SERVER = auto()
    UNCLEAR = auto()


class Circuit(Enum):
    CLOSED = auto()  # calls flow
    OPEN = auto()  # no call starts until a probe is due
    HALF_OPEN = auto()  # one waiting request may go, as a probe
    DOWN = auto()  # the server says that it is not ready, so it is only asked again


class Event(Enum):
    TRIPPED = auto()
    PROBE_DUE = auto()
    PROBE_SENT = auto()
    SERVED = auto()
    EMPTIED = auto()  # no request is left to probe with
    OVERRULED = auto()
    NOT_READY = auto()
    READY = auto()


_WHILE_OPEN = {
    **dict.fromkeys((Event.SERVED, Event.EMPTIED, Event.OVERRULED), Circuit.CLOSED),
    Event.NOT_READY: Circuit.DOWN,
}
TRANSITIONS = {  # any other event leaves the state as it is
    Circuit.CLOSED: {Event.TRIPPED: Circuit.OPEN, Event.NOT_READY: Circuit.DOWN},
    Circuit.OPEN: {Event.PROBE_DUE: Circuit.HALF_OPEN, **_WHILE_OPEN},
    Circuit.HALF_OPEN: {Event.PROBE_SENT: Circuit.OPEN, **_WHILE_OPEN},
    Circuit.DOWN: {Event.READY: Circuit.CLOSED},
}


def blames_content(fault: Fault) -> bool:
    is_refused = fault.cause is Cause.REJECTED and fault.http_status in (None, 400, 413, 422)
    return is_refused or fault.cause is Cause.UNUSABLE


@dataclass(slots=True)
class _Streak:
    began: float
    quiet_since: float  # the last success of any call, even one that began before the streak
    words: str = ""
    # These go by record, since the items of one request must not pass for many.
    ended: set[Hashable] = field(default_factory=set)  # those that have ended as errors
    refused: set[Hashable] = field(default_factory=set)  # the first few whose failure looked like an outage
    has_tripped: bool = False
    is_reported: bool = False
    trusted_until: float = -inf  # the operator says that its failures are the requests' own


class Breaker:
    def __init__(self, settings: RetrySettings, advice: str, *, loads: bool = False) -> None:
        """With `loads`, the server is starting, not down, until it has been ready once."""
        self._loads = loads
        self._is_starting = True
        self._settings = settings
        self._advice = advice
        self.state = Circuit.DOWN
        self.closes_when_empty = True  # false if requests do not wait for it, so that it would always be
        self._why_down: str | None = None  # until the server has been asked
        self._streak: _Streak | None = None
        self._probe_interval, self.probe_at, self._not_before = FIRST_PROBE_INTERVAL, 0.0, 0.0
        self._served_from = 0.0  # the latest start of a call that succeeded
        self._reopened_at = -inf  # when calls last began to flow again
        self._pardoned_until = 0.0  # failures up to this time are known to have been an outage's

    @property
    def is_down(self) -> bool:
        return self.state is Circuit.DOWN

    @property
    def problem(self) -> str | None:
        if self.state is Circuit.DOWN:
            return self._why_down
        streak = self._streak
        if not streak or (self.state is Circuit.CLOSED and not streak.is_reported):
            return None
        return f"its calls keep failing ({streak.words}). {self._advice}".removesuffix(". ")

    def health(self, now: float) -> Health:
        if self.state is Circuit.CLOSED and not self._streak:
            return WELL
        if self._is_starting:
            return Health(State.STARTING, self.problem)
        if self.is_down or (self.state is Circuit.OPEN and now < self.probe_at):
            return Health(State.DOWN, self.problem)
        return Health(State.FAILING, self.problem) if self.problem else WELL

    @property
    def has_streak(self) -> bool:
        return self._streak is not None

    def heard(self, checkup: Checkup, now: float) -> None:
        self._is_starting &= self._loads and checkup.ready is False
        if checkup.ready is False:
            self._why_down = checkup.detail
            self._move(Event.NOT_READY, now)
        else:
            self._move(Event.READY, now)
        if checkup.serves:
            self._streak = None
            self._move(Event.SERVED, now)

    def served(self, call: Call, now: float) -> bool:
        """Notes a success. Says whether its requests had failed before in what has proved to be an outage."""
        self._served_from = max(self._served_from, call.started)
        if streak := self._streak:
            self._move(Event.SERVED, now)
            if call.started >= streak.began:
                self._streak = None
            else:  # an answer to an earlier call says little about the server now
                streak.quiet_since, streak.is_reported = now, False
                if streak.ended:
                    streak.ended.pop()
        if not 0 < call.batch[0].suspected_at <= self._reopened_at:
            return False
        self._pardoned_until = self._reopened_at
        return True

    def vouches_for(self, attempt: Attempt) -> bool:
        return self._pardoned_until < attempt.suspected_at <= self._served_from

    def failed(self, call: Call, fault: Fault, checkup: Checkup, failed_at: float) -> Blame:
        first, was_closed = call.batch[0], self.state is Circuit.CLOSED
        if checkup.ready is False or checkup.serves:
            self.heard(checkup, failed_at)
        trusted_until = self._streak.trusted_until if self._streak else -inf
        is_trusted = failed_at < trusted_until and fault.cause is not Cause.DENIED  # which no request can cause
        call.vouched = checkup.serves or is_trusted or (call.vouched and self.vouches_for(first))
        if not self.is_down and fault.cause is not Cause.UNREACHABLE and (call.vouched or blames_content(fault)):
            return Blame.REQUEST

        streak = self._streak = self._streak or _Streak(failed_at, failed_at)
        streak.words = fault.summary
        if self.is_down or (call.started < self._reopened_at and fault.cause is not Cause.LOST):
            return Blame.SERVER
        is_alone = len(call.batch) == 1 and fault.cause is not Cause.OVERLOADED
        if is_alone and first.suspected_at <= self._pardoned_until:
            first.suspected_at = failed_at
        if call.is_probe:
            self._probe_interval = min(2 * self._probe_interval, MAX_PROBE_INTERVAL)
        if was_closed and fault.cause not in _LIKE_AN_OUTAGE:
            return Blame.REQUEST
        if len(streak.refused) < REFUSALS_TO_TRIP:
            streak.refused.add(_place_of(first))
        if not was_closed or len(streak.refused) >= REFUSALS_TO_TRIP or fault.cause is Cause.UNREACHABLE:
            self._trip(streak, fault, failed_at)
            return Blame.SERVER
        has_waited = is_alone and len(streak.refused) == 1 and failed_at - streak.began >= LONE_PATIENCE
        return Blame.REQUEST if has_waited and _may_be_its_own(fault, checkup) else Blame.UNCLEAR

    def allows_error(self, call: Call, fault: Fault, now: float) -> bool:
        """Whether a request that has used its attempts may end as an error. If it may not, the breaker trips."""
        streak = self._streak
        if not streak or call.vouched or blames_content(fault):
            return True
        place = _place_of(call.batch[0])
        if place not in streak.ended and len(streak.ended) >= self._settings.errors_before_pause:
            self._trip(streak, fault, now)
            return False
        streak.ended.add(place)
        return True

    def overrule(self, now: float) -> bool:
        """Takes the failures that have paused it for the requests' own, and says whether there were any."""
        if not (self._streak and self.problem) or self.is_down:
            return False
        self._streak.trusted_until, self._streak.is_reported = now + TRUST_KEPT, False
        self._move(Event.OVERRULED, now)
        return True

    def may_probe(self, now: float) -> bool:
        if now >= self.probe_at:
            self._move(Event.PROBE_DUE, now)
        return self.state is Circuit.HALF_OPEN

    def probe_sent(self, now: float) -> None:
        """Notes that a probe has gone out.

        The next is due without waiting for this one's answer, which a slow model may take long to give.
        """
        self.probe_at = now + self._probe_interval
        self._move(Event.PROBE_SENT, now)

    def hurry_probe(self) -> None:
        self.probe_at = self._not_before

    def tick(self, now: float, *, holds_any: bool, holds_failed: bool) -> None:
        """Moves time on. It is told whether the backend holds any request, and whether it holds one that has failed."""
        if not holds_any and (self.closes_when_empty or now >= self.probe_at + IDLE_SPELL):
            self._move(Event.EMPTIED, now)
        if streak := self._streak:
            is_trusted = now < streak.trusted_until
            if is_trusted and holds_any:
                streak.trusted_until = now + TRUST_KEPT
            streak.is_reported = holds_failed and not is_trusted and now - streak.quiet_since >= REPORT_AFTER

    def _trip(self, streak: _Streak, fault: Fault, now: float) -> None:
        if not streak.has_tripped:
            streak.has_tripped, self._probe_interval = True, FIRST_PROBE_INTERVAL
        self._not_before = now + min(fault.retry_after or 0, self._settings.max_retry_after)
        if self.state is Circuit.CLOSED:
            self.probe_at = now + self._probe_interval
        self.probe_at = max(self.probe_at, self._not_before)
        self._move(Event.TRIPPED, now)

    def _move(self, event: Event, now: float) -> None:
        before, self.state = self.state, TRANSITIONS[self.state].get(event, self.state)
        if self.state is Circuit.CLOSED and before is not Circuit.CLOSED:
            self._reopened_at = now


def _place_of(attempt: Attempt) -> Hashable:
    return attempt.partition, attempt.request.record.offset


def _may_be_its_own(fault: Fault, checkup: Checkup) -> bool:
    """Says whether a failure may be the request's own.

    Refused credentials, `Retry-After` and a failed readiness probe never are.
    """
    refused_while_ready = fault.cause is Cause.UNAVAILABLE and checkup.ready is True and not fault.retry_after
    return refused_while_ready or fault.cause is Cause.LOST

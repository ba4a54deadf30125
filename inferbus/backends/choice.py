"""Variants: which one gets an attempt, and which one next if it gets no answer there. No I/O.

- An attempt's route is its canary if it has one, then `main`, then the fallback. It is at one of them at a time.
- It goes to the first that is usable. If none is, it waits for `main`.
- A variant that has failed it, or could not serve it in time, is struck off. With none left, that is its outcome.
- An answer with failed items, or one that the expressions after it cannot use, is a failure unless it is `main`'s.
- So only `main` can make it an error: one that `main` has not judged waits for `main`, whatever the fallback said.
- One that may be what crashes servers stays with `main`, where it is found guilty or served.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from inferbus.backends.decide.retry import CRASHES_TO_SUSPECT
from inferbus.backends.decide.standing import Standing
from inferbus.backends.fork import LaterNeeds
from inferbus.backends.traffic import Split
from inferbus.backends.wrapper import Wrapper
from inferbus.config.step import EngineSettings
from inferbus.engine.decide.deadlines import missed
from inferbus.engine.health import Health, State, joined
from inferbus.engine.ports import Backend, Observer, Permit
from inferbus.engine.request import DOWN, Attempt, Failure, Known
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus_schemas.result import MAIN, ErrorCode, Timing

SWEEP_MS, TIMED_SWEEP_MS = 50, 10  # between looks at all that waits, and the same if some have a deadline
SPARE_MS = 50  # for an attempt to reach the next variant's call
MOST_MARGIN_MS = 250
CROWDING = 0.25  # of the memory; a smaller canary that has this much waiting while `main` has room is too slow


class Variant(NamedTuple):
    backend: Backend
    max_batch: int
    may_serve: Callable[[Query], bool]


@dataclass(slots=True, eq=False)
class _Trip:
    whole: Attempt
    route: list[str]
    at: str = ""
    attempt: Attempt | None = None  # at that variant
    has_begun: bool = False  # there
    failed_at: str = ""  # the last variant that failed it
    failure: Failure | None = None
    errors: dict[str, str] = field(default_factory=dict)  # the words of each variant that failed it

    def began(self, now_ms: int) -> None:
        self.has_begun = True
        self.whole.began(now_ms)


class Choice(Wrapper):
    def __init__(
        self,
        stage: str,
        variants: Mapping[str, Variant],
        fallback: str | None,
        split: Split,
        memory: EngineSettings,
        later: LaterNeeds,
        observers: Sequence[Observer] = (),
        try_answer: Callable[[Known, Body], object] | None = None,
    ) -> None:
        """`variants` has `main` first, and then each variant whose answers become results.

        `try_answer` raises if what comes after this backend could not use an answer.
        """
        super().__init__({name: variant.backend for name, variant in variants.items()})
        self._stage = stage
        self._variants = variants
        self._fallback = fallback
        self._split = split
        self._memory = memory
        self._later = later
        self._observers = observers
        self._try_answer = try_answer
        self._standings = {name: Standing() for name in variants}
        self._trips: dict[Attempt, _Trip] = {}
        self._usable: list[str] = []
        self._stalled: dict[str, str] = {}  # the canaries that no attempt should wait for, each with the reason
        self._sweep_ms, self._has_deadlines = 0, False

    @property
    def health(self) -> Health:
        of = {name: backend.health for name, backend in self._inner.items()}
        main, fallback = of[MAIN], self._fallback
        if main.state is State.STARTING:
            return main
        sound = {name: each.state for name, each in of.items() if not self._standings[name].is_broken}
        state = max(main.state, self._state_without_main(sound))
        names = [*([MAIN] if state is State.UP else []), *self._split.in_use, *filter(None, [fallback])]
        troubles = {name: words for name in names if (words := of[name].problem or self._stalled.get(name))}
        borne = joined(f"the variant {name}: {words}" for name, words in troubles.items())
        is_covered = fallback and MAIN in troubles and fallback not in troubles
        subject = f"the fallback {fallback} serves, and it" if is_covered else "it"
        remark = joined([borne and f"{subject} goes on without {borne}", *(each.remark for each in of.values())])
        return Health(state, None if state is State.UP else main.problem, remark)

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        return self._first.cost(attempt) if self._route_of(attempt)[0] == MAIN else {}

    def _state_without_main(self, states: Mapping[str, State]) -> State:
        """Returns how well the fallback, or canaries that have all the traffic, could serve in place of `main`."""
        shares = {name: percent for name, percent in self._split.in_use.items() if name in states}
        of_canaries = min([states[name] for name in shares]) if sum(shares.values()) >= 100 else State.DOWN
        return max(of_canaries, states.get(self._fallback or "", State.DOWN))

    def _look(self, now_ms: int) -> None:
        self._stalled = {}
        for name in self._split.in_use:
            standing, main = self._standings[name], self._standings[MAIN]
            if why := standing.why_stalled(main, now_ms, has_room=self._inner[name].has_room):
                self._stalled[name] = why
        self._usable = [name for name in self._inner if self._is_usable(name)]

    def _is_usable(self, name: str) -> bool:
        backend = self._inner[name]
        if (state := backend.health.state) is State.STARTING:
            return name == MAIN  # whose start is no outage for the fallback to cover
        is_stalled = name in self._stalled and not backend.has_room
        return not (state is State.DOWN or is_stalled or name in self._split.taken_out)

    def _route_of(self, attempt: Attempt) -> list[str]:
        canary = self._split.canary_for(attempt.request.record.key or attempt.request.id)
        names = canary, MAIN, self._fallback
        return [name for name in names if name and (name == MAIN or self._variants[name].may_serve(attempt.query))]

    def _choose(self, trip: _Trip) -> str | None:
        waits = MAIN in trip.route and not trip.whole.is_optional
        return next((name for name in trip.route if name in self._usable), MAIN if waits else None)

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        trip = self._trips[attempt] = _Trip(attempt, self._route_of(attempt))
        self._has_deadlines |= attempt.deadline_ms is not None
        name = self._choose(trip) or MAIN
        for passed in trip.route[: trip.route.index(name)]:
            self._tell(trip, passed, replace(attempt.timings_at(self._stage, now_ms)[-1], missing="down"), None)
        self._send(trip, name)

    def _send(self, trip: _Trip, name: str) -> None:
        trip.at, trip.attempt, trip.has_begun = name, trip.whole.inner(trip), False
        self._to_submit[name].append(trip.attempt)

    def _hear(self, name: str, attempt: Attempt, now_ms: int) -> None:
        trip = attempt.parent
        whole, trip.attempt = trip.whole, None
        timings = [_of_variant(timing, name) for timing in attempt.timings_at(self._stage, now_ms)]
        if name != MAIN:
            attempt.answer = self._flaw_in(attempt, timings) or attempt.answer
        answer = attempt.answer
        assert answer
        whole.inner_calls += attempt.counted_calls
        whole.crashes = attempt.crashes if answer is DOWN else 0
        self._judge(trip, attempt, timings, now_ms)
        if type(answer) is Failure and answer is not DOWN:
            self._strike_off(trip, answer)
        elif _is_suspect(whole):
            trip.route = [MAIN] if MAIN in trip.route else []

        following = None if type(answer) is Body or whole.withdrawal else self._choose(trip)
        missing = answer.as_missing if type(answer) is Failure else None
        borne = answer if following and type(answer) is Failure and missing == "failed" else None
        self._tell(trip, name, replace(timings[-1], missing=missing), borne)
        if following:
            tried = [each for each in timings if each.batch_size or missing == "failed"]
            whole.timings = [*whole.timings, *(replace(each, missing=each.missing or missing) for each in tried)]
            self._send(trip, following)
            return
        whole.timings, whole.known = [*whole.timings, *timings], attempt.known
        whole.answer = answer if type(answer) is Body else self._failure_of(trip)
        del self._trips[whole]
        self._done.append(whole)

    def _judge(self, trip: _Trip, attempt: Attempt, timings: Sequence[Timing], now_ms: int) -> None:
        """Notes how the variant did, and takes a canary out if it is clearly worse than `main`."""
        name, is_served = trip.at, type(attempt.answer) is Body
        if is_served:
            self._standings[name].served(timings, now_ms)
        elif isinstance(attempt.answer, Failure) and attempt.answer.as_missing == "failed":
            self._standings[name].failed()
        else:
            return
        if not trip.failure and name != self._fallback:
            self._split.guard.tried(name, failed=not is_served or (name == MAIN and attempt.failures > 0))
        elif (
            is_served and name == MAIN and trip.failed_at in self._split.in_use and not self._flaw_in(attempt, timings)
        ):
            self._split.rescued(trip.failed_at, trip.errors[trip.failed_at], now_ms)

    def _flaw_in(self, attempt: Attempt, timings: Sequence[Timing]) -> Failure | None:
        """Returns why an answer is not good enough to stand in for one of `main`'s."""
        if type(attempt.answer) is not Body:
            return None
        if failed := sum([timing.failed_items for timing in timings]):
            return Failure(ErrorCode.MODEL_ERROR, f"it failed {failed} of the request's items")
        try:
            if self._try_answer:
                self._try_answer(attempt.known, attempt.answer)
        except Exception as error:
            return Failure.of_unread(error, attempt.request.record)
        return None

    def _strike_off(self, trip: _Trip, failure: Failure) -> None:
        name, is_error = trip.at, failure.status == "error"
        trip.route.remove(name)
        trip.failure, trip.failed_at = failure, name if is_error else ""
        if is_error:
            trip.errors[name] = failure.message
        is_its_own = name == MAIN and failure.code in (ErrorCode.INVALID_REQUEST, ErrorCode.TOO_LARGE)
        if is_its_own or (name == self._fallback and not is_error):
            trip.route.clear()
        elif name == self._fallback and MAIN not in trip.errors:
            trip.route = [MAIN]

    def _failure_of(self, trip: _Trip) -> Failure:
        failure, fallback = trip.failure, self._fallback
        if not failure or MAIN in trip.route or (trip.route and trip.whole.withdrawal):
            return trip.whole.withdrawal or DOWN
        if failure.status != "error" or not fallback or fallback not in trip.errors:
            return failure
        words = joined([trip.errors.get(MAIN), f"the fallback {fallback} failed: {trip.errors[fallback]}"])
        return replace(failure, message=words)

    def _withdraw(self, attempt: Attempt, reason: Failure, now_ms: int, *, hang_up: bool) -> None:
        if (trip := self._trips.get(attempt)) and trip.attempt:
            self._to_withdraw[trip.at][trip.attempt] = reason

    def _advance(self, now_ms: int) -> None:
        """Takes back the attempts that should not wait where they are."""
        if now_ms < self._sweep_ms:
            return
        self._sweep_ms = now_ms + (TIMED_SWEEP_MS if self._has_deadlines else SWEEP_MS)
        for name in filter(self._crowds_main_out, self._split.in_use):
            self._standings[name].crowded(now_ms)
        if unusable := self._inner.keys() - self._usable:
            for trip in self._trips.values():
                if trip.at in unusable and self._has_another(trip):
                    self._take_back(trip, DOWN)
        if self._has_deadlines:
            for trip in self._out_of_time(now_ms):
                self._take_back(trip, missed(trip.whole, now_ms))

    def _own_due_ms(self) -> float:
        return self._sweep_ms if self._trips else inf

    def _take_back(self, trip: _Trip, reason: Failure) -> None:
        if trip.attempt and not (trip.attempt.withdrawal or trip.whole.withdrawal):
            self._to_withdraw[trip.at][trip.attempt] = reason

    def _has_another(self, trip: _Trip) -> bool:
        return trip.at != MAIN if trip.attempt and _is_suspect(trip.attempt) else self._choose(trip) != trip.at

    def _crowds_main_out(self, name: str) -> bool:
        """Says whether the canary's waiting requests hold up `main`'s.

        A canary with half the traffic or more sets the pace, as `main` would.
        """
        if self._split.in_use[name] >= 50 or self._inner[name].has_room or not self._first.has_room:
            return False
        waiting = [trip.attempt for trip in self._trips.values() if trip.at == name and not trip.has_begun]
        sizes, memory = [len(attempt.query.body) for attempt in waiting if attempt], self._memory
        return max(len(sizes) / memory.pending_limit, sum(sizes) / memory.max_pending_bytes) >= CROWDING

    def _out_of_time(self, now_ms: int) -> list[_Trip]:
        """Returns the waiting trips that are too late for their variant, or that must leave now to make the next."""
        takes = {
            name: self._standings[name].typical_ms(each.max_batch, now_ms) for name, each in self._variants.items()
        }
        later = self._later(now_ms)[1]
        soon_ms = now_ms + later + 2 * max(takes.values()) + SPARE_MS + MOST_MARGIN_MS

        def must_leave(trip: _Trip, deadline_ms: int) -> bool:
            left, own = deadline_ms - now_ms, takes[trip.at]
            if trip.at == self._fallback:
                return left < self._standings[trip.at].typical_ms(1, now_ms)
            if not (following := next((name for name in trip.route if name != trip.at and name in self._usable), None)):
                return False
            whole = deadline_ms - trip.whole.request.arrival_ms
            margin = min(whole / 10, own + MOST_MARGIN_MS)
            last_moment = min((takes[following] or own) + SPARE_MS + margin, whole / 2)
            return takes[following] <= left and left - later < max(own + margin, last_moment)

        return [
            trip
            for whole, trip in self._trips.items()
            if whole.deadline_ms is not None and whole.deadline_ms < soon_ms
            if trip.attempt and (trip.attempt.end_ms or not trip.has_begun) and must_leave(trip, whole.deadline_ms)
        ]

    def _permit(self) -> Permit:
        outer = self._outer_permit()
        return outer if isinstance(outer, bool) else lambda attempt: outer(attempt.parent.whole)

    def _tell(self, trip: _Trip, name: str, timing: Timing, borne: Failure | None) -> None:
        for observer in self._observers:
            observer.inner_ended(trip.whole.request, name, timing, borne)


def _of_variant(timing: Timing, name: str) -> Timing:
    """Returns the timing, marked with the variant. A branch's own variant says more than its stage's `main`."""
    return timing if timing.variant and name == MAIN else replace(timing, variant=name)


def _is_suspect(attempt: Attempt) -> bool:
    return attempt.crashes >= CRASHES_TO_SUSPECT

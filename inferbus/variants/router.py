"""Decides which variant a request goes to, and which one next if it gets no answer there. No I/O.

- A request's route is its canary if it has one, then `main`, then the fallback. It is at one of them at a time.
- It goes to the first that is usable. If none is, it waits for `main`.
- A variant that has failed it, or could not serve it in time, is struck off. With none left, that is its outcome.
- One that may be what crashes servers stays with `main`, where it is found guilty or served.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inferbus.engine.decide.deadlines import Deadlines, Ignored, StepDeadlines, missed, time_left
from inferbus.engine.decide.latency import Latency
from inferbus.engine.decide.retry import CRASHES_TO_SUSPECT
from inferbus.engine.ports import Observer
from inferbus.engine.request import Batch, Failure, Request
from inferbus.formats.format import Inference, Trail
from inferbus.payload.media import Body
from inferbus.protocols.base import ModelProtocol, Query
from inferbus.telemetry.causes import one_line
from inferbus.variants.traffic import Traffic, may_serve, prepared_for
from inferbus_schemas.result import MAIN, ErrorCode, Timing

LOOK_MS = 50  # between a backend's looks at what waits in it
MOST_MARGIN_MS = 250


@dataclass(slots=True)
class _Trip:
    given: Query
    route: list[str]
    at: str = ""
    failed_at: str = ""  # the last variant that failed it
    failure: Failure | None = None


class Router:
    def __init__(
        self,
        stage: str,
        protocols: Mapping[str, ModelProtocol],
        fallback: str | None,
        traffic: Traffic,
        deadlines: StepDeadlines,
        observers: Sequence[Observer],
    ) -> None:
        """`protocols` has `main` and each variant whose answers become results."""
        self._stage = stage
        self._protocols = protocols
        self._fallback = fallback
        self._traffic = traffic
        self._deadlines = deadlines
        self._observers = observers
        self._trips: dict[Request, _Trip] = {}
        self._have_served: set[str] = set()
        self._at_main: Counter[str] = Counter()  # by queue
        self._latencies = {name: Latency() for name in protocols}
        self._needs: tuple[int, float, dict[str, float]] = -1, 0.0, {}
        self._have_failed: set[str] = set()
        self.usable: Collection[str] = ()
        self.sent: defaultdict[str, Batch] = defaultdict(list)
        self.done: Batch = []

    def is_broken(self, name: str) -> bool:
        """Whether it has failed requests, and never served one."""
        return name in self._have_failed - self._have_served

    def held(self, queue: str) -> dict[str, int]:
        return {self._stage: self._at_main[queue]}

    def deadlines_of(self, name: str) -> Deadlines:
        plain = Deadlines() if self._deadlines.drops else Ignored()
        policy = self._deadlines.of_model(self._stage) if name == MAIN else plain
        return _InTimeForTheNext(policy, self._latencies[name], self._must_leave)

    def open(self, request: Inference, now_ms: int) -> None:
        request.trail, request.variant = request.trail or Trail(), MAIN
        canary, main = self._traffic.canary_for(request.record.key or request.id), self._protocols[MAIN]
        route = [
            name
            for name in (canary, MAIN, self._fallback)
            if name == MAIN or (name and may_serve(self._protocols[name], request.query, main))
        ]
        trip = self._trips[request] = _Trip(request.query, route)
        if self._deadlines.admits(request, {self._stage: int(route[0] == MAIN)}, now_ms):
            self._send(request, trip, now_ms)
        else:
            self._end(request, missed(request, now_ms))

    def hear(self, request: Inference, now_ms: int) -> None:
        """Takes a request back from its variant, which gives it no answer if it is down."""
        if not (trip := self._trips.get(request)):
            return
        name, answer = trip.at, request.answer
        self._at_main[request.partition.queue.name] -= name == MAIN
        has_failed = type(answer) is Failure and answer.status == "error"
        if (has_failed or type(answer) is Body) and not trip.failure and name != self._fallback:
            self._traffic.guard.tried(name, failed=has_failed or (name == MAIN and request.failures > 0))
        if type(answer) is Body:
            self._have_served.add(name)
            self._judge_canary(trip, now_ms)
        elif type(answer) is Failure:
            self._strike_off(trip, answer)
        elif _is_suspect(request):
            trip.route = [MAIN] if MAIN in trip.route else []
        if type(answer) is Body or not trip.route:
            self._tell(request, self._timing(request, name, answer, now_ms), None)
            self._end(request, answer if type(answer) is Body else trip.failure)
        else:
            self._pass_on(request, trip, now_ms)

    def has_another(self, request: Request) -> bool:
        """Whether a request need not wait for the variant that it is at."""
        if not (trip := self._trips.get(request)):
            return False
        return trip.at != MAIN if _is_suspect(request) else self._choose(trip.route) != trip.at

    def forget_revoked(self) -> None:
        for request in [request for request in self._trips if request.partition.revoked]:
            self._at_main[request.partition.queue.name] -= self._trips.pop(request).at == MAIN

    def _choose(self, route: Sequence[str]) -> str | None:
        return next((name for name in route if name in self.usable), MAIN if MAIN in route else None)

    def _send(self, request: Inference, trip: _Trip, now_ms: int) -> None:
        if not (name := self._choose(trip.route)):
            self._end(request, trip.failure)
            return
        for passed in trip.route[: trip.route.index(name)] if not trip.at else ():
            self._tell(request, self._timing(request, passed, None, now_ms), None)
        protocol, given = self._protocols[name], trip.given
        trip.at = request.variant = name
        self._at_main[request.partition.queue.name] += name == MAIN
        try:
            is_main = name == MAIN
            request.query = (
                protocol.prepare(given.target, given.body, given.content_type)
                if is_main
                else prepared_for(protocol, given)
            )
        except Exception as error:
            request.answer = Failure.of_unread(error, request.record)
            self.hear(request, now_ms)
        else:
            self.sent[name].append(request)

    def _strike_off(self, trip: _Trip, failure: Failure) -> None:
        name, is_error = trip.at, failure.status == "error"
        is_its_own = name == MAIN and failure.code in (ErrorCode.INVALID_REQUEST, ErrorCode.TOO_LARGE)
        self._have_failed.update([name] * is_error)
        # A fallback that may be broken must not turn an outage into errors.
        is_believed = name == self._fallback and not (is_error and self.is_broken(name))
        trip.route.remove(name)
        before = f"{MAIN} is down. Also, " * (MAIN in trip.route and MAIN not in self.usable)
        if is_its_own or is_believed or failure.code is ErrorCode.CANCELLED:
            trip.route.clear()
        if name == self._fallback and is_error:
            before = f"{trip.failure.message}. Also, " if trip.failure and trip.failed_at == MAIN else before
            failure = replace(failure, message=f"{before}the fallback {name} failed: {failure.message}")
        trip.failure, trip.failed_at = failure, name if is_error else ""

    def _pass_on(self, request: Inference, trip: _Trip, now_ms: int) -> None:
        """Moves the notes of its last variant to its trail."""
        trail, answer = request.trail, request.answer
        assert trail
        timing = self._timing(request, trip.at, answer, now_ms)
        if self._choose(trip.route):
            self._tell(request, timing, answer if type(answer) is Failure and answer.status == "error" else None)
            trail.timings = trail.timings + [timing] * (request.batch_size > 0 or timing.missing == "failed")
            trail.attempts += request.failures + request.overloads
            crashes = 0 if answer else request.crashes
            request.forget_calls()
            request.crashes = crashes
        else:
            self._tell(request, timing, None)
        self._send(request, trip, now_ms)

    def _judge_canary(self, trip: _Trip, now_ms: int) -> None:
        canary = trip.failed_at
        if (
            trip.at == MAIN
            and trip.failure
            and canary in self._traffic.in_use
            and (why := self._traffic.guard.rescued(canary))
        ):
            self._traffic.take_out(canary, f"{why}; the last error was: {one_line(trip.failure.message)}", now_ms)

    def _end(self, request: Inference, answer: Body | Failure | None) -> None:
        request.answer, request.query = answer, self._trips.pop(request).given
        self.done.append(request)

    def _timing(self, request: Request, name: str, answer: Body | Failure | None, now_ms: int) -> Timing:
        missing = None if answer else "down"
        if type(answer) is Failure:
            missing = {ErrorCode.DEADLINE_EXCEEDED: "late", ErrorCode.CANCELLED: "unneeded"}.get(answer.code, "failed")
        times = request.entered_ms or request.arrival_ms, request.start_ms or now_ms, request.end_ms or now_ms
        return Timing(self._stage, *times, request.batch_size, missing=missing, variant=name)

    def _tell(self, request: Request, timing: Timing, borne: Failure | None) -> None:
        for observer in self._observers:
            observer.branch_ended(request, timing, borne)

    def _must_leave(self, request: Request, now_ms: int) -> bool:
        """Whether it is too late for its variant, or this is the last moment at which the next is sure to make it."""
        if request.deadline_ms is None or not (trip := self._trips.get(request)):
            return False
        if now_ms != self._needs[0]:  # once for a whole sweep
            later = time_left(request, now_ms) - self._deadlines.spare_ms(request, now_ms, safely=True)
            sizes = {name: protocol.settings.max_batch for name, protocol in self._protocols.items()}
            self._needs = now_ms, later, {name: self._latencies[name].typical(sizes[name], now_ms) for name in sizes}
        _, later, calls = self._needs
        left, whole, own = time_left(request, now_ms) - later, request.deadline_ms - request.arrival_ms, calls[trip.at]
        if trip.at == self._fallback:
            return self._deadlines.drops and left + later < self._latencies[trip.at].typical(1, now_ms)
        if not (following := next((name for name in trip.route if name != trip.at and name in self.usable), None)):
            return False
        margin = min(whole / 10, own + MOST_MARGIN_MS)
        last_moment = min((calls[following] or own) + LOOK_MS + margin, whole / 2)
        return calls[following] <= left + later and left < max(own + margin, last_moment)


def _is_suspect(request: Request) -> bool:
    return request.crashes >= CRASHES_TO_SUSPECT


class _InTimeForTheNext(Deadlines):
    """A variant's policy, which also gives a request up while the next on its route can still serve it."""

    def __init__(self, policy: Deadlines, latency: Latency, must_leave: Callable[[Request, int], bool]) -> None:
        self._policy = policy
        self._latency = latency
        self._must_leave = must_leave

    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        return self._policy.is_hopeless(request, now_ms) or self._must_leave(request, now_ms)

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, list[Request]]:
        """They are picked out before the batch is cut, so that it is still full."""
        leaving = [request for request in queue[:size] if self._must_leave(request, now_ms)]
        return (size, leaving) if leaving else self._policy.plan(queue, size, now_ms)

    def observe(self, batch: Batch, concurrency: float) -> None:
        self._policy.observe(batch, concurrency)
        self._latency.observe(len(batch), batch[0].end_ms - batch[0].start_ms, 0, batch[0].end_ms)

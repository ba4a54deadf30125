"""Everything between admitting a request and calling the model, with no I/O.

A request is in exactly one place: behind another in its lane, in the batcher, waiting for a retry,
waiting to be isolated, or in a call. It leaves as an outcome, once.
"""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, starmap
from random import Random

from msgspec import Struct

from inferbus.config import StepSettings
from inferbus.engine.decide.batcher import Batcher
from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.decide.ordering import Lanes
from inferbus.engine.decide.retry import Health, Remedy, RetryPolicy
from inferbus.engine.decide.throttle import AutoThrottle, Throttle
from inferbus.engine.request import Batch, Failure, Outcome, Request
from inferbus.protocols.base import Reply
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode


class Call(Struct, gc=False, eq=False):
    batch: Batch
    started: float
    isolated: bool = False


class Scheduler:
    def __init__(
        self, settings: StepSettings, deadlines: Deadlines, on_outcomes: Callable[[list[Outcome]], None], random: Random
    ) -> None:
        self._deadlines = deadlines
        self._on_outcomes = on_outcomes
        self._lanes = None if settings.ordering == "none" else Lanes(settings.ordering)
        self._batcher = Batcher(settings.max_batch, settings.max_batch_bytes, settings.max_wait)
        self._policy = RetryPolicy(settings.retry, random)
        calls, rate = settings.concurrency, settings.max_calls_per_second
        self.throttle = AutoThrottle(rate) if calls == "auto" else Throttle(calls, rate)
        self._retries: list[tuple[float, int, Batch]] = []
        self._tiebreak = count()
        self._suspects: deque[Request] = deque()
        self._isolating = False
        self._answered: dict[Request, Reply | Failure] = {}
        self._has_deadlines = False  # until one is seen, no time is spent on them
        self._passed_over: list[Request] = []

    def admit(self, request: Request, answer: Reply | Failure | None, now: float, now_ms: int) -> None:
        """A request that comes with its answer needs no call, but keeps its place in the order."""
        if request.deadline_ms is not None:
            self._has_deadlines = True
            if self._deadlines.is_hopeless(request, now_ms):
                answer = answer or self._dropped(request, now_ms)
        if self._lanes and not self._lanes.enter(request):
            if answer:
                self._answered[request] = answer
        elif answer:
            self.finish(request, answer, now)
        else:
            self._batcher.add(request, now)

    def finish(self, request: Request, answer: Reply | Failure, now: float) -> None:
        self._on_outcomes([Outcome(request, answer)])
        while self._lanes and (following := self._lanes.leave(request)):
            if following not in self._answered:
                self._batcher.add(following, now)
                return
            request = following
            self._on_outcomes([Outcome(request, self._answered.pop(request))])

    def start_call(self, now: float, now_ms: int) -> Call | None:
        """The next call to make, if there is room. End it with `succeeded`, `failed` or `release`."""
        while self.throttle.has_room(now) and not self._isolating and (call := self._next_call(now, now_ms)):
            late = [r for r in call.batch if self._deadlines.is_hopeless(r, now_ms)] if self._has_deadlines else []
            if late or self._passed_over:
                dropped, self._passed_over = self._passed_over + late, []
                call.batch = [request for request in call.batch if request not in dropped]
                self._drop(dropped, now, now_ms)
            if call.batch:
                self.throttle.started(now)
                self._isolating = call.isolated
                return call
        return None

    def succeeded(self, call: Call, replies: Sequence[Reply], now: float) -> None:
        self.throttle.succeeded(call.started, now, len(call.batch))
        self.release(call)
        self._deadlines.observe(call.batch, self.throttle.limit)
        if not self._lanes:
            self._on_outcomes(list(starmap(Outcome, zip(call.batch, replies, strict=True))))
            return
        for request, reply in zip(call.batch, replies, strict=True):
            self.finish(request, reply, now)

    def unmerge(self, call: Call, now: float) -> None:
        self.release(call)
        for request in call.batch:
            self._retry([request], now)

    def failed(self, call: Call, fault: Fault, health: Health, now: float) -> Remedy:
        batch = call.batch
        remedy = self._policy.judge(batch, fault, health, isolated=call.isolated)
        if fault.cause is Cause.OVERLOADED and health is Health.UP:
            self._slow_down(call, fault, now)
        elif fault.code is ErrorCode.TIMEOUT and health is Health.UP:
            self.throttle.timed_out(call.started, now)
        self.release(call)
        match remedy:
            case Remedy.RETRY:
                self._retry(batch, now + self._policy.delay(batch[0], fault))
            case Remedy.SPLIT:
                due, half = now + self._policy.split_delay(batch[0], fault), len(batch) // 2
                self._retry(batch[:half], due)
                self._retry(batch[half:], due)
            case Remedy.REQUEUE:
                for request in _owned(batch):
                    request.query.group = None
                    self._batcher.add(request, now)
            case Remedy.ISOLATE:
                self._suspects.extend(_owned(batch))
            case Remedy.GIVE_UP:
                for request in batch:
                    self.finish(request, Failure(fault.code, fault.message, fault.http_status), now)
        return remedy

    def release(self, call: Call) -> None:
        self.throttle.in_flight -= 1
        self._isolating = False

    def next_due(self, now: float) -> float | None:
        """When a call may become possible with nothing else happening."""
        if now < self.throttle.held_until:
            return self.throttle.held_until
        times = [self._batcher.next_due(), self._retries[0][0] if self._retries else None]
        return min((time for time in times if time is not None and time > now), default=None)

    def drop_late(self, now: float, now_ms: int) -> None:
        """Drops waiting requests that are late, without waiting for a free call."""
        if self._has_deadlines:
            self._drop(self._remove(lambda request: self._deadlines.is_hopeless(request, now_ms)), now, now_ms)

    def forget_revoked(self) -> None:
        self._remove(lambda request: request.ledger.revoked)
        self._answered = {request: why for request, why in self._answered.items() if not request.ledger.revoked}
        if self._lanes:
            self._lanes.forget_revoked()

    def _next_call(self, now: float, now_ms: int) -> Call | None:
        if self._suspects:
            return None if self.throttle.in_flight else Call([self._suspects.popleft()], now, isolated=True)
        if self._retries and self._retries[0][0] <= now:
            return Call(heapq.heappop(self._retries)[2], now)
        batch = self._batcher.take(now, partial(self._plan, now_ms) if self._has_deadlines else None)
        return None if batch is None else Call(batch, now)

    def _retry(self, batch: Batch, due: float) -> None:
        if owned := _owned(batch):
            heapq.heappush(self._retries, (due, next(self._tiebreak), owned))

    def _slow_down(self, call: Call, fault: Fault, now: float) -> None:
        # Only a first refusal cuts the limit: one request that is always refused must not slow the rest.
        if call.batch[0].overloads == 1:
            if self.throttle.limit < 2:
                self.throttle.hold(now + self._policy.delay(call.batch[0], fault))
            self.throttle.overloaded(call.started, now)
        self.throttle.hold(now + self._policy.retry_after(fault))

    def _remove(self, unwanted: Callable[[Request], bool]) -> list[Request]:
        removed = self._batcher.remove(unwanted)
        for waiting in (self._suspects, *(batch for _, _, batch in self._retries)):
            for request in [request for request in waiting if unwanted(request)]:
                waiting.remove(request)
                removed.append(request)
        return removed

    def _plan(self, now_ms: int, queue: deque[Request], size: int) -> int:
        size, passed_over = self._deadlines.plan(queue, size, now_ms)
        for request in passed_over:
            queue.remove(request)
        self._passed_over += passed_over
        return 0 if passed_over else size  # what is left is planned afresh

    def _drop(self, requests: list[Request], now: float, now_ms: int) -> None:
        for request in requests:
            self.finish(request, self._dropped(request, now_ms), now)

    def _dropped(self, request: Request, now_ms: int) -> Failure:
        return Failure(ErrorCode.DEADLINE_EXCEEDED, self._deadlines.reason(request, now_ms))


def _owned(batch: Batch) -> Batch:
    return [request for request in batch if not request.ledger.revoked]

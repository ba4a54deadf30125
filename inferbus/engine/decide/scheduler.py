"""Which call a backend makes next, and what follows from how each one ends.

A request is in exactly one place: in the batcher, among the repeats, parked while its queue is paused, or in a call.
It leaves through `done`, once, with its answer unless it is given back.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, filterfalse
from operator import attrgetter
from random import Random

from inferbus.config.step import EngineSettings
from inferbus.engine.decide.batcher import Batcher, QueuedBatcher
from inferbus.engine.decide.breaker import Blame, Breaker, Health, State
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.decide.deadlines import Deadlines, missed
from inferbus.engine.decide.limits import BatchLimits, rows_in
from inferbus.engine.decide.repeats import Repeats
from inferbus.engine.decide.retry import Remedy, RetryPolicy
from inferbus.engine.decide.throttle import AutoThrottle, Throttle
from inferbus.engine.request import Batch, Call, Failure, Halving, Request, is_oldest
from inferbus.payload.media import Body
from inferbus.protocols.base import TooManyRows, Unsplittable
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode

SEARCH_INTERVAL = 0.01  # between searches of all that waits, for a partition's oldest request
AT_ONCE = 0.0

_MAY_HAVE_CRASHED = Cause.FAILED, Cause.UNAVAILABLE  # if the server is then found to be down


class Scheduler:
    def __init__(
        self,
        settings: EngineSettings,
        deadlines: Deadlines,
        random: Random,
        advice: str = "",
        *,
        has_queues: bool = False,
    ) -> None:
        """`advice` tells the operator what to do about an open breaker."""
        calls, rate = settings.concurrency, settings.max_calls_per_second
        self.throttle = AutoThrottle(rate) if calls == "auto" else Throttle(calls, rate)
        self.breaker = Breaker(settings.retry, advice)
        self.limits = BatchLimits()
        self.done: Batch = []
        self._deadlines = deadlines
        self._random = random
        self._policy = RetryPolicy(settings.retry, random)
        shape = settings.max_batch, settings.max_batch_bytes, settings.max_wait
        self._batcher = QueuedBatcher(*shape, self._fitting) if has_queues else Batcher(*shape)
        self._has_queues = has_queues
        self.parked: Batch = []
        self._cancels: Cancels | None = None
        self._planned_ms = 0
        self._repeats = Repeats()
        self.running: set[Call] = set()
        self.is_awaited: Callable[[Request], bool] = is_oldest  # whether it may be called while replies fill the memory
        self._has_deadlines = deadlines.judges_all  # until one is seen, no time is spent on them
        self._lacks_untried = False  # the last probe had only failed requests to choose from
        self._tries_newest = False  # every other probe does
        self._searched_at = self._lost_at = -1.0

    def submit(self, requests: Batch, now: float, now_ms: int) -> None:
        if self._cancels:
            requests = self._uncancelled(requests, self._cancels)
        self._has_deadlines = self._has_deadlines or bool([each for each in requests if each.deadline_ms is not None])
        self._batcher.add(self._admit(requests, now_ms) if self._has_deadlines else requests, now)
        if self._lacks_untried:
            self._lacks_untried = False
            self.breaker.hurry_probe()

    def start_call(self, now: float, now_ms: int, *, oldest_only: bool = False) -> Call | None:
        """The next call to make, if there is room. End it with `succeeded`, `unmerge`, `failed` or `release`."""
        while self.throttle.has_room(now) and now >= self._repeats.quiet_until:
            if self.breaker.state is not State.CLOSED:
                call = self._next_probe(now, oldest_only)
            else:
                call = self._next_oldest(now) if oldest_only else self._next_call(now, now_ms)
            if call is None:
                break
            if self._cancels:
                call.batch = self._uncancelled(call.batch, self._cancels)
            if self._has_queues:
                call.batch = self._unpaused(call.batch)
            if self._has_deadlines:
                call.batch = self._drop_hopeless(call.batch, now_ms)
            if call.batch:
                first = call.batch[0]
                call.started, call.vouched = now, first.suspected_at > 0 and self.breaker.vouches_for(first)
                self.throttle.started(now)
                self.running.add(call)
                return call
            self._repeats.ended(call)
        return None

    def succeeded(self, call: Call, replies: Sequence[Body], now: float) -> None:
        batch = call.batch
        self.throttle.succeeded(call.started, now, len(batch))
        self.release(call)
        self._deadlines.observe(batch, self.throttle.limit)
        if len(batch) > 1 or call.half_of:
            self.limits.served(call)
        if self.breaker.served(call, now):
            for request in batch:
                request.failures = 0  # those were the outage's
        for request, reply in zip(batch, replies, strict=True):
            request.answer = reply
        self.done += batch

    def unmerge(self, call: Call, why: Unsplittable) -> None:
        """For a call that had more rows than the model takes, or whose reply could not be shared out."""
        self.release(call)
        if isinstance(why, TooManyRows):
            self.limits.stated(call, why.most_rows)
        else:
            self.limits.unsplittable(call, why)
        left = call.batch
        while left:
            size = self.limits.fit(left) if isinstance(why, TooManyRows) else 1
            self._repeats.add(Call(left[:size]), AT_ONCE)
            left = left[size:]

    def failed(self, call: Call, fault: Fault, health: Health, failed_at: float, now: float) -> Remedy:
        batch, first = call.batch, call.batch[0]
        blame = self.breaker.failed(call, fault, health, failed_at)
        went_down = health.ready is False
        head_start, delay = 0.0, None
        if not call.is_probe and (fault.cause is Cause.LOST or (went_down and fault.cause in _MAY_HAVE_CRASHED)):
            had_company = self._had_company(call, went_down)
            remedy = self._policy.after_crash(
                batch, caught_alone=not had_company and (went_down or blame is Blame.REQUEST)
            )
            self._lost_at = failed_at
            if remedy is Remedy.SUSPECT and (had_company or went_down):
                head_start, delay = 2 * (failed_at - call.started) + 0.1, 0.0
        else:
            remedy = self._policy.after_failure(batch, fault, blame)
        if blame is Blame.REQUEST:
            self._slow_down(call, fault, now)
        self.release(call)

        if remedy is Remedy.GIVE_UP and self.breaker.allows_error(call, fault, now):
            self._end(first, Failure(fault.code, fault.message, fault.http_status))
            return remedy
        if remedy is Remedy.GIVE_UP:
            remedy, first.failures, first.overloads = Remedy.RETRY, 0, 0
        if remedy is not Remedy.RETRY and len(batch) > 1:
            delay = self._policy.split_delay(first, fault) if delay is None else delay
            whole = Halving(rows_in(batch)) if remedy is Remedy.SPLIT and _may_be_too_large(fault) else None
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                self._repeats.add(Call(half, half_of=whole, head_start=head_start), now + delay if delay else AT_ONCE)
        else:
            delay = self._policy.delay(first, fault) if delay is None else delay
            self._repeats.add(Call(batch, head_start=head_start), now + delay)
        return remedy

    def release(self, call: Call) -> None:
        """Frees the call's slot."""
        self.throttle.in_flight -= 1
        self.running.discard(call)
        self._repeats.ended(call)

    def next_due(self, now: float) -> float | None:
        """When a call may become possible with nothing else happening."""
        if now < self.throttle.held_until:
            return self.throttle.held_until
        times = [self.breaker.probe_at, self._searched_at + SEARCH_INTERVAL]
        times += self._batcher.due_times() + self._repeats.due_times()
        return min((time for time in times if time > now), default=None)

    def tick(self, now: float, now_ms: int) -> None:
        """Drops waiting requests that are late, without waiting for a free call, and lets the parts keep time."""
        if self._has_deadlines:
            for request in self._remove(lambda request: self._deadlines.is_hopeless(request, now_ms)):
                self._drop(request, now_ms)
        if self.parked:
            parked, self.parked = self.parked, []
            self._batcher.add(self._unpaused(parked), now)
        self.limits.tick(now)
        if self.breaker.has_streak:
            holds_failed = bool(self._repeats) or any(call.batch[0].start_ms for call in self.running)
            self.breaker.tick(now, holds_any=bool(self.running) or self.has_waiting, holds_failed=holds_failed)

    @property
    def waiting(self) -> Iterator[Request]:
        return chain(self._repeats, self._batcher)

    @property
    def has_waiting(self) -> bool:
        return bool(self._repeats) or any(self._batcher)

    def held(self, queue: str) -> int:
        """The requests of that queue that wait or are in a call."""
        requests = chain(self.waiting, *(call.batch for call in self.running))
        return sum([request.partition.queue.name == queue for request in requests])

    def give_back(self, unwanted: Callable[[Request], bool]) -> None:
        """Those of the waiting requests leave through `done`, with no answer."""
        self.done += self._remove(unwanted)

    def give_back_surplus(self, keep: int) -> None:
        self.give_back(set(list(self.waiting)[keep:]).__contains__)

    def cancel(self, cancels: Cancels | None) -> list[Call]:
        """Gives the running calls that it has ended, since nobody wants their answers. They must be abandoned."""
        self._cancels = cancels
        if not cancels:
            return []
        unwanted = [call for call in self.running if all(map(cancels.verdict, call.batch))]
        for call in unwanted:
            self.release(call)
        waiting = self._remove(lambda request: bool(cancels.verdict(request)))
        self._uncancelled(waiting + [request for call in unwanted for request in call.batch], cancels)
        return unwanted

    def forget_revoked(self) -> None:
        self._remove(lambda request: request.partition.revoked)

    def _next_call(self, now: float, now_ms: int) -> Call | None:
        if call := self._repeats.take(now, self.throttle.limit):
            if self.limits.has_limits and (size := self.limits.fit(call.batch)) < len(call.batch):
                self._repeats.add(Call(call.batch[size:]), AT_ONCE)
                call.batch, call.half_of = call.batch[:size], None
            return call
        needs_plan = self._has_deadlines or self.limits.has_limits
        self._planned_ms = now_ms
        batch = self._batcher.take(now, self._plan if needs_plan else None)
        return None if batch is None else Call(batch)

    def _next_probe(self, now: float, oldest_only: bool) -> Call | None:
        """Takes a request that has not failed yet, if there is one. Bad ones come in runs, so not the next in line."""
        if not self.breaker.may_probe(now):
            return None
        unpaused = [each for each in self.waiting if not each.partition.queue.is_paused]
        waiting = list(filter(self.is_awaited, unpaused)) if oldest_only else unpaused
        if not waiting:
            return None
        untried = [request for request in waiting if not request.suspected_at]
        self._lacks_untried = len(untried) < 2
        self._tries_newest = bool(untried) and not self._tries_newest
        if self._tries_newest:
            chosen = max(untried, key=attrgetter("queued_at", "turn"))
        else:
            chosen = self._random.choice(untried or waiting)
        self.breaker.probe_sent(now)
        return Call(self._remove(lambda request: request is chosen), is_probe=True)

    def _next_oldest(self, now: float) -> Call | None:
        if now < self._searched_at + SEARCH_INTERVAL:
            return None
        if call := self._repeats.take(now, self.throttle.limit):
            return call  # each of these has had a call before, so there are few
        if chosen := next(filter(self.is_awaited, self._batcher), None):
            return Call(self._batcher.remove(lambda request: request is chosen))
        self._searched_at = now
        return None

    def _fitting(self, batch: Batch) -> int:
        size, passed_over = self._deadlines.plan(batch, self.limits.fit(batch), self._planned_ms)
        return 0 if passed_over else size

    def _plan(self, queue: Batch, size: int) -> int:
        now_ms = self._planned_ms
        size, passed_over = self._deadlines.plan(queue, self.limits.fit(queue[:size]), now_ms)
        for request in passed_over:
            queue.remove(request)
            self._drop(request, now_ms)
        return 0 if passed_over else size  # what is left is planned afresh

    def _had_company(self, call: Call, went_down: bool) -> bool:
        """Whether another call was lost with this one, or is about to be."""
        others = (other for other in self.running if other is not call)
        return self._lost_at > call.started or any(
            went_down or (other.fault and other.fault.cause is Cause.LOST) for other in others
        )

    def _slow_down(self, call: Call, fault: Fault, now: float) -> None:
        if fault.code is ErrorCode.TIMEOUT:
            self.throttle.timed_out(call.started, now)
        elif fault.cause is Cause.OVERLOADED:
            # Only a first refusal cuts the limit: one request that is always refused must not slow the rest.
            if call.batch[0].overloads == 1:
                if self.throttle.limit < 2:
                    self.throttle.hold(now + self._policy.delay(call.batch[0], fault))
                self.throttle.overloaded(call.started, now)
            else:
                self.throttle.close_slot()
            self.throttle.hold(now + self._policy.retry_after(fault))

    def _remove(self, unwanted: Callable[[Request], bool]) -> Batch:
        if parked := list(filter(unwanted, self.parked)):
            self.parked = list(filterfalse(set(parked).__contains__, self.parked))
        return self._batcher.remove(unwanted) + self._repeats.remove(unwanted) + parked

    def _uncancelled(self, requests: Batch, cancels: Cancels) -> Batch:
        for request in requests:
            if failure := cancels.verdict(request):
                self._end(request, failure)
        return [request for request in requests if request.answer is None]

    def _unpaused(self, requests: Batch) -> Batch:
        self.parked += [request for request in requests if request.partition.queue.is_paused]
        return [request for request in requests if not request.partition.queue.is_paused]

    def _admit(self, requests: Batch, now_ms: int) -> Batch:
        for request in requests:
            if not self._deadlines.admits(request, now_ms):
                self._drop(request, now_ms)
        return [request for request in requests if request.answer is None]

    def _drop_hopeless(self, requests: Batch, now_ms: int) -> Batch:
        """Gives back the others."""
        for request in requests:
            if self._deadlines.is_hopeless(request, now_ms):
                self._drop(request, now_ms)
        return [request for request in requests if request.answer is None]

    def _drop(self, request: Request, now_ms: int) -> None:
        self._end(request, missed(request, now_ms))

    def _end(self, request: Request, failure: Failure) -> None:
        request.answer = failure
        self.done.append(request)


def _may_be_too_large(fault: Fault) -> bool:
    return fault.cause in (Cause.REJECTED, Cause.FAILED)

"""Which call a backend makes next, and what follows from how each one ends.

An attempt is in exactly one place: in the batcher, among the repeats, parked while its queue is paused, or in a call.
It leaves through `done`, once, with its answer or its failure.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, filterfalse
from operator import attrgetter
from random import Random

from inferbus.backends.decide.batcher import Batcher, QueuedBatcher
from inferbus.backends.decide.breaker import Blame, Breaker, Checkup, Circuit
from inferbus.backends.decide.limits import BatchLimits, rows_in
from inferbus.backends.decide.repeats import Repeats
from inferbus.backends.decide.retry import Remedy, RetryPolicy
from inferbus.backends.decide.spending import Budget
from inferbus.backends.decide.throttle import AutoThrottle, Throttle
from inferbus.config.step import EngineSettings
from inferbus.engine.decide.deadlines import Deadlines, missed
from inferbus.engine.decide.queues import Queue
from inferbus.engine.health import State
from inferbus.engine.request import DOWN, Attempt, Batch, Call, Failure, Halving
from inferbus.payload.media import Body
from inferbus.protocols.base import TooManyRows, Unsplittable
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode

SEARCH_INTERVAL = 0.01  # between searches of all that waits, for one that is permitted or withdrawn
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
        loads: bool = False,
        budget: Budget | None = None,
    ) -> None:
        """`advice` tells the operator what to do about an open breaker."""
        calls, rate = settings.concurrency, settings.max_calls_per_second
        self.throttle = AutoThrottle(rate) if calls == "auto" else Throttle(calls, rate)
        self.breaker = Breaker(settings.retry, advice, loads=loads)
        self.limits = BatchLimits()
        self.done: Batch = []
        self._deadlines = deadlines
        self._random = random
        self._policy = RetryPolicy(settings.retry, random)
        self.budget = budget
        # A merged call must be a small part of a budget.
        most_bytes = min(settings.max_batch_bytes, (settings.tokens_per_minute or 2**60) // 10)
        self._shape = settings.max_batch, most_bytes, settings.max_wait
        self._is_fresh = False  # whether the call that was last taken came straight from the batcher
        self._batcher: Batcher | QueuedBatcher = Batcher(*self._shape)
        self._has_queues = False
        if has_queues:
            self._use_queues(0.0)
        self.parked: Batch = []
        self._planned_ms = 0
        self._repeats = Repeats()
        self.running: set[Call] = set()
        self._may_end_early = False  # until an attempt may, no time is spent on looking for one
        self._lacks_untried = False  # the last probe had only failed requests to choose from
        self._tries_newest = False  # every other probe does
        self._searched_at = self._swept_at = self._lost_at = -1.0

    def submit(self, attempts: Batch, now: float, now_ms: int) -> None:
        if not self._has_queues and attempts and attempts[-1].partition.rereads:
            self._use_queues(now)
        if self.budget:
            attempts = self._within_budget(attempts, self.budget)
        self._may_end_early = self._may_end_early or bool(
            [each for each in attempts if each.deadline_ms is not None or each.is_optional]
        )
        self._batcher.add(self._still_wanted(attempts, now, now_ms) if self._may_end_early else attempts, now)
        if self._lacks_untried:
            self._lacks_untried = False
            self.breaker.hurry_probe()

    def start_call(self, now: float, now_ms: int, only: Callable[[Attempt], bool] | None = None) -> Call | None:
        """Returns the next call to make, if there is room.

        End it with `succeeded`, `unmerge`, `failed` or `release`.
        """
        while self.throttle.has_room(now) and now >= self._repeats.quiet_until:
            self._is_fresh = False
            if self.breaker.state is not Circuit.CLOSED:
                call = self._next_probe(now, now_ms, only)
            else:
                call = self._next_among(only, now) if only else self._next_call(now, now_ms)
            if call is None:
                break
            if self._has_queues:
                call.batch = self._unpaused(call.batch)
            if self._may_end_early and not call.is_probe:
                call.batch = self._still_wanted(call.batch, now, now_ms)
            if call.batch and self.budget and not self.budget.admits(call, now, now_ms):
                self._put_back(call)
                break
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
        if batch[0].crashes:
            self._repeats.served(call)
        if self.budget:
            self.budget.settle(call, replies)
            self.budget.hear_server(now)
        self.release(call)
        self._deadlines.observe(batch, self.throttle.limit)
        if len(batch) > 1 or call.half_of:
            self.limits.served(call)
        if self.breaker.served(call, now):
            for attempt in batch:
                attempt.failures = 0  # those were the outage's
        for attempt, reply in zip(batch, replies, strict=True):
            attempt.answer = reply
        self.done += batch

    def unmerge(self, call: Call, why: Unsplittable) -> None:
        """Ends a call that had more rows than the model takes, or whose reply could not be shared out."""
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

    def failed(self, call: Call, fault: Fault, checkup: Checkup, failed_at: float, now: float) -> Remedy:
        batch, first = call.batch, call.batch[0]
        blame = self.breaker.failed(call, fault, checkup, failed_at)
        went_down = checkup.ready is False
        head_start, delay = 0.0, None
        if not call.is_probe and (fault.cause is Cause.LOST or (went_down and fault.cause in _MAY_HAVE_CRASHED)):
            had_company = self._had_company(call, went_down)
            remedy = self._policy.after_crash(
                batch, caught_alone=not had_company and (went_down or blame is Blame.REQUEST)
            )
            self._lost_at = failed_at
            self._repeats.crashed()
            if remedy is Remedy.SUSPECT and (had_company or went_down):
                head_start, delay = 2 * (failed_at - call.started) + 0.1, 0.0
        else:
            remedy = self._policy.after_failure(batch, fault, blame)
        if blame is Blame.REQUEST:
            self._slow_down(call, fault, now)
        self.release(call)
        if self.budget:
            self.budget.hear_server(now)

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
        if self.budget:
            self.budget.settle(call)
        self._repeats.ended(call)

    def next_due(self, now: float) -> float | None:
        """Returns when a call may become possible with nothing else happening."""
        if now < self.throttle.held_until:
            return self.throttle.held_until
        times = [
            self.breaker.probe_at,
            self._searched_at + SEARCH_INTERVAL,
            self.budget.held_until if self.budget else 0,
        ]
        times += self._batcher.due_times() + self._repeats.due_times()
        return min((time for time in times if time > now), default=None)

    def tick(self, now: float, now_ms: int) -> None:
        """Ends waiting attempts that are late or unwanted, even with no call free, and lets the parts keep time."""
        self._sweep(now, now_ms)
        if self.parked:
            parked, self.parked = self.parked, []
            self._batcher.add(self._unpaused(parked), now)
        self.limits.tick(now)
        if self.breaker.has_streak:
            holds_failed = bool(self._repeats) or any(call.batch[0].start_ms for call in self.running)
            self.breaker.tick(now, holds_any=bool(self.running) or self.has_waiting, holds_failed=holds_failed)

    @property
    def waiting(self) -> Iterator[Attempt]:
        return chain(self._repeats, self._batcher)

    @property
    def has_waiting(self) -> bool:
        return bool(self._repeats) or any(self._batcher)

    def withdraw(self, reasons: Mapping[Attempt, Failure], now: float, now_ms: int) -> None:
        """Withdraws attempts.

        Those that wait end now if that costs little, and otherwise at their turn or the next tick.
        """
        self._may_end_early = True
        for attempt, reason in reasons.items():
            attempt.withdrawal = reason
        if now >= self._swept_at + SEARCH_INTERVAL:
            self._sweep(now, now_ms)

    def abandon(self, call: Call, now_ms: int) -> None:
        """Ends a running call whose attempts are all withdrawn or late."""
        self.release(call)
        for attempt in call.batch:
            self._end(attempt, attempt.withdrawal or missed(attempt, now_ms))

    def _use_queues(self, now: float) -> None:
        waiting, self._batcher, self._has_queues = (
            [*self._batcher],
            QueuedBatcher(*self._shape, self._fitting, self._may_call),
            True,
        )
        self._batcher.add(waiting, now)

    def _within_budget(self, attempts: Batch, budget: Budget) -> Batch:
        for attempt in attempts:
            if refusal := budget.refusal(attempt):
                self._end(attempt, refusal)
        return [attempt for attempt in attempts if attempt.answer is None]

    def _put_back(self, call: Call) -> None:
        """Puts a batch back into its queue, so that a higher priority can still get in front of it."""
        self._repeats.ended(call)
        if self._is_fresh:
            self._batcher.put_back(call.batch)
        else:
            self._repeats.add(call, AT_ONCE)

    def _may_call(self, queue: Queue) -> bool:
        """Says whether the queue is within its `max_calls`. A call counts for the queue that begins its batch."""
        if not (queue.max_calls or queue.max_share):
            return True
        running = sum([call.batch[0].partition.queue.name == queue.name for call in self.running])
        return running < queue.most_calls(self.throttle.limit)

    def _next_call(self, now: float, now_ms: int) -> Call | None:
        if call := self._repeats.take(now, self.throttle.limit, self._may_call):
            if self.limits.has_limits and (size := self.limits.fit(call.batch)) < len(call.batch):
                self._repeats.add(Call(call.batch[size:]), AT_ONCE)
                call.batch, call.half_of = call.batch[:size], None
            return call
        needs_plan = self._may_end_early or self.limits.has_limits
        self._planned_ms, self._is_fresh = now_ms, True
        batch = self._batcher.take(now, self._plan if needs_plan else None)
        return None if batch is None else Call(batch)

    def _next_probe(self, now: float, now_ms: int, only: Callable[[Attempt], bool] | None) -> Call | None:
        """Takes a request that has not failed yet, if there is one. Bad ones come in runs, so not the next in line."""
        if not self.breaker.may_probe(now):
            return None
        self._sweep(now, now_ms)
        unpaused = [each for each in self.waiting if not each.partition.queue.is_paused]
        waiting = list(filter(only, unpaused)) if only else unpaused
        if not waiting:
            return None
        untried = [attempt for attempt in waiting if not attempt.suspected_at]
        self._lacks_untried = len(untried) < 2
        self._tries_newest = bool(untried) and not self._tries_newest
        if self._tries_newest:
            chosen = max(untried, key=attrgetter("queued_at", "turn"))
        else:
            chosen = self._random.choice(untried or waiting)
        self.breaker.probe_sent(now)
        return Call(self._remove(lambda attempt: attempt is chosen), is_probe=True)

    def _next_among(self, only: Callable[[Attempt], bool], now: float) -> Call | None:
        if now < self._searched_at + SEARCH_INTERVAL or not self.has_waiting:
            return None
        if call := self._repeats.take(now, self.throttle.limit, self._may_call):
            return call  # each of these has had a call before, so there are few
        if chosen := next(
            (each for each in self._batcher if only(each) and self._may_call(each.partition.queue)), None
        ):
            return Call(self._batcher.remove(lambda attempt: attempt is chosen))
        self._searched_at = now
        return None

    def _fitting(self, batch: Batch) -> int:
        size, passed_over = self._deadlines.plan(batch, self.limits.fit(batch), self._planned_ms)
        return 0 if passed_over else size

    def _plan(self, queue: Batch, size: int) -> int:
        """Returns the size of the next batch.

        Unwanted attempts are picked out before the batch is cut, so that it is still full.
        """
        now_ms = self._planned_ms
        if not (passed_over := [attempt for attempt in queue[:size] if attempt.withdrawal]):
            size, passed_over = self._deadlines.plan(queue, self.limits.fit(queue[:size]), now_ms)
        for attempt in passed_over:
            queue.remove(attempt)
            self._end(attempt, attempt.withdrawal or missed(attempt, now_ms))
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
            # Only a first refusal holds up other calls: one request that is always refused must not slow the rest.
            if call.batch[0].overloads == 1:
                if self.throttle.limit < 2:
                    self.throttle.hold(now + self._policy.delay(call.batch[0], fault))
                self.throttle.overloaded(call.started, now)
                self.throttle.hold(now + self._policy.retry_after(fault))
            else:
                self.throttle.close_slot()

    def _remove(self, unwanted: Callable[[Attempt], bool]) -> Batch:
        if parked := list(filter(unwanted, self.parked)):
            self.parked = list(filterfalse(set(parked).__contains__, self.parked))
        return self._batcher.remove(unwanted) + self._repeats.remove(unwanted) + parked

    def _unpaused(self, attempts: Batch) -> Batch:
        self.parked += [attempt for attempt in attempts if attempt.partition.queue.is_paused]
        return [attempt for attempt in attempts if not attempt.partition.queue.is_paused]

    def _sweep(self, now: float, now_ms: int) -> None:
        self._swept_at = now
        if self._may_end_early:
            waiting, ended = [*self.waiting, *self.parked], len(self.done)
            if len(self._still_wanted(waiting, now, now_ms)) < len(waiting):
                self._remove(set(self.done[ended:]).__contains__)

    def _still_wanted(self, attempts: Batch, now: float, now_ms: int) -> Batch:
        """Ends the attempts that are withdrawn, late, or optional during an outage, and returns the others."""
        is_down = self.breaker.health(now).state is State.DOWN
        for attempt in attempts:
            if attempt.withdrawal:
                self._end(attempt, attempt.withdrawal)
            elif attempt.deadline_ms is not None and self._deadlines.is_hopeless(attempt, now_ms):
                self._end(attempt, missed(attempt, now_ms))
            elif is_down and attempt.is_optional:
                self._end(attempt, DOWN)
        return [attempt for attempt in attempts if attempt.answer is None]

    def _end(self, attempt: Attempt, failure: Failure) -> None:
        attempt.answer = failure
        self.done.append(attempt)


def _may_be_too_large(fault: Fault) -> bool:
    return fault.cause in (Cause.REJECTED, Cause.FAILED)

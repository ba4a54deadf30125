"""A backend that calls a server. This file does the waiting, and its `Scheduler` decides what to do."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import inf
from random import Random
from time import monotonic

from inferbus.backends.checkup import Checkups
from inferbus.backends.decide.breaker import Checkup
from inferbus.backends.decide.retry import Remedy
from inferbus.backends.decide.scheduler import Scheduler
from inferbus.backends.decide.spending import Budget
from inferbus.config.step import EngineSettings
from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.decide.queues import Queue
from inferbus.engine.health import Health, joined
from inferbus.engine.ports import Observer, Permit, Server, Task
from inferbus.engine.request import Attempt, Batch, Call, Failure
from inferbus.payload.media import Body
from inferbus.protocols.base import Unsplittable
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp, to_next_tick
from inferbus.transport.faults import STILL_LOADING, Cause, Fault, timed_out

log = logging.getLogger(__name__)

TICK, IDLE_TICK = 0.05, 2.0
MAX_CHECK_INTERVAL = 1.0  # while the server is down
LOG_INTERVAL = 5.0  # a server's words may differ every time


class Calls:
    due_ms = inf  # it keeps time itself

    def __init__(
        self,
        subject: str,
        settings: EngineSettings,
        server: Server,
        observers: Sequence[Observer],
        checkups: Checkups | None = None,
        deadlines: Deadlines | None = None,
        advice: str = "",
        *,
        name: str = "",
        is_up: bool = False,
        loads: bool = False,
        is_optional: bool = False,
        has_queues: bool = False,
        clients: str = "requests",
        budget: Budget | None = None,
        remark: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`subject` is what the log calls the server, and `advice` is what it says when the calls keep failing.

        With `is_up`, the first call does not wait for the server to be asked how it is.
        With `loads`, the server is starting until it has been ready once. `name` is its model's, in a stage.
        With `is_optional`, requests go on without it during an outage. The log calls them `clients`.
        """
        self._subject = subject
        self._name = name
        self._remark = remark
        self._timeout = settings.timeout
        self._idle_interval = settings.idle_probe_interval or None
        self._server = server
        self._observers = observers
        self._checkups = checkups or Checkups(server.readiness)
        self.scheduler = Scheduler(
            settings, deadlines or Deadlines(), Random(), advice, has_queues=has_queues, loads=loads, budget=budget
        )
        self._held: Counter[Queue] | None = None  # it is counted only once it has been asked for
        self._breaker = self.scheduler.breaker
        self._breaker.closes_when_empty = not is_optional
        self._meanwhile = f"{clients} {'go on without it' if is_optional else 'wait in Kafka'}"
        if is_up:
            self._breaker.heard(Checkup(None), monotonic())
        self._workers: dict[asyncio.Task[None], Call] = {}
        self._may_call, self._went_down, self._has_work = WakeUp(), WakeUp(), WakeUp()
        self.wake = self._may_call.set
        self._called_at = 0.0
        self._logged, self._logged_at = None if is_up else "", -LOG_INTERVAL

    @property
    def health(self) -> Health:
        health, budget = self._breaker.health(monotonic()), self.scheduler.budget
        of_budget, of_server = budget.remark(monotonic()) if budget else None, self._remark()
        if of_budget or (of_server and not health.problem):
            return health._replace(remark=joined([health.remark, of_budget, of_server]))
        return health

    @property
    def is_busy(self) -> bool:
        return bool(self._workers or self.scheduler.done)

    @property
    def calls(self) -> tuple[int, int]:
        return self.scheduler.throttle.in_flight, int(self.scheduler.throttle.limit)

    @property
    def has_room(self) -> bool:
        running, limit = self.calls
        return running < limit

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        return {self._name: 1}

    def held(self, queue: Queue) -> Mapping[str, int]:
        if self._held is None:
            scheduler = self.scheduler
            calling = [attempt for call in scheduler.running for attempt in call.batch]
            self._held = _by_queue([*scheduler.waiting, *scheduler.parked, *calling, *scheduler.done])
        return {self._name: self._held[queue]}

    def blame_requests(self) -> None:
        if self._breaker.overrule(monotonic()):
            log.warning("resumed: until %s serves a request, its failures count as the requests' own", self._subject)
            self._may_call.set()

    def submit(self, attempts: Batch, now_ms: int) -> None:
        if self._held is not None:
            self._held += _by_queue(attempts)
        self.scheduler.submit(attempts, monotonic(), now_ms)
        self._may_call.set()
        self._has_work.set()

    def take_done(self, now_ms: int) -> Batch:
        done, self.scheduler.done = self.scheduler.done, []
        if self._held and done:
            self._held -= _by_queue(done)
        return done

    def withdraw(self, reasons: Mapping[Attempt, Failure], now_ms: int, *, hang_up: bool = False) -> None:
        self.scheduler.withdraw(reasons, monotonic(), now_ms)
        if hang_up:
            self._hang_up(lambda call: all(attempt.withdrawal for attempt in call.batch), now_ms)
        self._may_call.set()

    def connect(self, permit: Callable[[], Permit], wake: Callable[[], None]) -> list[Task]:
        self._permit, self._wake_engine = permit, wake
        return [self._run()]

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tick())
            tasks.create_task(self._watch_health())
            while True:
                now = monotonic()
                while call := self._next_call():
                    self._workers[tasks.create_task(self._work(call))] = call
                if self.scheduler.done:
                    self._wake_engine()
                due = self.scheduler.next_due(now)
                await self._may_call.sleep(None if due is None else max(due - monotonic(), 0.001))

    def _next_call(self) -> Call | None:
        if (permit := self._permit()) is True:
            return self.scheduler.start_call(monotonic(), epoch_ms())
        return self.scheduler.start_call(monotonic(), epoch_ms(), permit) if permit else None

    def _hang_up(self, is_unwanted: Callable[[Call], bool], now_ms: int) -> None:
        for task in [task for task, call in self._workers.items() if is_unwanted(call)]:
            task.cancel()
            self.scheduler.abandon(self._workers.pop(task), now_ms)

    async def _work(self, first: Call) -> None:
        """Goes on to the next batch while there is one, which costs less than a task for each call."""
        task = asyncio.current_task()
        assert task
        call: Call | None = first
        while call:
            self._workers[task] = call
            try:
                replies = await self._call(call, task)
            except Unsplittable as why:
                self.scheduler.unmerge(call, why)
                self._may_call.set()
            except Fault as fault:
                await self._fail(call, fault)
            else:
                self.scheduler.succeeded(call, replies, monotonic())
                if call.is_probe or call.batch[0].crashes:  # other calls were waiting for this one
                    self._may_call.set()
            self._wake_engine()
            call = self._next_call()
        del self._workers[task]
        self._may_call.set()

    async def _call(self, call: Call, task: asyncio.Task[None]) -> list[Body]:
        """Raises only Fault or Unsplittable, unless its task is cancelled."""
        start_ms, self._called_at = epoch_ms(), call.started
        for observer in self._observers:
            observer.calling(call)
        if call.batch[0].parent:
            for attempt in call.batch:
                attempt.began(start_ms)
        try:
            return await self._server.call(call.batch)
        except Fault as fault:
            call.fault = fault
        except Unsplittable:
            raise
        except (Exception, asyncio.CancelledError) as error:
            if task.cancelling() > call.is_overdue:
                raise
            if call.is_overdue or isinstance(error, TimeoutError):
                call.fault = timed_out(self._subject, self._timeout)
            else:
                log.exception("a call failed in an unforeseen way")
                call.fault = Fault(Cause.FAILED, "the call failed inside inferbus; the log says why")
        finally:
            if call.is_overdue:
                task.uncancel()
            end_ms, size = epoch_ms(), len(call.batch)
            for attempt in call.batch:
                attempt.start_ms, attempt.end_ms, attempt.batch_size = start_ms, end_ms, size
            for observer in self._observers:
                observer.called(call, monotonic() - call.started)
            if call not in self.scheduler.running:  # it was abandoned, whatever a protocol has made of that
                raise asyncio.CancelledError
        raise call.fault

    async def _fail(self, call: Call, fault: Fault) -> None:
        failed_at = monotonic()
        checkup = await self._checkups.after(fault)
        remedy = self.scheduler.failed(call, fault, checkup, failed_at, monotonic())
        log.debug("a call with %d requests failed (%s): %s", len(call.batch), remedy.name, fault.message)
        if remedy is not Remedy.GIVE_UP:
            for observer in self._observers:
                observer.retrying(call)
        if self._breaker.is_down:
            self._went_down.set()
        self._may_call.set()
        call.fault = fault.__traceback__ = None  # or the call would keep itself alive, through this frame

    async def _watch_health(self) -> None:
        """Asks how the server is while it is down, and now and then while there is nothing to call."""
        interval = TICK
        while True:
            if self._breaker.is_down or (self._idle_interval and monotonic() - self._called_at >= self._idle_interval):
                self._breaker.heard(await self._checkups.ask(thoroughly=self._breaker.is_down), monotonic())
                self._log_health()
                self._may_call.set()
                self._wake_engine()
            if self._breaker.is_down:
                await asyncio.sleep(interval)
                interval = min(interval * 2, MAX_CHECK_INTERVAL)
            else:
                interval = TICK
                await self._went_down.sleep(self._idle_interval and to_next_tick(self._idle_interval))

    async def _tick(self) -> None:
        while True:
            if not (self._workers or self.scheduler.has_waiting or self.scheduler.parked or self._breaker.has_streak):
                await self._has_work.sleep(to_next_tick(IDLE_TICK))
            await asyncio.sleep(TICK)
            self._cancel_overdue(monotonic() - self._timeout)
            self._hang_up(self._is_late_unbegun, epoch_ms())
            had_parked = bool(self.scheduler.parked)
            self.scheduler.tick(monotonic(), epoch_ms())
            if self.scheduler.done or had_parked:
                self._may_call.set()
            while self.scheduler.limits.news:
                log.warning("%s", self.scheduler.limits.news.pop())
            self._log_health()

    def _cancel_overdue(self, started_by: float) -> None:
        """Cancels the calls that have run past `timeout`.

        A timer for each call would cost a twentieth of the service's CPU.
        """
        for task, call in self._workers.items():
            if call.started <= started_by and not (call.fault or call.is_overdue):
                call.is_overdue = task.cancel()

    def _is_late_unbegun(self, call: Call) -> bool:
        now_ms = epoch_ms()
        return all(attempt.is_late(now_ms) for attempt in call.batch) and not (
            call.fault or self._server.has_begun(call)
        )

    def _log_health(self) -> None:
        problem, now = self._breaker.problem, monotonic()
        if problem == self._logged or (problem and self._logged and now < self._logged_at + LOG_INTERVAL):
            return
        if problem:
            level = logging.INFO if problem.endswith(STILL_LOADING) else logging.WARNING
            log.log(level, "%s is not serving, so %s: %s", self._subject, self._meanwhile, problem)
        else:
            log.info("%s is ready", self._subject)
        self._logged, self._logged_at = problem, now


def _by_queue(attempts: Batch) -> Counter[Queue]:
    return Counter([attempt.partition.queue for attempt in attempts])

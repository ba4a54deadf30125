"""The sink, which alone writes outcomes and alone marks their offsets as finished.

Writes wait in queues, and each queue goes out in rounds of its own, so a destination in trouble holds up no other.
A round ends when the broker has answered all of it. What gathers meanwhile makes the next, which keeps the order.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from time import monotonic

from inferbus.engine.decide.write_order import WriteOrder
from inferbus.engine.delivery.commits import Commits
from inferbus.engine.ports import Observer
from inferbus.engine.request import Failure, Request, Write
from inferbus.runtime.waits import WakeUp, to_next_tick, until

log = logging.getLogger(__name__)

RETRY_INTERVAL = 0.2
FLUSH_TIMEOUT = 3.0  # for the writes, and as much again for the commit
LOG_INTERVAL = 30.0
IDLE_COMMIT_INTERVAL = 2.0


@dataclass(slots=True)
class _Queue:
    writes: list[Write] = field(default_factory=list)
    problem: str | None = None
    is_stalled: bool = False  # its last round wrote nothing


class Sink:
    def __init__(
        self, commits: Commits, commit_interval: float, observers: Sequence[Observer], order: WriteOrder | None = None
    ) -> None:
        self.order = order
        self._commits = commits
        self._commit_interval = commit_interval
        self._observers = observers
        self._queues: dict[Hashable, _Queue] = {}  # each has a task, for as long as it is here
        self._commit_due, self._has_news = WakeUp(), WakeUp()
        self._logged: dict[str, float] = {}
        self.held_bytes = 0  # of all writes that are not finished, wherever they wait

    @property
    def problem(self) -> str | None:
        return next((queue.problem for queue in self._queues.values() if queue.problem), None)

    async def run(self, after_delivery: Callable[[], None], is_idle: Callable[[], bool]) -> None:
        self._after_delivery = after_delivery
        try:
            async with asyncio.TaskGroup() as self._tasks:
                while True:
                    if is_idle():
                        await self._has_news.sleep(to_next_tick(IDLE_COMMIT_INTERVAL))
                    await self._commit_due.sleep(self._commit_interval)
                    await self._commit()
        finally:
            await self._commits.close()

    def commit_soon(self) -> None:
        self._has_news.set()
        self._commit_due.set()

    def add(self, ended: Sequence[Request], writes: list[Write]) -> None:
        for write in writes:
            size = write.size() if write.then or write.beside else len(write.value or b"")
            write.origin.write_bytes = size
            self.held_bytes += size
        self._enqueue(self.order.hold(writes) if self.order else writes)
        if len(writes) < len(ended):
            writing = {write.origin for write in writes}
            self._finish_unwritten([request for request in ended if request not in writing])
        if self.order:
            self._enqueue(self.order.take_due())

    def forget_revoked(self) -> None:
        if self.order:
            self._enqueue(self.order.forget_revoked())

    async def flush(self) -> None:
        """Writes all that can be written, and commits."""
        await until(self._is_drained, FLUSH_TIMEOUT)
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT):
                await self._commit()
                await until(self._is_drained, FLUSH_TIMEOUT)

    async def _deliver(self, key: Hashable, queue: _Queue) -> None:
        """Writes what is queued. It makes at least one round, and ends when the queue is empty."""
        while True:
            began, has_writes = monotonic(), bool(queue.writes)
            await self._make_round(key, queue)
            pause = RETRY_INTERVAL if queue.is_stalled else began + self._commits.interval - monotonic()
            if has_writes and pause > 0:
                await asyncio.sleep(pause)
            if not queue.writes:
                del self._queues[key]
                return

    async def _make_round(self, key: Hashable, queue: _Queue) -> None:
        waiting, queue.writes = queue.writes, []
        writes = [write for write in waiting if not write.origin.partition.revoked]
        written, left, problem = await self._commits.deliver(key, writes)
        queue.writes[:0] = left
        queue.is_stalled = bool(left and not written)
        self._note(queue, problem)
        self._acknowledge(written if len(writes) == len(waiting) else [*written, *set(waiting) - set(writes)])

    async def _commit(self) -> None:
        for key in await self._commits.commit():
            self._queue(key)

    def _enqueue(self, writes: list[Write]) -> None:
        for key, run in groupby(writes, self._commits.queue_of):
            self._queue(key).writes += run

    def _queue(self, key: Hashable) -> _Queue:
        if key not in self._queues:
            self._queues[key] = _Queue()
            self._tasks.create_task(self._deliver(key, self._queues[key]))
        return self._queues[key]

    def _acknowledge(self, writes: list[Write]) -> None:
        """Queues what follows each write, and finishes the requests that have nothing left to write."""
        finished: list[Request] = []
        following: list[Write] = []
        for write in writes:
            request = write.origin
            request.unwritten += len(write.then) - 1
            if request.place and self.order and not request.partition.revoked:
                self.order.acknowledged(write)
            elif write.then:
                following += write.then
            if not request.unwritten:
                finished.append(request)
        if self.order:
            self.order.leave(finished, were_written=True)
        self._enqueue(following + self.order.take_due() if self.order else following)
        self._finish(finished)

    def _finish_unwritten(self, requests: list[Request]) -> None:
        if self.order:
            self.order.leave(requests)
        if self._commits.finishes_all:
            self._enqueue([Write("", None, None, [], origin=request) for request in requests])
        else:
            self._finish(requests)

    def _finish(self, requests: list[Request]) -> None:
        self.held_bytes -= sum([request.write_bytes for request in requests])
        finished = [request for request in requests if not request.partition.revoked]
        for request in finished:
            request.partition.finish(request.record.offset)
        served = [request for request in finished if not request.skipped_as]
        failures = [(each, each.answer) for each in served if type(each.answer) is Failure]
        for observer in self._observers:
            observer.finished(requests)
            observer.delivered(served, failures)
        self._has_news.set()
        self._after_delivery()

    def _is_drained(self) -> bool:
        return all(queue.is_stalled for queue in self._queues.values())

    def _note(self, queue: _Queue, problem: str | None) -> None:
        queue.problem, now = problem, monotonic()
        if problem and self._logged.get(problem, now) <= now:
            self._logged = {said: quiet for said, quiet in self._logged.items() if quiet > now}
            self._logged[problem] = now + LOG_INTERVAL
            log.warning("%s; trying again until it works", problem)

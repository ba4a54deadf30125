"""A backend made of one backend for each host, so that each host has its own calls and its own breaker."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby
from math import inf
from time import monotonic

from inferbus.backends.calls import TICK, Calls
from inferbus.engine.decide.queues import Queue
from inferbus.engine.health import WELL, Health, State
from inferbus.engine.ports import Permit, Task
from inferbus.engine.request import Attempt, Batch, Failure
from inferbus.hooks.handler import SET_ASIDE
from inferbus.payload.media import Body
from inferbus.runtime.clock import epoch_ms

STALLED_AFTER = 2.0
KEPT_WHEN_STALLED = 16  # enough to probe with
FORGOTTEN_AFTER = 60.0


@dataclass(slots=True)
class _Host:
    backend: Calls
    task: asyncio.Task[None]
    was_well_at: float  # when it last served a request, or held none
    used_at: float


class Hosts:
    """A request's target names its host."""

    has_room = True  # the next request may be for another host
    due_ms = inf

    def __init__(self, backend_for: Callable[[str], Calls], *, gives_back: bool) -> None:
        """With `gives_back`, most requests of a stalled host are set aside, to make room for others."""
        self._backend_for = backend_for
        self._gives_back = gives_back
        self._hosts: dict[str, _Host] = {}

    @property
    def health(self) -> Health:
        problems = ((name, host.backend.health.problem) for name, host in self._hosts.items())
        return next((Health(State.FAILING, f"{name}: {problem}") for name, problem in problems if problem), WELL)

    @property
    def is_busy(self) -> bool:
        return any(host.backend.is_busy for host in self._hosts.values())

    @property
    def calls(self) -> tuple[int, int]:
        each = [host.backend.calls for host in self._hosts.values()]
        return sum(running for running, _ in each), sum(limit for _, limit in each)

    def connect(self, permit: Callable[[], Permit], wake: Callable[[], None]) -> list[Task]:
        self._permit, self._wake_engine = permit, wake
        return [self._run()]

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            while True:
                await asyncio.sleep(TICK)
                for name, host in list(self._hosts.items()):
                    self._look_at(name, host, monotonic())

    def submit(self, attempts: Batch, now_ms: int) -> None:
        for name, some in groupby(attempts, _host_of):
            if name not in self._hosts:
                backend = self._backend_for(name)
                (task,) = map(self._tasks.create_task, backend.connect(self._permit, self._wake_engine))
                self._hosts[name] = _Host(backend, task, monotonic(), monotonic())
            self._hosts[name].used_at = monotonic()
            self._hosts[name].backend.submit(list(some), now_ms)

    def take_done(self, now_ms: int) -> Batch:
        done: Batch = []
        for host in self._hosts.values():
            done += (some := host.backend.take_done(now_ms))
            if any(type(attempt.answer) is Body for attempt in some):
                host.was_well_at = monotonic()
        return done

    def wake(self) -> None:
        for host in self._hosts.values():
            host.backend.wake()

    def blame_requests(self) -> None:
        """An operator's word on a model's requests says nothing about a hook's."""

    def withdraw(self, reasons: Mapping[Attempt, Failure], now_ms: int, *, hang_up: bool = False) -> None:
        for name, some in groupby(sorted(reasons, key=_host_of), _host_of):
            self._hosts[name].backend.withdraw({attempt: reasons[attempt] for attempt in some}, now_ms, hang_up=hang_up)

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        return {}

    def held(self, queue: Queue) -> Mapping[str, int]:
        return {}

    def _look_at(self, name: str, host: _Host, now: float) -> None:
        scheduler = host.backend.scheduler
        if host.backend.is_busy or scheduler.has_waiting:
            host.used_at = now
            if self._gives_back and now >= host.was_well_at + STALLED_AFTER:
                surplus = list(scheduler.waiting)[KEPT_WHEN_STALLED:]
                host.backend.withdraw(dict.fromkeys(surplus, SET_ASIDE), epoch_ms())
        elif now >= host.used_at + FORGOTTEN_AFTER:
            self._hosts.pop(name).task.cancel()
        else:
            host.was_well_at = now


def _host_of(attempt: Attempt) -> str:
    return attempt.query.target.model

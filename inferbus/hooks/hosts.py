"""A backend made of one backend for each host, so that each host has its own calls and its own breaker."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from time import monotonic

from inferbus.engine.backend import TICK, ServerBackend
from inferbus.engine.ports import Calls
from inferbus.engine.request import Batch
from inferbus.payload.media import Body

STALLED_AFTER = 2.0
KEPT_WHEN_STALLED = 16  # enough to probe with
FORGOTTEN_AFTER = 60.0


@dataclass(slots=True)
class _Host:
    backend: ServerBackend
    task: asyncio.Task[None]
    was_well_at: float  # when it last served a request, or held none
    used_at: float


class Hosts:
    """A request's target names its host."""

    is_down = False  # the next request may be for another host
    reply_bytes = 0

    def __init__(self, backend_for: Callable[[str], ServerBackend], *, gives_back: bool) -> None:
        """With `gives_back`, most requests of a stalled host come back with no answer, to make room for others."""
        self._backend_for = backend_for
        self._gives_back = gives_back
        self._hosts: dict[str, _Host] = {}

    @property
    def problem(self) -> str | None:
        problems = ((name, host.backend.problem) for name, host in self._hosts.items())
        return next((f"{name}: {problem}" for name, problem in problems if problem), None)

    @property
    def is_busy(self) -> bool:
        return any(host.backend.is_busy for host in self._hosts.values())

    @property
    def calls(self) -> tuple[int, int]:
        each = [host.backend.calls for host in self._hosts.values()]
        return sum(running for running, _ in each), sum(limit for _, limit in each)

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None:
        self._allowed, self._wake_engine = allowed, wake_engine
        async with asyncio.TaskGroup() as self._tasks:
            while True:
                await asyncio.sleep(TICK)
                for name, host in list(self._hosts.items()):
                    self._look_at(name, host, monotonic())

    def submit(self, requests: Batch) -> None:
        for name, some in groupby(requests, lambda request: request.query.target.model):
            if name not in self._hosts:
                backend = self._backend_for(name)
                task = self._tasks.create_task(backend.run(self._allowed, self._wake_engine))
                self._hosts[name] = _Host(backend, task, monotonic(), monotonic())
            self._hosts[name].used_at = monotonic()
            self._hosts[name].backend.submit(list(some))

    def take_done(self) -> Batch:
        done: Batch = []
        for host in self._hosts.values():
            done += (some := host.backend.take_done())
            if any(type(request.answer) is Body for request in some):
                host.was_well_at = monotonic()
        return done

    def wake(self) -> None:
        for host in self._hosts.values():
            host.backend.wake()

    def go_on(self) -> None:
        """An operator's word on a model's requests says nothing about a hook's."""

    def forget_revoked(self) -> None:
        for host in self._hosts.values():
            host.backend.forget_revoked()

    def _look_at(self, name: str, host: _Host, now: float) -> None:
        scheduler = host.backend.scheduler
        if host.backend.is_busy or scheduler.has_waiting:
            host.used_at = now
            if self._gives_back and now >= host.was_well_at + STALLED_AFTER:
                scheduler.give_back_surplus(KEPT_WHEN_STALLED)
                host.backend.wake()
        elif now >= host.used_at + FORGOTTEN_AFTER:
            self._hosts.pop(name).task.cancel()
        else:
            host.was_well_at = now

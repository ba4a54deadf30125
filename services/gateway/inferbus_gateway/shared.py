"""Work that many callers want done, and that is done once for all of them."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Shared(Generic[T]):
    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._running: asyncio.Task[T] | None = None
        self._coming: asyncio.Task[T] | None = None
        self._ended_at = 0.0

    async def next(self) -> T:
        """The outcome of a run that starts after this call."""
        if not self._coming:
            self._coming = in_background(self._run(self._running))
        return await asyncio.shield(self._coming)

    async def recent(self, seconds: float) -> T:
        """The outcome of a run that is going on, or that ended within that time."""
        if self._running and (not self._running.done() or monotonic() < self._ended_at + seconds):
            return await asyncio.shield(self._running)
        return await self.next()

    async def _run(self, before: asyncio.Task[T] | None) -> T:
        if before:
            await asyncio.wait([before])
        self._running, self._coming = self._coming, None
        del before  # or each run would hold on to all before it
        try:
            return await self._work()
        finally:
            self._ended_at = monotonic()


_TASKS: set[asyncio.Task[Any]] = set()


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that goes on when its callers have left, and whose failure then needs no word."""
    _TASKS.add(task := asyncio.create_task(work))
    task.add_done_callback(_TASKS.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task

"""Work that is done once for many callers, that outlives its caller, or that a caller waits for only so long."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import Any, Generic, TypeVar

from inferbus_gateway.refusal import Refusal

T = TypeVar("T")

KAFKA_PATIENCE = 4.0
STORE_PATIENCE = 30.0


class SingleFlight(Generic[T]):
    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._running: asyncio.Task[T] | None = None
        self._coming: asyncio.Task[T] | None = None
        self._ended_at = 0.0

    async def next(self) -> T:
        """Returns the outcome of a run that starts after this call."""
        if not self._coming:
            self._coming = in_background(self._run(self._running))
        return await asyncio.shield(self._coming)

    async def recent(self, seconds: float) -> T:
        """Returns the outcome of a run that is going on, or that ended within that time."""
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
    """Starts a task that goes on when its callers have left, and whose failure is then not logged."""
    _TASKS.add(task := asyncio.create_task(work))
    task.add_done_callback(_TASKS.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def finish_background(patience: float) -> None:
    if _TASKS:
        await asyncio.wait(_TASKS, timeout=patience)


async def in_time(work: Awaitable[T], patience: float | None = KAFKA_PATIENCE, who: str = "Kafka") -> T:
    try:
        async with asyncio.timeout(patience):
            return await work
    except TimeoutError:
        raise unanswered(who, patience) from None


def unanswered(who: str, patience: float | None) -> Refusal:
    advice = "What was submitted may still arrive, so send it again with an Idempotency-Key"
    return Refusal(503, f"{who} has not answered for {patience or 0:g}s. {advice}")


async def from_store(work: Awaitable[T]) -> T:
    return await in_time(work, STORE_PATIENCE, "the payload store")

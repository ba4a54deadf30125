"""Ways to wait, and to try again."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

EARLY = 0.005  # a timer may fire this long before its tick


class WakeUp:
    """Wakes one sleeping task early. A wake-up while it is awake is kept for its next sleep."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.set = self._event.set

    async def sleep(self, seconds: float | None = None) -> None:
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.set)
        try:
            await self._event.wait()
        finally:
            self._event.clear()
            if timer:
                timer.cancel()


def to_next_tick(interval: float) -> float:
    """Returns the seconds until the loop's clock reaches the next multiple of the interval.

    Periodic work that sleeps this long wakes all at once. Waking an idle process costs more than most of that work.
    """
    now = asyncio.get_running_loop().time()
    return ((now + EARLY) // interval + 1) * interval - now


async def tries(seconds: float, pause: float = 0.1) -> AsyncIterator[bool]:
    """Loops at once, and then after each pause until the time is up. Each turn is told whether it is the last."""
    give_up_at = monotonic() + seconds
    while monotonic() < give_up_at:
        yield False
        await asyncio.sleep(pause)
    yield True


async def until(condition: Callable[[], object], seconds: float, pause: float = 0.01) -> None:
    """Returns when the condition holds or the time is up."""
    async for _ in tries(seconds, pause):
        if condition():
            return


async def retry(attempt: Callable[[], Awaitable[T]], seconds: float, is_passing: Callable[[Exception], bool]) -> T:
    """Returns what the attempt gives. It is made again after each passing error, for that long."""
    async for is_last in tries(seconds):
        try:
            answer = await attempt()
            break
        except Exception as error:
            if is_last or not is_passing(error):
                raise
    return answer

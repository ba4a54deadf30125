"""Ways to wait that cost little."""

import asyncio
import time
from typing import Any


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


class Watchdog:
    """`with watchdog:` is `asyncio.timeout`, for many waits of one length. They share a timer, which costs less."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._due: dict[Any, float] = {}  # by task, soonest first
        self._is_set = False

    def __enter__(self) -> None:
        self._due[asyncio.current_task(self._loop)] = time.monotonic() + self._seconds
        if not self._is_set:
            self._is_set = True
            self._loop.call_later(self._seconds, self._check)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task: Any = asyncio.current_task(self._loop)
        if self._due.pop(task, None) is None and not task.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def _check(self) -> None:
        now, self._is_set = time.monotonic(), False
        for task, due in list(self._due.items()):
            if due > now:
                self._is_set = True
                self._loop.call_later(max(due - now, 0.001), self._check)
                return
            del self._due[task]
            task.cancel()

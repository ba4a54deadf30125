"""Two clocks: records carry epoch milliseconds, and waits are measured in monotonic seconds."""

import asyncio
import time


def epoch_ms() -> int:
    return time.time_ns() // 1_000_000


class Alarm:
    """Wakes one sleeping task early. A ring while it is awake is kept for its next sleep."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.ring = self._event.set

    async def sleep(self, seconds: float | None = None) -> None:
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.ring)
        try:
            await self._event.wait()
        finally:
            self._event.clear()
            if timer:
                timer.cancel()

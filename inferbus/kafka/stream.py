"""Reads a broker's large answers with one copy, where asyncio's reader makes three."""

import asyncio
import io
from collections.abc import Iterable
from typing import SupportsIndex

LARGE = 2**17


class AnswerReader(asyncio.StreamReader):
    _answer: io.BytesIO | None = None
    _missing = 0

    async def readexactly(self, n: int) -> bytes:
        if n < LARGE:
            return await super().readexactly(n)
        start = await self.read(n)  # all that has come so far
        if len(start) == n:
            return start
        # A buffer that nothing else refers to is filled in place, and is handed out as it is.
        self._answer = answer = io.BytesIO(bytes(n))
        self._missing = n - answer.write(start)
        try:
            last = await super().readexactly(1)
        finally:
            self._answer = None
        answer.write(last)
        return answer.getvalue()

    def feed_data(self, data: Iterable[SupportsIndex]) -> None:
        """Keeps back an answer's last byte for the usual way, which wakes the reader or tells it of a failure."""
        if self._answer and self._missing > 1:
            view = memoryview(data)  # type: ignore[arg-type]
            taken = self._answer.write(view[: self._missing - 1])
            self._missing, data = self._missing - taken, view[taken:]
        super().feed_data(data)

"""The service's end of one worker's socket. The worker answers its jobs in order, so the oldest is the one at work."""

import asyncio
from collections import deque
from time import monotonic
from typing import NamedTuple, cast

from msgspec import msgpack

from inferbus.transport.function_worker import HEADER_BYTES, Answer

_read_answer = msgpack.Decoder(Answer).decode


class Job(NamedTuple):
    message: bytes
    answer: asyncio.Future[Answer]


class Link(asyncio.Protocol):
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self.closed = asyncio.Event()
        self.last_answer: Answer | None = None  # of a worker that has retired
        self._began_at = 0.0  # the oldest job
        self._received = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        received, start = self._received, 0
        received += data
        while (end := start + HEADER_BYTES + int.from_bytes(received[start : start + HEADER_BYTES])) <= len(received):
            answer = _read_answer(received[start + HEADER_BYTES : end])
            if not answer.is_void and not (awaited := self.jobs.popleft().answer).done():
                awaited.set_result(answer)
            if answer.retires:
                self.last_answer = answer
                self.transport.abort()
            start, self._began_at = end, monotonic()
        del received[:start]

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing()

    def send(self, job: Job) -> None:
        if not self.jobs:
            self._began_at = monotonic()
        self.jobs.append(job)
        self.transport.write(job.message)

    async def outlast(self, timeout: float) -> bool:
        """Waits until the socket closes, or until a job has run for that long, and says whether it was the second."""
        while (left := self._began_at + timeout - monotonic() if self.jobs else timeout) > 0:
            try:
                async with asyncio.timeout(left):
                    await self.closed.wait()
                return False
            except TimeoutError:
                continue
        return True

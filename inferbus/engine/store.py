"""The payload store as two backends, so that a request that needs it waits alone."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from inferbus.engine.ports import Calls
from inferbus.engine.request import LOAD, SAVE, Batch, Failure, Request
from inferbus.errors import InvalidRequest
from inferbus.payload.store import PayloadStore, StoreUnavailable
from inferbus.runtime.waits import WakeUp

log = logging.getLogger(__name__)

RETRY_INTERVAL = 0.5


def store_backends(store: PayloadStore, max_bytes: int) -> dict[str, "StoreBackend"]:
    """`LOAD` fetches a request's `stored_body` while less than `max_bytes` is loaded. `SAVE` stores it."""
    loaded: list[Request] = []

    def loaded_bytes() -> int:
        loaded[:] = [request for request in loaded if request.stored_body and not request.partition.revoked]
        return sum(len(request.stored_body or b"") for request in loaded)

    async def load(request: Request) -> None:
        while loaded_bytes() >= max_bytes:
            await asyncio.sleep(0.01)
        request.stored_body = await store.get(request.stored_at or "")
        loaded.append(request)

    async def save(request: Request) -> None:
        request.stored_at, request.stored_body = await store.put(request.stored_body or b""), None

    return {LOAD: StoreBackend(load), SAVE: StoreBackend(save)}


class StoreBackend:
    """Works on one request at a time, and waits out an outage."""

    is_down = False  # most requests do not need it

    def __init__(self, work: Callable[[Request], Awaitable[None]]) -> None:
        self._work = work
        self._waiting: deque[Request] = deque()
        self._done: Batch = []
        self._has_work = WakeUp()
        self.problem: str | None = None
        self.reply_bytes = 0

    @property
    def is_busy(self) -> bool:
        return bool(self.reply_bytes and not self.problem)

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None:
        while True:
            while self._waiting:
                await self._serve(self._waiting.popleft())
                wake_engine()
            await self._has_work.sleep()

    def submit(self, requests: Batch) -> None:
        self._waiting += requests
        self.reply_bytes += sum(len(request.stored_body or b"") for request in requests)
        self._has_work.set()

    def take_done(self) -> Batch:
        done, self._done = self._done, []
        return done

    def wake(self) -> None:
        """Its work adds no reply, so it never waits to be allowed."""

    def go_on(self) -> None:
        """It has no breaker."""

    def forget_revoked(self) -> None:
        """They are passed over when their turn comes."""

    async def _serve(self, request: Request) -> None:
        size = len(request.stored_body or b"")
        while not request.partition.revoked:
            try:
                await self._work(request)
            except StoreUnavailable as error:
                if not self.problem:
                    log.warning("%s; the requests that need it wait until it works", error)
                self.problem = str(error)
                await asyncio.sleep(RETRY_INTERVAL)
                continue
            except InvalidRequest as error:
                request.answer = Failure.refusing(error)
            self._done.append(request)
            break
        self.problem = None
        self.reply_bytes -= size

"""The payload store as two backends, so that a request that needs it waits alone."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Collection

from inferbus.engine.decide.budget import allowances
from inferbus.engine.decide.queues import Queue, Turns
from inferbus.engine.ports import Calls
from inferbus.engine.request import LOAD, SAVE, Batch, Failure, Request
from inferbus.errors import InvalidRequest
from inferbus.payload.store import PayloadStore, StoreUnavailable
from inferbus.runtime.waits import WakeUp

log = logging.getLogger(__name__)

RETRY_INTERVAL = 0.5
ROOM_INTERVAL = 0.01


def store_backends(store: PayloadStore, queues: Collection[Queue], max_bytes: int) -> dict[str, "StoreBackend"]:
    """`LOAD` fetches a request's `stored_body`, within its queue's part of `max_bytes`. `SAVE` stores it."""
    loaded: list[Request] = []

    def with_room(waiting: list[Queue]) -> list[Queue]:
        loaded[:] = [request for request in loaded if request.stored_body and not request.partition.revoked]
        held = dict.fromkeys(queues, 0)
        for request in loaded:
            held[request.partition.queue] += len(request.stored_body or b"")
        most = allowances(held, max_bytes)
        return [queue for queue in waiting if held[queue] < most[queue]]

    async def load(request: Request) -> None:
        request.stored_body = await store.get(request.stored_at or "")
        loaded.append(request)

    async def save(request: Request) -> None:
        request.stored_at, request.stored_body = await store.put(request.stored_body or b""), None

    return {LOAD: StoreBackend(load, with_room), SAVE: StoreBackend(save)}


class StoreBackend:
    """Works on one request at a time, and waits out an outage."""

    is_down = False  # most requests do not need it

    def __init__(
        self, work: Callable[[Request], Awaitable[None]], with_room: Callable[[list[Queue]], list[Queue]] = list
    ) -> None:
        """`with_room` picks the queues that it may work for now."""
        self._work = work
        self._with_room = with_room
        self._waiting = defaultdict[Queue, deque[Request]](deque)
        self._turns = Turns()
        self._done: Batch = []
        self._has_work = WakeUp()
        self.problem: str | None = None
        self.reply_bytes = 0

    @property
    def is_busy(self) -> bool:
        return bool(self.reply_bytes and not self.problem)

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None:
        while True:
            waiting = [queue for queue, line in self._waiting.items() if line]
            if ready := self._with_room(waiting):
                self._turns.served(first := self._turns.in_order(ready)[0], 1, ready)
                await self._serve(self._waiting[first].popleft())
                wake_engine()
            else:
                await self._has_work.sleep(ROOM_INTERVAL if waiting else None)

    def submit(self, requests: Batch) -> None:
        for request in requests:
            self._waiting[request.partition.queue].append(request)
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

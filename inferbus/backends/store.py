"""The payload store as a server, so that a request which needs it waits alone, as it would for a model."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from inferbus.backends.wrapper import Wrapper
from inferbus.engine.decide.budget import allowances
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Backend, Permit
from inferbus.engine.request import Attempt, Batch, Call, Failure
from inferbus.errors import InvalidRequest
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.payload.store import PayloadStore, StoreUnavailable
from inferbus.protocols.base import Readiness
from inferbus.step.formats.format import Inference
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode

READINESS_TIMEOUT = 10.0


class StoreServer:
    def __init__(self, store: PayloadStore, work: Callable[[Attempt], Awaitable[bytes]], cause: Cause) -> None:
        """`cause` is what a failure of the store shows."""
        self._store = store
        self._work = work
        self._cause = cause

    @classmethod
    def measuring(cls, store: PayloadStore) -> "StoreServer":
        """Answers with the size of the request's payload, in digits."""

        async def measure(attempt: Attempt) -> bytes:
            return b"%d" % await store.size_of(_stored(attempt).stored_at or "")

        return cls(store, measure, Cause.UNAVAILABLE)

    @classmethod
    def loading(cls, store: PayloadStore) -> "StoreServer":
        """Answers with the request's payload, once that has been measured."""

        async def load(attempt: Attempt) -> bytes:
            request = _stored(attempt)
            return await store.read(request.stored_at or "", request.stored_size or 0)

        return cls(store, load, Cause.UNAVAILABLE)

    @classmethod
    def saving(cls, store: PayloadStore) -> "StoreServer":
        """Stores the query's body, and answers with its reference. No body is to blame if that fails."""

        async def save(attempt: Attempt) -> bytes:
            return (await store.put(attempt.query.body)).encode()

        return cls(store, save, Cause.UNREACHABLE)

    async def call(self, batch: Batch) -> list[Body]:
        try:
            return [Body(await self._work(batch[0]), media.BINARY)]
        except InvalidRequest as error:
            raise Fault(Cause.REJECTED, str(error), code=Failure.refusing(error).code) from None
        except StoreUnavailable as error:
            raise Fault(self._cause, str(error), code=ErrorCode.INVALID_REQUEST) from None

    async def readiness(self) -> Readiness:
        try:
            async with asyncio.timeout(READINESS_TIMEOUT):
                await self._store.check()
        except (StoreUnavailable, TimeoutError) as error:
            return Readiness(False, str(error) or f"the payload store {self._store.url} does not answer")
        return Readiness(True)

    def has_begun(self, call: Call) -> bool:
        return False


class WithinMemory(Wrapper):
    """Lets a payload be loaded only while its queue holds less than its part of `max_bytes` of them."""

    def __init__(self, loads: Backend, queues: Collection[Queue], max_bytes: int) -> None:
        super().__init__({"": loads})
        self._queues = queues
        self._max_bytes = max_bytes
        self._loaded: dict[Inference, None] = {}  # or being loaded. Its handler clears `stored_size` to let one go.

    def _permit(self) -> Permit:
        outer = self._outer_permit()
        self._loaded = {each: None for each in self._loaded if each.stored_size and not each.partition.revoked}
        held = dict.fromkeys(self._queues, 0)
        for request in self._loaded:
            held[request.partition.queue] += request.stored_size or 0
        most = allowances(held, self._max_bytes)

        def reserves_room(attempt: Attempt) -> bool:
            request, queue = _stored(attempt), attempt.partition.queue
            # While only the oldest requests may be called, those that fill the memory are waiting for them.
            if request not in self._loaded and (outer(attempt) if callable(outer) else held[queue] < most[queue]):
                self._loaded[request] = None
                held[queue] += request.stored_size or 0
            return request in self._loaded

        return outer and reserves_room


def _stored(attempt: Attempt) -> Inference:
    assert isinstance(attempt.request, Inference)
    return attempt.request

"""Fetches the bodies of requests that refer to the payload store, one at a time and within a budget of bytes."""

import asyncio
import copy
import logging
from collections import Counter, deque
from collections.abc import Callable

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Failure, Request
from inferbus.engine.route import Route
from inferbus.errors import InvalidRequest
from inferbus.kafka.records import Record
from inferbus.payload.store import PayloadStore, StoreUnavailable
from inferbus.protocols.base import Reply
from inferbus.runtime.waits import WakeUp
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)

Admit = Callable[[Request, Reply | Failure | None], None]


class Loader:
    def __init__(self, store: PayloadStore, route: Route, max_bytes: int, admit: Admit, *, ordered: bool) -> None:
        self._store = store
        self._route = route
        self._max_bytes = max_bytes
        self._admit = admit
        self._ordered = ordered
        self._queue: deque[tuple[Record, PartitionOffsets]] = deque()
        self._queued: Counter[PartitionOffsets] = Counter()
        self._loaded: list[tuple[PartitionOffsets, int, int]] = []  # with each one's offset and size
        self._wake_up = WakeUp()
        self.problem: str | None = None

    def takes(self, record: Record, ledger: PartitionOffsets) -> bool:
        """With ordering, it also takes the records behind one that it has, so that they do not overtake."""
        if not (_reference(record) or (self._ordered and ledger in self._queued)):
            return False
        self._queue.append((record, ledger))
        self._queued[ledger] += 1
        self._wake_up.set()
        return True

    async def run(self) -> None:
        while True:
            while self._queue:
                record, ledger = self._queue.popleft()
                await self._load(record, ledger)
                self._queued -= Counter([ledger])
            await self._wake_up.sleep()

    async def _load(self, record: Record, ledger: PartitionOffsets) -> None:
        whole, failure = record, None
        if reference := _reference(record):
            try:
                whole = copy.copy(record)
                whole.value = await self._get(h.as_text(reference), ledger)
                self._loaded.append((ledger, record.offset, len(whole.value)))
            except InvalidRequest as error:
                failure = Failure.refusing(error)
        if not ledger.revoked:
            request, answer = self._route.read(whole, ledger)
            request.record = record  # a dead letter keeps the reference, not the body
            self._admit(request, failure or answer)

    async def _get(self, reference: str, ledger: PartitionOffsets) -> bytes:
        while self._held_bytes() >= self._max_bytes:
            await asyncio.sleep(0.01)
        try:
            while not ledger.revoked:
                try:
                    return await self._store.get(reference)
                except StoreUnavailable as error:
                    if not self.problem:
                        log.warning("%s; requests wait until it works", error)
                    self.problem = str(error)
                    await asyncio.sleep(1)
            return b""
        finally:
            self.problem = None

    def _held_bytes(self) -> int:
        self._loaded = [(ledger, offset, size) for ledger, offset, size in self._loaded if ledger.is_open(offset)]
        return sum(size for _, _, size in self._loaded)


def _reference(record: Record) -> bytes | None:
    return None if record.value else h.find(record.headers, h.PAYLOAD)

"""Hands each result on a topic to whoever is waiting for its id."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from inferbus.kafka.batches import SIEVE
from inferbus.kafka.records import Record
from inferbus_schemas import headers as h

MOST_SOUGHT = 32  # with more ids, taking a batch apart costs less than searching it for each


class Waiters:
    def __init__(self, stream: AsyncIterator[list[Record]]) -> None:
        self._waiting: defaultdict[str, list[asyncio.Future[Record]]] = defaultdict(list)
        self.failure: Exception | None = None  # once it is set, nothing more is heard
        self._task = asyncio.create_task(self._listen(stream))

    @contextmanager
    def expect(self, request_id: str) -> Iterator[asyncio.Future[Record]]:
        if self.failure:
            raise self.failure
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        self._waiting[request_id].append(future)
        try:
            yield future
        finally:
            self._waiting[request_id].remove(future)
            if not self._waiting[request_id]:
                del self._waiting[request_id]

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task], timeout=1)

    def _may_be_awaited(self, batch: bytes) -> bool:
        # A backslash may stand for a byte that is not UTF-8.
        ids = self._waiting
        return len(ids) > MOST_SOUGHT or any("\\" in each or each.encode() in batch for each in ids)

    async def _listen(self, stream: AsyncIterator[list[Record]]) -> None:
        SIEVE.set(self._may_be_awaited)
        try:
            async for records in stream:
                for record in records:
                    for future in self._waiting.get(h.as_text(h.find(record.headers, h.ID) or b""), ()):
                        if not future.done():
                            future.set_result(record)
        except Exception as error:
            self.failure = error
            for futures in self._waiting.values():
                for future in futures:
                    if not future.done():
                        future.set_exception(error)

"""Hands each result on a topic to whoever is waiting for its id."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from inferbus.kafka.records import Record
from inferbus_schemas import headers as h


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

    async def _listen(self, stream: AsyncIterator[list[Record]]) -> None:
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

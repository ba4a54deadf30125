"""Hands each result to whoever is waiting for its id."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from inferbus.kafka.batches import SIEVE
from inferbus.kafka.records import Record
from inferbus.requester.records import id_of, may_hold_any


class Waiters:
    def __init__(self) -> None:
        self._waiting: dict[str, list[asyncio.Future[Record]]] = {}

    @property
    def count(self) -> int:
        return sum(map(len, self._waiting.values()))

    @contextmanager
    def expect(self, request_id: str) -> Iterator[asyncio.Future[Record]]:
        """Gives a future for the id's next result."""
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        (futures := self._waiting.setdefault(request_id, [])).append(future)
        try:
            yield future
        finally:
            futures.remove(future)
            if not futures:
                del self._waiting[request_id]
            if not future.cancel() and not future.cancelled():
                future.exception()  # or asyncio logs a failure that came when nobody was waiting any more

    def hear(self, request_id: str, result: Record) -> None:
        for future in self._waiting.get(request_id, ()):
            if not future.done():
                future.set_result(result)

    def fail_all(self, error: Exception) -> None:
        for futures in self._waiting.values():
            for future in futures:
                if not future.done():
                    future.set_exception(error)

    async def follow(self, results: AsyncIterator[list[Record]]) -> None:
        """Hears those results until reading them fails, which fails every wait."""
        SIEVE.set(lambda batch: may_hold_any(batch, self._waiting))
        try:
            async for records in results:
                for record in records:
                    self.hear(id_of(record), record)
        except Exception as error:
            self.fail_all(error)

"""Hands a request's streamed events to whoever waits for them: those of one call, each once, and in their order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic
from typing import Any

import msgspec

from inferbus.errors import StreamError
from inferbus.kafka.batches import SIEVE
from inferbus.kafka.records import Record
from inferbus.payload import jsontext
from inferbus.requester.records import id_of, may_hold_any
from inferbus.runtime.waits import WakeUp
from inferbus_schemas.chunks import Chunk

MAX_UNREAD_BYTES = 4 * 2**20
END_PATIENCE = 3.0  # for the last chunk, which travels apart from the result

BROKE = "the model's call broke off in mid-answer"
LOST = "a part of the stream was lost"
TOO_SLOW = "the stream was read too slowly"

_CHUNK = msgspec.json.Decoder(Chunk)


class Stream:
    def __init__(self, request_id: str, may_hold: Callable[[int], bool]) -> None:
        """`may_hold` is asked before that many bytes wait to be read."""
        self.request_id, self._may_hold = request_id, may_hold
        self._call: str | None = None  # the one that is followed
        self._count = 0  # of the events that have come
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._is_whole = False
        self._problem: str | None = None
        self._news = WakeUp()
        self.has_begun = False  # some events have been read

    def hear(self, chunk: Chunk) -> None:
        if chunk.first == 0 and chunk.call != self._call and not self.has_begun:
            self._follow(chunk.call)
        if self._call is None or self._problem:
            return
        if chunk.call != self._call:
            # If it began before, it is the call of a replica that has lost the request.
            self._problem = BROKE if chunk.first == 0 else None
        elif chunk.first > self._count:
            self._problem = LOST
        else:
            self._keep([jsontext.unmask(bytes(event)) for event in chunk.events[self._count - chunk.first :]])
            self._is_whole |= chunk.end == "whole"
            self._problem = BROKE if chunk.end == "broken" else self._problem
        if self._problem and not self.has_begun:  # nobody has seen it, so another call or the result will do
            self._follow(None)
        self._news.set()

    async def events(self, outcome: asyncio.Future[Any], beat: float | None = None) -> AsyncIterator[list[bytes]]:
        """Yields events as they come, and none after each `beat` seconds of silence.

        It ends once the outcome has come or has failed, and raises StreamError if what it has yielded stays a part.
        """
        outcome.add_done_callback(lambda _: self._news.set())
        give_up_at, beat_at = inf, monotonic() + (beat or inf)
        while True:
            if outcome.done() and (outcome.exception() or not (self.has_begun or self._is_whole)):
                return
            if self._unread or monotonic() >= beat_at:
                events, self._unread, self._unread_bytes = self._unread, [], 0
                self.has_begun |= bool(events)
                yield events
                self._may_hold(self._unread_bytes)
                beat_at = monotonic() + (beat or inf)
                continue
            if self._problem or monotonic() >= give_up_at:
                raise StreamError(f"{self._problem or LOST}; its whole outcome is kept under its id", self.request_id)
            if outcome.done():
                if self._is_whole:
                    return
                give_up_at = min(give_up_at, monotonic() + END_PATIENCE)
            wake_at = min(give_up_at, beat_at)
            await self._news.sleep(None if wake_at == inf else max(wake_at - monotonic(), 0.001))

    def _follow(self, call: str | None) -> None:
        self._call, self._count, self._unread, self._unread_bytes = call, 0, [], 0
        self._is_whole, self._problem = False, None

    def _keep(self, events: list[bytes]) -> None:
        self._count += len(events)
        self._unread += events
        self._unread_bytes += sum(map(len, events))
        if self._unread_bytes > MAX_UNREAD_BYTES or not self._may_hold(self._unread_bytes):
            self._problem, self._unread, self._unread_bytes = TOO_SLOW, [], 0


class Streams:
    """Those of one chunks topic."""

    def __init__(self) -> None:
        self._open: dict[str, list[Stream]] = {}

    @contextmanager
    def expect(self, request_id: str, may_hold: Callable[[int], bool] = lambda _: True) -> Iterator[Stream]:
        stream = Stream(request_id, may_hold)
        (streams := self._open.setdefault(request_id, [])).append(stream)
        try:
            yield stream
        finally:
            streams.remove(stream)
            if not streams:
                del self._open[request_id]

    async def follow(self, chunks: AsyncIterator[list[Record]]) -> None:
        """Hears those chunks, and raises if reading them fails. Each stream then goes by its outcome."""
        SIEVE.set(lambda batch: may_hold_any(batch, self._open))
        async for records in chunks:
            for record in records:
                for stream in self._open.get(id_of(record), ()):
                    with suppress(jsontext.NotJson):  # its stream will find that a part is missing
                        stream.hear(jsontext.decode(record.value or b"", _CHUNK))

"""Writes the tokens of the requests that ask for it to the chunks topic, while their calls run.

This is a side channel, with no transaction and no commit. No call and no outcome ever waits for it.
"""

import asyncio
import logging
import secrets
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import Literal

import msgspec

from inferbus.engine.ports import Server, Writer
from inferbus.engine.request import Batch
from inferbus.kafka.errors import NO_SUCH_TOPIC, REFUSED
from inferbus.kafka.records import Message
from inferbus.kafka.writer import explain_unwritten
from inferbus.payload.media import Body
from inferbus.protocols.openai_stream import LISTENER
from inferbus.runtime.waits import WakeUp
from inferbus_schemas import headers as h
from inferbus_schemas.chunks import Chunk

log = logging.getLogger(__name__)

UNSTREAMED = "answers come whole, and not as a stream"
GATHERING_A_STREAM, LONGEST_GATHERING = 0.0005, 0.06  # so that readers get some thousands of records a second
RETRY_INTERVAL, PATIENCE = 0.1, 10.0
REFUSAL_KEPT = 60.0
CHUNK_BYTES = 2**17

_encode = msgspec.json.Encoder().encode


@dataclass(slots=True, eq=False)
class _Call:
    request_id: bytes
    token: str
    written: int = 0  # events that the broker has
    events: list[bytes] = field(default_factory=list)  # those after them
    end: Literal["whole", "broken"] | None = None
    failing_since: float = inf
    is_lost: bool = False


class ChunkWriter:
    def __init__(self, topic: str) -> None:
        self.topic = topic
        self._due: dict[_Call, None] = {}
        self._urgent: dict[_Call, None] = {}
        self._has_news = WakeUp()
        self._is_running, self._refused_until = False, -inf

    @property
    def is_open(self) -> bool:
        return self._is_running and monotonic() >= self._refused_until

    def note_refusal(self) -> None:
        """Calls are not streamed for a while."""
        self._refused_until = monotonic() + REFUSAL_KEPT

    def add(self, call: _Call, events: list[bytes]) -> None:
        if call.is_lost:
            return
        is_urgent = call.end or not (call.written or call.events)
        if is_urgent:
            self._urgent[call] = None
        if is_urgent or not self._due:
            self._has_news.set()
        call.events += events
        self._due[call] = None

    async def run(self, writer: Writer) -> None:
        """Writes the streams' events to the chunks topic.

        A stream's first token and its end go out at once. The tokens between gather, longer with more streams.
        """
        self._is_running, gathered_at = True, 0.0
        while True:
            calls, self._urgent = [call for call in self._urgent if call in self._due], {}
            if self._due and monotonic() >= gathered_at:
                calls = list(self._due)
                gathered_at = monotonic() + min(len(calls) * GATHERING_A_STREAM, LONGEST_GATHERING)
            if calls:
                await self._write(writer, calls)
            else:
                await self._has_news.sleep(max(gathered_at - monotonic(), 0.001) if self._due else None)

    async def _write(self, writer: Writer, calls: list[_Call]) -> None:
        for call in calls:
            del self._due[call]
        messages = [self._message(call) for call in calls]
        failures = {message.origin[0]: (message, error) for message, error in await writer.write(messages)}
        for call, count, has_end in (message.origin for message in messages):
            if call in failures:
                self._note_failure(call, *failures[call])
                continue
            del call.events[:count]
            call.written, call.failing_since = call.written + count, inf
            if call.events or (call.end and not has_end):
                self._due[call] = None
        if failures:
            await asyncio.sleep(RETRY_INTERVAL)

    def _message(self, call: _Call) -> Message:
        events, size = list[msgspec.Raw](), 0
        for event in call.events:
            if (size := size + len(event)) > CHUNK_BYTES and events:
                break
            events.append(msgspec.Raw(event))
        end = call.end if len(events) == len(call.events) else None
        chunk = Chunk(h.as_text(call.request_id), call.token, call.written, events, end)
        headers: h.HeaderList = [(h.ID, call.request_id)]
        return Message(self.topic, call.request_id, _encode(chunk), headers, None, (call, len(events), bool(end)))

    def _note_failure(self, call: _Call, message: Message, error: Exception) -> None:
        if isinstance(error, NO_SUCH_TOPIC):
            if self._refused_until == -inf:
                log.warning("%s: %s", UNSTREAMED, explain_unwritten(message, error))
            self.note_refusal()
        call.failing_since = min(call.failing_since, monotonic())
        if isinstance(error, REFUSED) or monotonic() > call.failing_since + PATIENCE:
            call.is_lost, call.events = True, []
            self._due.pop(call, None)
        else:
            self._due[call] = None


class StreamingServer:
    """A model, whose call for a request with the header `inferbus-stream` is listened to."""

    def __init__(self, model: Server, chunks: ChunkWriter) -> None:
        self._model, self._chunks = model, chunks
        self.readiness, self.has_begun = model.readiness, model.has_begun

    async def call(self, batch: Batch) -> list[Body]:
        request, chunks = batch[0].request, self._chunks
        if len(batch) > 1 or h.find(request.record.headers, h.STREAM) != b"true" or not chunks.is_open:
            return await self._model.call(batch)
        call, is_whole = _Call(request.id, secrets.token_hex(8)), False
        listening = LISTENER.set(lambda events: chunks.add(call, events))
        try:
            replies = await self._model.call(batch)
            is_whole = True
            return replies
        finally:
            LISTENER.reset(listening)
            if call.written or call.events:
                call.end = "whole" if is_whole else "broken"
                chunks.add(call, [])

"""Answers `stream: true` with a language model's events, as they come through Kafka."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec

from inferbus.errors import InferbusError, StreamError
from inferbus.kafka.errors import KafkaError
from inferbus.payload import jsontext
from inferbus.protocols import sse
from inferbus.requester.events import events_of
from inferbus.requester.streams import Stream
from inferbus_gateway.allowance import Claim
from inferbus_gateway.answers import Answer, Pieces, answer
from inferbus_gateway.call import SMALL_ANSWER, Call
from inferbus_gateway.gateway import RequestRef
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.results import Reply, check_is_native, reply_in
from inferbus_gateway.shared import in_background

KEEP_ALIVE = 5.0
_COMMENT = b": keep-alive\n\n"


class _Head(msgspec.Struct):
    type: Any = None
    choices: Any = None


_HEAD = msgspec.json.Decoder(_Head)


@dataclass(frozen=True)
class Form:
    """How a caller wants its events."""

    is_typed: bool  # as those of `/v1/responses` are
    with_usage: bool
    error: Callable[[Refusal], dict[str, Any]]

    def write(self, events: list[bytes]) -> bytes:
        return b"".join([self._event(each.translate(None, b"\r\n")) for each in events])

    def write_error(self, refusal: Refusal) -> bytes:
        """A typed error is flat. It has `error` too, since only that makes OpenAI's client raise."""
        told = self.error(refusal)
        return self._event(jsontext.dumps(told["error"] | told | {"type": "error"} if self.is_typed else told))

    @property
    def end(self) -> bytes:
        return b"" if self.is_typed else b"data: [DONE]\n\n"

    def _event(self, event: bytes) -> bytes:
        if self.is_typed:
            kind = quote(str(jsontext.decode(event, _HEAD).type))
            return b"event: %b\ndata: %b\n\n" % (kind.encode(), event)
        if not self.with_usage and b'"prompt_tokens"' in event and not jsontext.decode(event, _HEAD).choices:
            return b""  # the forwarder asks for it whether or not the caller has
        return b"data: %b\n\n" % event


async def stream_to(call: Call, indexer: Indexer, body: bytes, form: Form, **asked: Any) -> Answer:
    """Streams an answer to its caller.

    The status is sent with the first event or keep-alive, so a failure before those still gets its own.
    """
    check_is_native(indexer)
    gateway, stack = call.gateway, ExitStack()
    call.at_end, buffer = stack.close, Claim(gateway.memory, call.caller.name)
    stack.callback(buffer.hold, 0)

    def may_hold(size: int) -> bool:
        if fits := buffer.fits(beyond := max(0, size - SMALL_ANSWER)):
            buffer.hold(beyond)
        return fits

    streams, request_id = await gateway.streams_of(indexer), gateway.id_for(call.caller, indexer, call.idempotency_key)
    stream = stack.enter_context(streams.expect(request_id, may_hold))
    ref = await call.submit(indexer, body, waits=True, id=request_id, stream=True, **asked)
    call.memory.hold(0)
    relay = _Relay(call, ref, stream, form)
    stack.callback(relay.close)
    pieces = relay.pieces()
    first = await anext(pieces)
    return answer(_chained(first, pieces), content_type=sse.CONTENT_TYPE, Inferbus_Id=ref.id, X_Accel_Buffering="no")


class _Relay:
    def __init__(self, call: Call, ref: RequestRef, stream: Stream, form: Form) -> None:
        self._call, self._ref, self._stream, self._form = call, ref, stream, form
        self._has_ended = self._has_status = False
        self._reply = in_background(self._wait())

    def close(self) -> None:
        """Aborts the generation if the caller has gone. One that was told of a break may still fetch the result."""
        if self._reply.cancel() and not (self._has_ended or self._call.idempotency_key):
            self._call.gateway.abandon(self._ref)

    async def pieces(self) -> Pieces:
        try:
            async for events in self._stream.events(self._reply, KEEP_ALIVE):
                if piece := self._form.write(events) if events else _COMMENT:
                    self._has_status = True
                    yield piece
            reply = await self._reply
            last = b"" if self._stream.has_begun else await self._as_events(reply)
        except (Refusal, InferbusError, KafkaError) as error:
            if not self._has_status:
                raise
            code = "stream_broken" if isinstance(error, StreamError) else None
            last = self._form.write_error(error if isinstance(error, Refusal) else Refusal(502, str(error), code))
        self._has_ended = True
        yield last + self._form.end

    async def _wait(self) -> Reply:
        call = self._call
        state = await call.gateway.wait(call.caller, self._ref, call.gateway.settings.max_wait, call.seat)
        return await reply_in(call, self._ref, state, needs_whole=lambda _: not self._stream.has_begun)

    async def _as_events(self, reply: Reply) -> bytes:
        """Returns a whole answer, which has come with no stream before it."""
        try:
            events = events_of(jsontext.loads(await reply.whole()))
        except ValueError:
            events = []
        if not events:
            words = f"the reply of {self._ref.indexer.name} has no `choices` or `output` to stream"
            raise Refusal(502, words, request_id=self._ref.id)
        return self._form.write([jsontext.dumps(event) for event in events])


async def _chained(first: bytes, rest: Pieces) -> AsyncIterator[bytes]:
    yield first
    async for piece in rest:
        yield piece

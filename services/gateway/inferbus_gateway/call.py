"""One HTTP call as a route sees it, with its body read within the limits."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from inferbus.config.values import parse_duration
from inferbus.payload import jsontext, media
from inferbus.requester.records import RequestOptions
from inferbus.runtime.waits import until
from inferbus_gateway.allowance import Claim
from inferbus_gateway.gateway import Gateway, RequestRef
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.tokens import Caller

T = TypeVar("T")

MAX_TEXT = 1024  # of a parameter, or of a header that is passed on
# What curl and `fetch` say of any body when they are told nothing.
_FORM, _FETCHED_TEXT = "application/x-www-form-urlencoded", "text/plain;charset=UTF-8"
_TRACE_HEADERS = "traceparent", "tracestate"
SMALL_ANSWER = 2**16  # no more than a connection costs anyway, so it is never refused
MEMORY_PATIENCE = 30.0
_NO_MEMORY = "the gateway holds as many bodies and answers as this caller may have at once; try again soon"


@dataclass(slots=True)
class Call:
    request: web.BaseRequest
    gateway: Gateway
    caller: Caller
    path: dict[str, str]
    seat: Claim
    memory: Claim
    at_end: Callable[[], None] | None = None  # of an answer that goes on waiting while it is sent, and keeps its seat

    def text(self, name: str) -> str | None:
        """Returns a parameter of the query."""
        if not self.request.rel_url.raw_query_string:
            return None
        if (value := self.request.query.get(name)) and len(value) > MAX_TEXT:
            raise Refusal(400, f"`{name}` is over {MAX_TEXT:,} characters")
        return value or None

    def flag(self, name: str) -> bool | None:
        values = self.request.query.getall(name, [])
        if values not in ([], ["true"], ["false"]):
            raise Refusal(400, f"give `{name}` once, as true or false")
        return values == ["true"] if values else None

    def seconds(self, name: str) -> float | None:
        try:
            return parse_duration(value) if (value := self.text(name)) else None
        except ValueError as error:
            raise Refusal(400, f"`{name}`: {error}") from None

    @property
    def wait(self) -> float:
        return min(self.seconds("wait") or 0, self.gateway.settings.max_wait)

    @property
    def queue(self) -> str | None:
        """Clients of model servers can set a header more easily than a parameter."""
        return self.text("queue") or self.request.headers.get("Inferbus-Queue")

    def type_of(self, body: bytes) -> str | None:
        """Returns the body's content type, or None for JSON. A client's default type yields only to a JSON body."""
        given = self.request.headers.get("Content-Type", "")
        if given in (_FORM, _FETCHED_TEXT):
            opens_as_json = body.lstrip().startswith((b"{", b"["))
            if given == _FORM:  # a form escapes its brackets, so broken JSON is still reported as that
                return None if opens_as_json or media.sniff(body) == media.JSON else given
            return None if opens_as_json and media.sniff(body) == media.JSON else given
        return None if given in ("", media.JSON) else given[:MAX_TEXT]

    @property
    def idempotency_key(self) -> str | None:
        return self.request.headers.get("Idempotency-Key", "").strip() or None

    async def submit(self, indexer: Indexer, body: bytes, *, waits: bool = False, **given: Any) -> RequestRef:
        """Sends the caller's request. No header of the caller's reaches Kafka but its trace's."""
        headers = self.request.headers
        if not body:
            raise Refusal(400, "the body is empty; send what the model expects")
        options: RequestOptions = {"queue": self.queue}
        if trace := {name: headers[name][:MAX_TEXT] for name in _TRACE_HEADERS if name in headers}:
            options["headers"] = trace
        if self.request.query_string:
            options |= {"deadline": self.seconds("deadline"), "key": self.text("key"), "emit": self.flag("emit")}
        key, seat = self.idempotency_key, self.seat if waits else None
        return await self.gateway.submit(self.caller, indexer, body, options | given, key, seat)  # type: ignore[arg-type]

    def ask_for_body(self) -> None:
        if self.request.headers.get("Expect", "").lower() == "100-continue" and self.request.transport:
            self.request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def count(self, name: str, default: int, most: int) -> int:
        """Returns a parameter of the query that is a whole number."""
        text = self.text(name) or str(default)
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise Refusal(400, f"give `{name}` as a number from 1 to {most:,}")
        return int(text)

    async def body(self) -> bytes:
        request, memory, timeout = self.request, self.memory, self.gateway.settings.read_timeout
        if request.content.is_eof() and not request.content.exception():  # it came with its headers
            self._check_size(len(body := request.content.read_nowait()))
            memory.hold(len(body))
            return body
        self._check_size(request.content_length or 0)
        self.ask_for_body()
        pieces, began = [], asyncio.get_running_loop().time()
        try:
            while not request.content.at_eof():
                if not (piece := request.content.read_nowait(2**18)):
                    async with asyncio.timeout_at(began + timeout * (1 + memory.amount // 10**6)):
                        piece = await request.content.read(2**18)
                self._check_size(memory.amount + len(piece))
                pieces.append(piece)
                memory.hold(memory.amount + len(piece))
        except TimeoutError:
            raise Refusal(408, f"the body came too slowly; send at least 1MB in {timeout:g}s") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise Refusal(400, "the body does not fit its Content-Encoding or its length") from None
        return b"".join(pieces)

    async def fields(self, kind: type[T]) -> T:
        """Returns the body, which is a JSON object."""
        try:
            return jsontext.decode(await self.body() or b"{}", msgspec.json.Decoder(kind))
        except jsontext.NotJson as error:
            raise Refusal(400, f"the body is not the JSON object that this route takes: {error}") from None

    async def wait_for_memory(self, size: int, request_id: str | None = None) -> None:
        """Takes that much more memory, for an output that waits in the store meanwhile."""
        wanted = self.memory.amount + size
        await until(lambda: self.memory.fits(wanted), MEMORY_PATIENCE, pause=0.05)
        if not self.memory.fits(wanted):
            raise Refusal(429, _NO_MEMORY, request_id=request_id)
        self.memory.hold(wanted)

    def count_answer(self, size: int) -> None:
        """Counts an answer that is in memory. It is refused only if asking for it again repeats no work."""
        may_refuse = self.request.method == "GET" and size > SMALL_ANSWER and not self.memory.amount
        if may_refuse and not self.memory.fits(size):
            raise Refusal(429, _NO_MEMORY)
        self.memory.hold(size)

    def _check_size(self, size: int) -> None:
        if size > (largest := self.gateway.max_body_bytes):
            fix = "raise gateway.max_body_bytes, and for a body over 1MB, set payloads.store"
            raise Refusal(413, f"the body is over {largest:,} bytes; {fix}")
        if not self.memory.fits(size):
            raise Refusal(429, _NO_MEMORY)

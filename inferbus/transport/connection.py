"""One HTTP/1.1 connection, which carries one request at a time. httptools parses the replies.

A connection is used again only if its last reply ended cleanly, after the whole request was sent and with nothing
behind it. So no reply can reach a later request.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from msgspec import Struct

from inferbus.transport.faults import Fault, reply_too_large

MAX_HEAD_BYTES = 2**20


class Headers(Mapping[str, str]):
    """Names may be asked for in any letter case."""

    __slots__ = ("raw",)

    def __init__(self, raw: dict[bytes, bytes]) -> None:
        self.raw = raw  # with its names in lower case

    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise KeyError(name)
        return str(self.get(name))

    def get(self, name: str, default: Any = None) -> Any:
        value = self.raw.get(name.lower().encode())
        return default if value is None else value.strip().decode("utf-8", "surrogateescape")

    def __contains__(self, name: object) -> bool:
        return str(name).lower().encode() in self.raw

    def __iter__(self) -> Iterator[str]:
        return (name.decode(errors="surrogateescape") for name in self.raw)

    def __len__(self) -> int:
        return len(self.raw)


class Response(Struct, gc=False):
    status: int
    headers: Mapping[str, str]
    body: bytes


class BodyListener(NamedTuple):
    """Is given the body of a reply that says OK and has that type, piece by piece. It may raise Fault."""

    content_type: str
    hear: Callable[[bytes], None]

    def takes(self, headers: Mapping[str, str]) -> bool:
        return headers.get("content-type", "").lower().startswith(self.content_type)


class BrokenReply(Exception):
    """The connection has ended, or has carried something that is not HTTP."""


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, max_body_bytes: int) -> None:
        self.is_reusable = False
        self.idle_since = 0.0
        self._limit = max_body_bytes
        self._new_future = asyncio.get_running_loop().create_future
        self._reply: asyncio.Future[Response] | None = None  # until it is whole
        self._sent_headers: dict[bytes, bytes] = {}
        self._headers: dict[bytes, bytes] | None = None
        self._pieces: list[bytes] = []
        self._listener: BodyListener | None = None
        self._body_bytes = self._head_bytes = 0
        self.on_header = self._sent_headers.__setitem__
        self._parser = HttpResponseParser(self)
        # As aiohttp is with replies. None of these lets a reply's end be read in two ways.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def exchange(self, request: bytes, listener: BodyListener | None = None) -> asyncio.Future[Response]:
        """Sends a request, and returns the future of its response.

        If the future fails or is cancelled, close the connection. A body that the listener hears is not kept.
        """
        self.is_reusable, self._reply, self._listener = False, self._new_future(), listener
        self._transport.write(request)
        return self._reply

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        self.is_reusable = False
        self._transport.abort()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._fail(BrokenReply(f"its reply is not HTTP/1.1 ({error})"))
        if self._head_bytes > MAX_HEAD_BYTES:
            self._fail(BrokenReply(f"its reply has over {MAX_HEAD_BYTES:,} bytes of headers"))

    def connection_lost(self, error: Exception | None) -> None:
        headers = self._headers
        if error or headers is None or b"content-length" in headers or b"chunked" in _coding_of(headers):
            when = "" if headers is None else " in mid-reply"
            self._fail(error or BrokenReply(f"it closed the connection{when}"))
        else:
            self.on_message_complete()  # a reply with no length ends with its connection
        self.is_reusable = False
        del self._parser  # which refers back to this

    # What the parser calls.

    def on_message_begin(self) -> None:
        if not self._reply:
            self.close()

    def on_headers_complete(self) -> None:
        self._headers = {name.lower(): value for name, value in self._sent_headers.items()}
        if self._listener and (status := self._parser.get_status_code()) >= 200:
            is_plain = self._headers.get(b"content-encoding", b"identity") == b"identity"
            if not (status == 200 and is_plain and self._listener.takes(Headers(self._headers))):
                self._listener = None

    def on_body(self, piece: bytes) -> None:
        if self._listener:
            self._pass_on(self._listener, piece)
        else:
            self._pieces.append(piece)
        self._body_bytes, self._head_bytes = self._body_bytes + len(piece), 0
        if self._body_bytes > self._limit:
            self._fail(reply_too_large(self._limit))

    def on_message_complete(self) -> None:
        reply, headers, status = self._reply, self._headers, self._parser.get_status_code()
        self._sent_headers.clear()
        self._headers = None
        if reply and headers is not None and status >= 200 and not reply.done():
            self.is_reusable = self._parser.should_keep_alive() and not self._transport.get_write_buffer_size()
            reply.set_result(Response(status, Headers(headers), b"".join(self._pieces)))
            self._reply, self._pieces, self._body_bytes, self._head_bytes, self._listener = None, [], 0, 0, None

    def _pass_on(self, listener: BodyListener, piece: bytes) -> None:
        try:
            if self._reply and not self._reply.done():
                listener.hear(piece)
        except Fault as fault:
            self._fail(fault)

    def _fail(self, error: Exception) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)
        self._reply, self._pieces = None, []
        self.close()


def _coding_of(headers: dict[bytes, bytes]) -> bytes:
    return headers.get(b"transfer-encoding", b"").lower()

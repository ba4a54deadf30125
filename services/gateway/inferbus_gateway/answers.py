"""Makes a route's answer, and writes it to a caller who keeps reading."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from inferbus.payload import jsontext, media

SLICE = 2**18  # the most that is handed to a connection at once
TINY = 2**14  # a connection with nothing unsent takes this with no wait, so it needs no timer
_GUARDS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}

Pieces = AsyncIterator[bytes]


class Answer(web.StreamResponse):
    """A response whose body is in memory, or comes in pieces."""

    _send_headers_immediately = False  # they go with the body's start, which saves a system call

    def __init__(self, body: bytes | Pieces, status: int, headers: dict[str, str]) -> None:
        self._source, self.size = body, 0  # of what is in memory
        if isinstance(body, bytes):
            self.size, headers["Content-Length"] = len(body), str(len(body))
        super().__init__(status=status, headers=headers)

    async def send(self, request: web.BaseRequest, patience: float) -> None:
        """Returns once the connection has all of it. Raises TimeoutError if the caller stops reading for that long."""
        source, self._source = self._source, b""  # an idle connection keeps its last response
        if not (transport := request.transport):
            raise ConnectionResetError
        writer = await self.prepare(request)
        if isinstance(source, bytes) and len(source) <= TINY and not transport.get_write_buffer_size():
            await self.write_eof(source)
            return
        transport.set_write_buffer_limits(0)
        if not isinstance(source, bytes):
            async for piece in source:
                await self._write_slices(request, piece, patience)
            source = b""
        elif len(source) > SLICE:
            await self._write_slices(request, source, patience)
            source = b""
        async with asyncio.timeout(patience):
            await self.write_eof(source)
            if writer:
                await writer.drain()
        if not transport.is_closing():
            transport.set_write_buffer_limits()

    async def _write_slices(self, request: web.BaseRequest, piece: bytes, patience: float) -> None:
        for at in range(0, len(piece), SLICE):
            async with asyncio.timeout(patience):
                await self.write(piece[at : at + SLICE])
                await request.writer.drain()


def answer(body: Any, status: int = 200, content_type: str = media.JSON, **headers: str) -> Answer:
    """Bytes and pieces are sent as they are, and anything else as JSON."""
    named = {"Content-Type": content_type, **_GUARDS}
    for name, value in headers.items():
        named[name.replace("_", "-")] = value
    is_ready = isinstance(body, bytes) or hasattr(body, "__anext__")
    return Answer(body if is_ready else jsontext.encode(body), status, named)

"""Reads an output from the payload store, within the memory that its caller may take."""

from dataclasses import dataclass

from inferbus.payload import media
from inferbus.payload.store import PayloadStore
from inferbus.requester.stored import store_of
from inferbus_gateway import embedding
from inferbus_gateway.answers import Pieces
from inferbus_gateway.call import Call
from inferbus_gateway.shared import from_store
from inferbus_schemas.result import Result

PIECE = 2**20


@dataclass
class StoredOutput:
    store: PayloadStore
    reference: str
    content_type: str
    size: int
    piece_size: int

    def as_reply(self) -> Pieces:
        """Returns the body as the model gave it, but with JSON made strict and text in UTF-8."""
        return (
            embedding.as_strict_json(self._pieces()) if media.kind_of(self.content_type) == "json" else self._pieces()
        )

    def as_json(self) -> Pieces:
        """Returns what the result's `output` would have held."""
        embed = {"json": embedding.as_strict_json, "text": embedding.as_string, "binary": embedding.as_base64}
        return embed[media.kind_of(self.content_type)](self._pieces())

    async def _pieces(self) -> Pieces:
        for start in range(0, self.size, self.piece_size):
            size = min(self.piece_size, self.size - start)
            piece = await from_store(self.store.read(self.reference, size, start))
            if _needs_recoding(self.content_type):
                piece, _ = media.in_utf8(piece, self.content_type)
            yield piece


async def open_output(call: Call, result: Result, *, whole: bool) -> StoredOutput:
    """Waits until there is room for a piece of the output, or with `whole`, for all of it."""
    store, reference = store_of(call.gateway.store, result), result.output_ref or ""
    content_type, size = result.content_type or media.BINARY, await from_store(store.size_of(reference))
    piece_size = max(1, size if whole or _needs_recoding(content_type) else min(size, PIECE))
    await call.wait_for_memory(2 * piece_size, result.id)  # as it is read, and as it is sent
    return StoredOutput(store, reference, content_type, size, piece_size)


async def joined(pieces: Pieces) -> bytes:
    return b"".join([piece async for piece in pieces])


def _needs_recoding(content_type: str) -> bool:
    """Says whether it is text that names another charset than UTF-8. Only the whole shows whether that is true."""
    return media.kind_of(content_type) == "text" and media.charset_of(content_type) != "utf-8"

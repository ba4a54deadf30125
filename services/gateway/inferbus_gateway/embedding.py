"""Does what `media.embed` does, for a body that comes in pieces."""

import base64
import codecs
from collections.abc import AsyncIterator

import msgspec

from inferbus.payload import jsontext

# A piece may end anywhere in one of these words. The longest beginning comes first.
_BEGINNINGS = sorted(
    {word[:end] for word in (b"NaN", b"Infinity", b"-Infinity") for end in range(1, len(word) + 1)},
    key=len,
    reverse=True,
)


async def as_strict_json(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields valid JSON on one line, with bare NaN and Infinity turned into strings."""
    left, opening = b"", b""  # `opening` is a quote while the text so far ends inside a string
    async for piece in pieces:
        text = left + piece
        end = len(text) - next((len(each) for each in _BEGINNINGS if text.endswith(each)), 0)
        end -= (end - len(text[:end].rstrip(b"\\"))) % 2  # an escape stays whole
        text, left = opening + text[:end], text[end:]
        yield _strict(text)[len(opening) :]
        opening = b'"' if text.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"') % 2 else b""
    yield _strict(left)


def _strict(text: bytes) -> bytes:
    if b"NaN" in text or b"Infinity" in text:
        return jsontext.strict_line(text)
    return text.translate(None, b"\r\n")


async def as_string(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields UTF-8 text as a JSON string."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    yield b'"'
    async for piece in pieces:
        yield msgspec.json.encode(decoder.decode(piece))[1:-1]
    yield b'"'


async def as_base64(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields bytes as a JSON string of base64."""
    left = b""
    yield b'"'
    async for piece in pieces:
        data = left + piece
        end = len(data) - len(data) % 3
        left = data[end:]
        yield base64.b64encode(data[:end])
    yield base64.b64encode(left) + b'"'

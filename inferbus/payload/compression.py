"""Decompresses up to a limit, for Kafka's batches and for HTTP replies."""

import sys
import zlib
from collections.abc import Callable
from mmap import mmap
from typing import Any

import cramjam

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["CODINGS", "inflate", "zstd"]

_STREAMS: dict[str, Callable[[bytes], Any]] = {
    "gzip": lambda _: zlib.decompressobj(16 + zlib.MAX_WBITS),
    # Some servers leave out zlib's header, whose first byte ends in 8.
    "deflate": lambda data: zlib.decompressobj(zlib.MAX_WBITS if data[0] & 15 == 8 else -zlib.MAX_WBITS),
    "zstd": lambda _: zstd.ZstdDecompressor(),
}
_AT_ONCE = {"lz4": cramjam.lz4, "br": cramjam.brotli}

CODINGS = frozenset({*_STREAMS, *_AT_ONCE})


def inflate(coding: str, data: bytes, limit: int) -> bytes | None:
    """Decompresses the data, or returns None if there is more than `limit`, holding little more.

    Raises ValueError if it is damaged.
    """
    try:
        return _in_frames(coding, data, limit) if coding in _STREAMS else _at_once(coding, data, limit)
    except (zlib.error, zstd.ZstdError, cramjam.DecompressionError) as error:
        raise ValueError(f"it is not valid {coding}: {error}") from None


def _in_frames(coding: str, data: bytes, limit: int) -> bytes | None:
    inflated = bytearray()
    while data:
        frame = _STREAMS[coding](data)
        inflated += frame.decompress(data, limit + 1 - len(inflated))
        if len(inflated) > limit:
            return None
        if not frame.eof:
            raise ValueError(f"its {coding} is cut short")
        data = frame.unused_data
    return bytes(inflated)


def _at_once(coding: str, data: bytes, limit: int) -> bytes | None:
    with mmap(-1, limit) as room:  # pages that are not touched cost nothing
        try:
            return room[: _AT_ONCE[coding].decompress_into(data, room)]
        except cramjam.DecompressionError as error:
            if "whole buffer" in str(error):
                return None
            raise

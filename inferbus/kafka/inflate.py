"""Decompresses the records of a Kafka batch, up to a limit."""

import zlib
from collections.abc import Callable
from mmap import mmap
from typing import Any

import cramjam
from aiokafka.codec import snappy_decode

from inferbus.payload.compression import zstd

GZIP, SNAPPY, LZ4, ZSTD = 1, 2, 3, 4


def inflate(codec: int, data: bytes, limit: int) -> bytes | None:
    """None if there is more than `limit`. Little more than that is ever held."""
    if codec == GZIP:
        inflated = _frames(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), data, limit)
    elif codec == ZSTD:
        inflated = _frames(zstd.ZstdDecompressor, data, limit)
    elif codec == LZ4:
        with mmap(-1, limit) as room:  # pages that are not touched cost nothing
            try:
                inflated = room[: cramjam.lz4.decompress_into(data, room)]
            except cramjam.DecompressionError:
                return None
    else:
        inflated = snappy_decode(data)  # it cannot grow more than about twenty times
    return inflated if len(inflated) <= limit else None


def _frames(begin_frame: Callable[[], Any], data: bytes, limit: int) -> bytes:
    inflated = bytearray()
    while data and len(inflated) <= limit:
        frame = begin_frame()
        inflated += frame.decompress(data, limit + 1 - len(inflated))
        data = frame.unused_data
    return bytes(inflated)

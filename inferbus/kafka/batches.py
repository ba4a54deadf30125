"""The bytes of Kafka's record batches: where each ends, its producer's stamp, and its records up to a limit."""

import struct
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import google_crc32c
from aiokafka.codec import snappy_decode

from inferbus.kafka.sequences import Stamp
from inferbus.payload import compression

GZIP, SNAPPY, LZ4, ZSTD = 1, 2, 3, 4
_CODINGS = {GZIP: "gzip", LZ4: "lz4", ZSTD: "zstd"}

MAX_INFLATED_BYTES = 64 * 2**20  # of one batch
ENOUGH_BYTES = 16 * 2**20  # of one partition's batches in a fetch; the rest is fetched again
TOO_LARGE_TO_READ = (
    f"its batch decompresses to over {MAX_INFLATED_BYTES:,} bytes; use smaller batches, or the payload store"
)

# A task that reads may set this. A batch whose bytes it turns down is passed over, without being taken apart.
SIEVE: ContextVar[Callable[[bytes], bool] | None] = ContextVar("sieve", default=None)

# Places in a batch's header.
_LENGTH, _CODEC, _COUNT = slice(8, 12), 22, slice(57, 61)
_CHECKSUM, _STAMP = slice(17, 21), slice(43, 57)
_CODEC_BITS = 0b111


class ForgivingBytes(bytearray):
    """Bytes whose slices always decode. One that is not UTF-8 reads as its escape."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return ForgivingBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "") -> str:
        return super().decode(encoding, "backslashreplace")


def each_batch(fetched: bytes) -> Iterator[memoryview]:
    rest = memoryview(fetched)
    while rest:
        end = _LENGTH.stop + int.from_bytes(rest[_LENGTH])
        yield rest[:end]
        rest = rest[end:]


def record_count(batch: memoryview) -> int:
    return int.from_bytes(batch[_COUNT])


def put_stamp(batch: bytearray, stamp: Stamp | None) -> None:
    batch[_STAMP] = struct.pack(">qhi", *stamp or (-1, -1, -1))
    batch[_CHECKSUM] = _checksum(memoryview(batch))


def is_intact(batch: memoryview) -> bool:
    return batch[_CHECKSUM] == _checksum(batch)


def _checksum(batch: memoryview) -> bytes:
    """Uses the processor's own instruction, which is fifteen times as fast as aiokafka's table."""
    return int(google_crc32c.value(batch[_CHECKSUM.stop :])).to_bytes(4)


def is_compressed(batch: memoryview) -> bool:
    return bool(batch[_CODEC] & _CODEC_BITS)


def decompressed(batch: memoryview) -> bytes | None:
    """Returns the same batch with no compression, or None if that would be too large."""
    header = bytearray(batch[: _COUNT.stop])
    records = inflate(header[_CODEC] & _CODEC_BITS, bytes(batch[_COUNT.stop :]), MAX_INFLATED_BYTES)
    header[_CODEC] &= ~_CODEC_BITS
    return None if records is None else bytes(header) + records


def inflate(codec: int, data: bytes, limit: int) -> bytes | None:
    """Decompresses the data, or returns None if there is more than `limit`."""
    if codec != SNAPPY:
        return compression.inflate(_CODINGS[codec], data, limit)
    inflated = snappy_decode(data)  # it cannot grow more than about twenty times
    return inflated if len(inflated) <= limit else None

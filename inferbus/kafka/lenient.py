"""Unpacks what is fetched, so that one bad batch cannot stall a partition or exhaust memory.

The broker accepts a header name that is not UTF-8, on which aiokafka raises, and a batch that
decompresses to any size. aiokafka offers no hook for either. `install` replaces names in its fetcher,
which is why it is pinned to a minor version.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy, _DefaultRecordPy
from aiokafka.record.memory_records import MemoryRecords

from inferbus.kafka.inflate import inflate
from inferbus.kafka.records import UNREADABLE, Record

MAX_INFLATED_BYTES = 64 * 2**20  # of one batch
ENOUGH_BYTES = 16 * 2**20  # of one partition's batches in a fetch; the rest is fetched again

# Places in a batch's header.
_LENGTH, _CODEC, _COUNT = slice(8, 12), 22, slice(57, 61)
_CODEC_BITS = 0b111


def install() -> None:
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Batches, _Records


class _Records(fetcher.PartitionRecords):  # type: ignore[misc]
    """Spends less on each record. No consumer here has a deserializer."""

    def __iter__(self) -> Any:
        return self._records_iterator

    def _consumer_record(self, at: TopicPartition, raw: Any) -> Record:
        key, value = raw.key, raw.value
        return Record(
            at[0], at[1], raw.offset, raw.timestamp, raw.timestamp_type, key, value, None,
            -1 if key is None else len(key), -1 if value is None else len(value), raw.headers,
        )  # fmt: skip


class _Batches:
    def __init__(self, data: bytes) -> None:
        self._batches = MemoryRecords(data)
        self._rest = memoryview(data)
        self.size_in_bytes = self._batches.size_in_bytes
        self.inflated_bytes = 0

    def has_next(self) -> bool:
        return self.inflated_bytes < ENOUGH_BYTES and self._batches.has_next()

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        end = _LENGTH.stop + int.from_bytes(self._rest[_LENGTH])
        data, self._rest = self._rest[:end], self._rest[end:]
        return batch if batch.is_control_batch or batch.producer_id is None else _Batch(batch, data, self)


class _Batch:
    def __init__(self, batch: Any, data: memoryview, fetch: _Batches) -> None:
        self._batch = batch
        self._data = data
        self._fetch = fetch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        batch, data = self._batch, self._data
        if data[_CODEC] & _CODEC_BITS:
            if (plain := self._inflated()) is None:
                yield from self._stand_ins()
                return
            batch, data = DefaultRecordBatch(plain), memoryview(plain)
        try:
            yield from batch
        except (UnicodeDecodeError, CorruptRecordException):
            # Starts again from the top; the fetcher skips the offsets that it has had.
            slow = _DefaultRecordBatchPy(data)
            slow._buffer = _ForgivingBytes(data)
            yield from slow

    def _inflated(self) -> bytes | None:
        header = bytearray(self._data[: _COUNT.stop])
        records = inflate(header[_CODEC] & _CODEC_BITS, bytes(self._data[_COUNT.stop :]), MAX_INFLATED_BYTES)
        self._fetch.inflated_bytes += MAX_INFLATED_BYTES if records is None else len(records)
        header[_CODEC] &= ~_CODEC_BITS
        return None if records is None else bytes(header) + records

    def _stand_ins(self) -> Iterator[Any]:
        """Each of the batch's records still gets an outcome, though its key and id cannot be known."""
        why = f"its batch decompresses to over {MAX_INFLATED_BYTES:,} bytes; use smaller batches, or the payload store"
        first = self._batch.base_offset
        for offset in range(first, first + int.from_bytes(self._data[_COUNT])):
            yield _DefaultRecordPy(offset, self._batch.max_timestamp, 0, None, None, [(UNREADABLE, why.encode())])


class _ForgivingBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _ForgivingBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "") -> str:
        return super().decode(encoding, "backslashreplace")

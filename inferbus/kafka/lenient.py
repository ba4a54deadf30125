"""Lets aiokafka read past a header name that is not UTF-8.

The broker accepts such a record, but aiokafka raises on it and can reach nothing after it in the
same batch, so one bad producer would stall a partition. It offers no hook for this. `install`
replaces one private name, which is why aiokafka is pinned to a minor version.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

_LENGTH_FIELD = slice(8, 12)


def install() -> None:
    fetcher.MemoryRecords = _Batches


class _Batches:
    def __init__(self, data: bytes) -> None:
        self._batches = MemoryRecords(data)
        self._rest = memoryview(data)
        self.has_next = self._batches.has_next
        self.size_in_bytes = self._batches.size_in_bytes

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        end = _LENGTH_FIELD.stop + int.from_bytes(self._rest[_LENGTH_FIELD])
        data, self._rest = self._rest[:end], self._rest[end:]
        return batch if batch.is_control_batch else _Batch(batch, data)


class _Batch:
    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch = batch
        self._data = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except (UnicodeDecodeError, CorruptRecordException):
            # Starts again from the top; the fetcher skips the offsets that it has had.
            slow = _DefaultRecordBatchPy(bytes(self._data))
            slow._maybe_uncompress()
            slow._buffer = _ForgivingBytes(slow._buffer)
            yield from slow


class _ForgivingBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _ForgivingBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "") -> str:
        return super().decode(encoding, "backslashreplace")

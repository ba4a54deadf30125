"""How much more may be taken from Kafka, so that memory is bounded by count and by bytes."""

from collections.abc import Collection
from math import inf

from inferbus.engine.decide.offsets import PartitionOffsets

MAX_FETCH = 256
SLOW = 0.5  # with no room for this long, partitions that hold little may use the reserve


class FetchBudget:
    def __init__(self, max_count: int, max_bytes: int, *, per_partition: bool) -> None:
        """With `per_partition`, each gets an equal part, so one that is stuck cannot fill it all.

        Without, they share it, but for a reserve that keeps a backlog from shutting out a quiet partition.
        """
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._per_partition = per_partition
        self._record_bytes = max_bytes // 8  # a guess that starts high: sizes are unknown until fetched
        self._had_room_at = -inf

    def saw(self, largest: int) -> None:
        self._record_bytes = max(largest, self._record_bytes // 8, 1)

    def room(self, partitions: Collection[PartitionOffsets], now: float) -> tuple[list[PartitionOffsets], int]:
        """The partitions to take from, and how many records to take."""
        count = self._max_count - sum([partition.pending for partition in partitions])
        size = self._max_bytes - sum([partition.pending_bytes for partition in partitions])
        if len(partitions) < 2:
            records = self._in_bulk(count, size)
            return list(partitions) if records else [], records
        if self._per_partition:
            return self._within_shares(partitions, 2 * len(partitions), self._in_bulk(count, size))
        if records := self._in_bulk(count - self._max_count // 8, size - self._max_bytes // 8):
            self._had_room_at = now
            return list(partitions), records
        is_slow = now - self._had_room_at >= SLOW
        return self._within_shares(partitions, 8 * len(partitions), self._fitting(count, size) if is_slow else 0)

    def _fitting(self, count: int, size: int) -> int:
        return max(0, min(count, -(-size // self._record_bytes), MAX_FETCH))

    def _in_bulk(self, count: int, size: int) -> int:
        """Waiting for a quarter of the room keeps a fetch's fixed cost shared among many records."""
        return self._fitting(count, size) if count >= min(self._max_count // 4, MAX_FETCH) else 0

    def _within_shares(
        self, partitions: Collection[PartitionOffsets], shares: int, records: int
    ) -> tuple[list[PartitionOffsets], int]:
        count, size = max(1, self._max_count // shares), max(1, self._max_bytes // shares)
        below = [each for each in partitions if each.pending < count and each.pending_bytes < size] if records else []
        return below, min(records, count, size // self._record_bytes + 1)

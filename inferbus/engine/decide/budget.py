"""How much more may be taken from Kafka, so that memory is bounded by count and by bytes."""

from collections.abc import Collection

from inferbus.engine.decide.offsets import PartitionOffsets

MAX_FETCH = 256


class FetchBudget:
    def __init__(self, max_count: int, max_bytes: int, *, per_partition: bool) -> None:
        """With `per_partition`, each partition gets an equal part, so one that is stuck cannot fill it all."""
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._per_partition = per_partition
        self._record_bytes = max_bytes // 8  # a guess that starts high: sizes are unknown until fetched

    def saw(self, largest: int) -> None:
        self._record_bytes = max(largest, self._record_bytes // 8, 1)

    def room(self, ledgers: Collection[PartitionOffsets]) -> tuple[list[PartitionOffsets], int]:
        """The partitions to take from, and how many records to take."""
        pending = sum(ledger.pending for ledger in ledgers)
        pending_bytes = sum(ledger.pending_bytes for ledger in ledgers)
        records = min(self._max_count - pending, -((pending_bytes - self._max_bytes) // self._record_bytes), MAX_FETCH)
        # Waiting for a quarter of the room keeps a fetch's fixed cost shared among many records.
        if records <= 0 or self._max_count - pending < min(self._max_count // 4, MAX_FETCH):
            return [], 0
        if not self._per_partition or len(ledgers) < 2:
            return list(ledgers), records
        count_each = max(1, self._max_count // (2 * len(ledgers)))
        bytes_each = max(1, self._max_bytes // (2 * len(ledgers)))
        hungry = [ledger for ledger in ledgers if ledger.pending < count_each and ledger.pending_bytes < bytes_each]
        return hungry, min(records, count_each, bytes_each // self._record_bytes + 1)

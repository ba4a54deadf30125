"""Holds a record back until the one before it, with the same key or partition, has its outcome."""

from collections import deque
from collections.abc import Sequence

from inferbus.config.step import Ordering
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Request
from inferbus.kafka.records import Record

Lane = tuple[PartitionOffsets, bytes | None]


def lane_of(ordering: Ordering, partition: PartitionOffsets, record: Record) -> Lane | None:
    """Returns what is equal for records whose order is kept, or None for one that waits for no other."""
    if ordering == "partition":
        return partition, None
    return (partition, record.key) if ordering != "none" and record.key is not None else None


class Lanes:
    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._lanes: dict[Lane, deque[Record]] = {}  # the first of each is under way

    def enter(self, partition: PartitionOffsets, records: Sequence[Record]) -> list[Record]:
        """Gives back the records that may go now. `leave` hands out the others in their turn."""
        ready = []
        for record in records:
            if (lane := lane_of(self._ordering, partition, record)) in self._lanes:
                self._lanes[lane].append(record)
                continue
            if lane:
                self._lanes[lane] = deque([record])
            ready.append(record)
        return ready

    def leave(self, ended: Sequence[Request]) -> dict[PartitionOffsets, list[Record]]:
        """Gives the record that was next behind each of the requests."""
        following: dict[PartitionOffsets, list[Record]] = {}
        for request in ended:
            if (lane := lane_of(self._ordering, request.partition, request.record)) not in self._lanes:
                continue
            records = self._lanes[lane]
            records.popleft()
            if records:
                following.setdefault(request.partition, []).append(records[0])
            else:
                del self._lanes[lane]
        return following

    def longest(self) -> dict[PartitionOffsets, tuple[Record, int]]:
        """Returns, for each partition's longest lane, the record that is under way and how many wait behind it."""
        by_length = sorted(self._lanes.items(), key=lambda item: len(item[1]))
        return {partition: (records[0], len(records) - 1) for (partition, _), records in by_length}

    def forget_revoked(self) -> None:
        self._lanes = {lane: records for lane, records in self._lanes.items() if not lane[0].revoked}

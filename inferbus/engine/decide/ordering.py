"""Holds a record back until the one before it, with the same key or partition, has its outcome."""

from collections import deque
from collections.abc import Sequence

from inferbus.config.step import Ordering
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Request
from inferbus.kafka.records import Record

Lane = tuple[PartitionOffsets, bytes | None]


def lane_of(ordering: Ordering, partition: PartitionOffsets, record: Record) -> Lane | None:
    """Equal for records that are served one after another. None for one that waits for no other."""
    if ordering == "partition":
        return partition, None
    return (partition, record.key) if ordering == "key" and record.key is not None else None


class Lanes:
    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._behind: dict[Lane, deque[Record]] = {}  # for each lane that has a request under way

    def enter(self, partition: PartitionOffsets, records: Sequence[Record]) -> list[Record]:
        """Gives back the records that may go now. `leave` hands out the others in their turn."""
        ready = []
        for record in records:
            if (lane := lane_of(self._ordering, partition, record)) in self._behind:
                self._behind[lane].append(record)
                continue
            if lane:
                self._behind[lane] = deque()
            ready.append(record)
        return ready

    def leave(self, ended: Sequence[Request]) -> dict[PartitionOffsets, list[Record]]:
        """Gives the record that was next behind each of the requests."""
        following: dict[PartitionOffsets, list[Record]] = {}
        for request in ended:
            if (lane := lane_of(self._ordering, request.partition, request.record)) not in self._behind:
                continue
            if behind := self._behind[lane]:
                following.setdefault(request.partition, []).append(behind.popleft())
            else:
                del self._behind[lane]
        return following

    def forget_revoked(self) -> None:
        self._behind = {lane: behind for lane, behind in self._behind.items() if not lane[0].revoked}

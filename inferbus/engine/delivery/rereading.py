"""A second reading of a partition, beside the live one and by the same replica. No I/O."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.kafka.records import Record
from inferbus.runtime.waits import WakeUp

MOST_LOOKED_AT = 256  # in one turn of the loop, so that live records are not kept waiting


class Headroom(Protocol):
    """What the steps after this one can take without keeping a live request waiting."""

    def room(self, queue: str) -> int: ...

    def used(self, count: int) -> None: ...


class Rereading:
    def __init__(
        self,
        partition: PartitionOffsets,
        is_wanted: Callable[[Record], bool],
        headroom: Headroom | None,
        *,
        one_by_one: bool,
    ) -> None:
        """`is_wanted` is asked just before a record is admitted, so no live record can come in between."""
        assert partition.rereads
        self.partition, self.live = partition, partition.rereads
        self.unread: deque[Record] = deque()  # its owner fills this
        self.has_run_out = WakeUp()
        self.is_moving = False  # whether the last `take` got any further
        self._taken = 0
        self._is_wanted = is_wanted
        self._headroom = headroom
        self._one_by_one = one_by_one

    @property
    def served(self) -> int:
        return self._taken - self.partition.pending

    def take(self, room: int, now: float) -> list[Record]:
        """Opens and returns the next wanted records. It stays behind all that the live reading has still to finish."""
        partition, unread, records = self.partition, self.unread, list[Record]()
        if partition.queue.name == self.live.queue.name:
            partition.queue.is_paused = self.live.queue.is_paused
            partition.queue.is_held_back = self.live.queue.is_held_back
        if self._headroom:
            room = min(room, self._headroom.room(partition.queue.name))
        if self._one_by_one:
            room = min(room, 1 - partition.pending)
        limit, last = self.live.oldest if self.live.pending else self.live.next_offset, None
        for _ in range(MOST_LOOKED_AT):
            if not unread or len(records) >= room or unread[0].offset >= (limit or 0):
                break
            if self._is_wanted(last := unread.popleft()):
                records.append(last)
        opened = partition.open(records, now)
        if last:
            partition.pass_gap(last.offset + 1)
        if self._headroom:
            self._headroom.used(len(opened))
        if not unread:
            self.has_run_out.set()
        self._taken, self.is_moving = self._taken + len(opened), bool(last)
        return opened

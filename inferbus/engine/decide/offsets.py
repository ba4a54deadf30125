"""Which of a partition's offsets are finished, and so what may be committed.

Invariants:
- The committed offset is never past an offset that was opened and has not finished.
- Only offsets that were received are waited for, since compaction and transactions leave gaps.
  A gap goes with the record after it, so that it takes no room in a checkpoint.
- A ledger belongs to one spell of owning the partition. Once fenced, its work is void.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator

from inferbus_schemas import commit

Checkpoint = tuple[int, str]  # an offset, and the metadata that is committed with it

_UNLIMITED = 2**31
_OFFSET_DIGITS = 19  # the metadata repeats its offset, which grows


class PartitionOffsets:
    def __init__(self, partition: int, committed: int | None = None, metadata: str = "") -> None:
        self.partition = partition
        self.revoked = False
        self.committed: Checkpoint | None = None if committed is None else (committed, metadata)
        self.next_offset = committed  # None until the first record, if nothing was ever committed
        self.pending_bytes = 0
        self._open: dict[
            int, tuple[int, float, int]
        ] = {}  # size, time of receipt and start of its gap, in offset order
        self._inherited = deque(commit.decode(committed, metadata) if committed is not None else ())

    @property
    def pending(self) -> int:
        return len(self._open)

    def open(self, offset: int, size: int, now: float = 0.0) -> bool:
        """Notes a received record. False means that an earlier owner finished it."""
        after, self.next_offset = self.next_offset, offset + 1
        inherited = self._inherited
        while inherited and inherited[0].stop <= offset:
            inherited.popleft()
        if inherited and offset in inherited[0]:
            return False
        self._open[offset] = size, now, offset if after is None else after
        self.pending_bytes += size
        return True

    def finish(self, offset: int) -> None:
        self.pending_bytes -= self._open.pop(offset)[0]

    def is_open(self, offset: int) -> bool:
        return offset in self._open and not self.revoked

    def pending_since(self, time: float) -> int:
        return sum(received <= time for _, received, _ in self._open.values())

    def pass_gap(self, offset: int) -> None:
        """Notes that there is no record between the last one received and this offset."""
        self.next_offset = max(offset, self.next_offset or 0)

    def checkpoint(self, max_length: int = commit.MAX_LENGTH, finishing: Collection[int] = ()) -> Checkpoint | None:
        """What to commit, if these offsets are finished too."""
        if self.next_offset is None:
            return None
        unfinished = [offset for offset in self._open if offset not in finishing]
        offset = unfinished[0] if unfinished else self.next_offset
        finished = _joined(self._finished_above(offset, unfinished, self.next_offset))
        return offset, commit.encode(offset, finished, max_length)

    def committable(self, finished: Iterable[int], max_length: int = commit.MAX_LENGTH) -> set[int]:
        """Those of the offsets that a checkpoint has room to name. Exactly-once must hold back the rest.

        The lowest go first, which keeps order. The very lowest always may, since it needs no room.
        """
        offsets = sorted(finished)
        while offsets:
            _, metadata = self.checkpoint(_UNLIMITED, chosen := set(offsets)) or (0, "")
            if len(metadata) <= max_length - _OFFSET_DIGITS or offsets == [next(iter(self._open))]:
                return chosen
            del offsets[len(offsets) // 2 :]
        return set()

    def _finished_above(self, start: int, unfinished: list[int], next_offset: int) -> Iterator[range]:
        for offset in unfinished:
            yield range(start, self._open[offset][2])
            start = offset + 1
        yield range(start, next_offset)
        for run in self._inherited:
            yield range(max(run.start, next_offset), run.stop)


def _joined(runs: Iterable[range]) -> Iterator[range]:
    current = range(0)
    for run in filter(None, runs):
        if current and current.stop != run.start:
            yield current
            current = range(0)
        current = range(current.start if current else run.start, run.stop)
    if current:
        yield current

"""Which of a partition's offsets are finished, and so what may be committed.

Invariants:
- The committed offset is never past an offset that was opened and has not finished.
- Only offsets that were received are waited for, since compaction and transactions leave gaps.
- A ledger belongs to one spell of owning the partition. Once fenced, its work is void.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from inferbus_schemas import commit


class Ledger:
    def __init__(self, partition: int, committed: int | None = None, metadata: str = "") -> None:
        self.partition = partition
        self.fenced = False
        self.next_offset = committed  # None until the first record, if nothing was ever committed
        self.pending_bytes = 0
        self._open: dict[int, tuple[int, float]] = {}  # size and time of receipt, in offset order
        self._inherited = deque(commit.decode(committed, metadata) if committed is not None else ())

    @property
    def pending(self) -> int:
        return len(self._open)

    def open(self, offset: int, size: int, now: float = 0.0) -> bool:
        """Notes a received record. False means that an earlier owner finished it."""
        self.next_offset = offset + 1
        inherited = self._inherited
        while inherited and inherited[0].stop <= offset:
            inherited.popleft()
        if inherited and offset in inherited[0]:
            return False
        self._open[offset] = size, now
        self.pending_bytes += size
        return True

    def finish(self, offset: int) -> None:
        self.pending_bytes -= self._open.pop(offset)[0]

    def pending_since(self, time: float) -> int:
        return sum(received <= time for _, received in self._open.values())

    def pass_gap(self, offset: int) -> None:
        """Notes that there is no record between the last one received and this offset."""
        self.next_offset = max(offset, self.next_offset or 0)

    def checkpoint(self, max_length: int = commit.MAX_LENGTH) -> tuple[int, str] | None:
        """The offset and metadata to commit."""
        if self.next_offset is None:
            return None
        offset = next(iter(self._open), self.next_offset)
        finished = _joined(self._finished_above(offset, self.next_offset))
        return offset, commit.encode(offset, finished, max_length)

    def _finished_above(self, start: int, next_offset: int) -> Iterator[range]:
        for offset in self._open:
            if offset > start:
                yield range(start, offset)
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

"""Which of a partition's offsets are finished, and so what may be committed.

Invariants:
- The committed offset is never past an offset that was opened and has not finished.
- Only offsets that were received are waited for, since compaction and transactions leave gaps.
  A gap goes with the record after it, so that it takes no room in a checkpoint.
- The offsets belong to one spell of owning the partition. Once it is revoked, its work is void.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from math import inf

from inferbus.engine.decide.queues import Queue
from inferbus.kafka.records import Checkpoint, Record, TopicPartition, size_of
from inferbus_schemas import commit

_UNLIMITED = 2**31
_OFFSET_DIGITS = 19  # the metadata repeats its offset, which grows


class PartitionOffsets:
    def __init__(
        self,
        at: TopicPartition,
        committed: Checkpoint | None = None,
        queue: Queue | None = None,
        rereads: "PartitionOffsets | None" = None,
        group: str | None = None,
    ) -> None:
        """A second reading of a partition `rereads` the live one. If it commits to Kafka, it has its own `group`."""
        self.at = at
        self.rereads, self.group = rereads, group
        self.queue = queue or Queue()
        self.revoked = False
        self.committed = committed
        self.next_offset = committed[0] if committed else None  # None until the first record, with no commit
        self.expired_before = 0  # lower offsets would be deleted before their turn
        self.pending_bytes = 0
        self.read_at = -inf
        self.largest = 0  # of the records that were last received
        # In offset order: each one's size, when it was received, the start of the gap before it, and its timestamp.
        self._open: dict[int, tuple[int, float, int, int]] = {}
        self._inherited = deque(commit.decode(*committed) if committed else ())

    @property
    def pending(self) -> int:
        return len(self._open)

    @property
    def oldest(self) -> int | None:
        return next(iter(self._open), None)

    @property
    def oldest_ms(self) -> int:
        """The timestamp of the oldest open record, or 0."""
        return next((timestamp for *_, timestamp in self._open.values()), 0)

    def is_current(self, committed: Checkpoint | None) -> bool:
        """Whether this still describes the partition, given its commit. If not, another owner got further."""
        checkpoint = self.checkpoint()
        return not self.revoked and checkpoint is not None and (committed is None or committed[0] <= checkpoint[0])

    @property
    def has_expired_unread(self) -> bool:
        return (self.next_offset or 0) < self.expired_before

    def committed_test(self) -> Callable[[int], bool]:
        """Returns a function that says whether the last commit names an offset as finished."""
        first, above = (self.committed[0], commit.decode(*self.committed)) if self.committed else (0, [])
        stops = [run.stop for run in above]
        return lambda offset: (
            offset < first or ((at := bisect_right(stops, offset)) < len(above) and offset in above[at])
        )

    def open(self, records: Sequence[Record], now: float) -> list[Record]:
        """Notes received records, and gives back those that no earlier owner has finished."""
        opened, after, total, largest = [], self.next_offset, 0, 0
        for record in records:
            offset = record.offset
            size = size_of(record) if record.headers else record.serialized_key_size + record.serialized_value_size + 2
            if size > largest:
                largest = size
            if not (self._inherited and self._was_finished(offset)):
                self._open[offset] = size, now, offset if after is None else after, record.timestamp
                total += size
                opened.append(record)
            after = offset + 1
        self.next_offset, self.largest, self.read_at = after, largest, now
        self.pending_bytes += total
        return opened

    def finish(self, offset: int) -> None:
        self.pending_bytes -= self._open.pop(offset)[0]

    def pending_since(self, time: float) -> int:
        return sum(received <= time for _, received, *_ in self._open.values())

    def pass_gap(self, offset: int) -> None:
        """Notes that there is no record between the last one received and this offset."""
        self.next_offset = max(offset, self.next_offset or 0)

    def pass_deleted(self, log_start: int) -> int:
        """Moves on to where the log now starts, and says how many of the offsets passed were not finished."""
        deleted = range(log_start if self.next_offset is None else self.next_offset, log_start)
        self.pass_gap(log_start)
        return len(deleted) - commit.count_within(self._inherited, deleted)

    def checkpoint(self, max_length: int = commit.MAX_LENGTH, finishing: Collection[int] = ()) -> Checkpoint | None:
        """Returns what to commit, if these offsets are finished too."""
        if self.next_offset is None:
            return None
        unfinished = [offset for offset in self._open if offset not in finishing]
        offset = unfinished[0] if unfinished else self.next_offset
        finished = _joined(self._finished_above(offset, unfinished, self.next_offset))
        return offset, commit.encode(offset, finished, max_length)

    def committable(self, finished: Iterable[int], max_length: int = commit.MAX_LENGTH) -> set[int]:
        """Returns the offsets that a checkpoint has room to name.

        Exactly-once must hold back the rest. The lowest go first, which keeps order, and the very lowest needs no room.
        """
        offsets = sorted(finished)
        while offsets:
            _, metadata = self.checkpoint(_UNLIMITED, chosen := set(offsets)) or (0, "")
            if len(metadata) <= max_length - _OFFSET_DIGITS or offsets == [self.oldest]:
                return chosen
            del offsets[len(offsets) // 2 :]
        return set()

    def _was_finished(self, offset: int) -> bool:
        while self._inherited and self._inherited[0].stop <= offset:
            self._inherited.popleft()
        return bool(self._inherited) and offset in self._inherited[0]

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

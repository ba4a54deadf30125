"""Which requests go in the next call.

- A batch holds one group, within the limits on count and bytes.
- A batch that is not full waits only until its oldest request has waited `max_wait`.
- Groups take turns, and so do the partitions within a group, so none starves.
- A partition's requests keep the order that they came in.
- With queues, a batch begins with the queue whose turn it is, and the others fill what room is left.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import accumulate, chain, groupby
from math import inf
from operator import attrgetter

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.queues import Queue, Turns
from inferbus.engine.request import Attempt, Batch

_TURN, _QUEUE = attrgetter("turn"), attrgetter("partition.queue")

Limit = Callable[[Batch, int], int]


class Batcher:
    def __init__(self, max_count: int, max_bytes: int, max_wait: float) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._max_wait = max_wait
        self._groups: dict[Hashable | None, Batch] = {}  # each in order of turn
        self._turn = 0  # of the last request taken
        self._last_turns: dict[PartitionOffsets, int] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def __iter__(self) -> Iterator[Attempt]:
        return chain(*self._groups.values())

    def add(self, attempts: Batch, now: float) -> None:
        """Queues attempts.

        A partition's requests get turns that follow its last one, or the present turn if that is later.
        """
        groups, partition, turn = self._groups, None, 0
        group: Hashable | None = None
        line: Batch | None = None
        if not groups:
            self._last_turns.clear()
        for attempt in attempts:
            if attempt.partition is not partition:
                if partition:
                    self._last_turns[partition] = turn
                partition = attempt.partition
                turn = max(self._turn, self._last_turns.get(partition, 0))
            attempt.queued_at = now
            attempt.turn = turn = turn + 1
            if line is None or attempt.query.group != group:  # comparing costs less than hashing
                line = groups.setdefault(group := attempt.query.group, [])
            if not line or line[-1].turn <= turn:
                line.append(attempt)
            else:
                insort(line, attempt, key=_TURN)
        if partition:
            self._last_turns[partition] = turn

    def take(self, now: float, limit: Limit | None = None) -> Batch | None:
        """`limit` may lower the size. If it takes requests off the line it gives 0, and the batch is empty."""
        for group, line in self._groups.items():
            size, full = (1, True) if group is None else self._measure(line)
            if full or now >= self._due(line):
                self._turn = line[0].turn
                size = limit(line, size) if limit else size
                batch = line[:size]
                del line[:size], self._groups[group]
                if line:
                    self._groups[group] = line
                return batch
        return None

    def put_back(self, batch: Batch) -> None:
        """Gives requests that were just taken their places again."""
        line = self._groups.pop(group := batch[0].query.group, [])
        self._groups = {group: sorted([*batch, *line], key=_TURN), **self._groups}

    def is_due(self, now: float) -> bool:
        """Whether `take` would give a batch."""
        lines = self._groups.items()
        return any(group is None or now >= self._due(line) or self._measure(line)[1] for group, line in lines)

    def fill(self, batch: Batch, fitting: Callable[[Batch], int]) -> None:
        """Adds to another batcher's batch as many as `fitting` allows."""
        if (group := batch[0].query.group) is not None and (line := self._groups.get(group)):
            fuller = batch + line[: self._max_count - len(batch)]
            more = max(0, fitting(fuller[: self._measure(fuller)[0]]) - len(batch))
            batch += line[:more]
            del line[:more]
            if not line:
                del self._groups[group]

    def due_times(self) -> list[float]:
        """Returns when each group that waits for a fuller batch will go, if nothing is added."""
        return [self._due(line) for line in self._groups.values()] if self._max_wait else []

    def remove(self, unwanted: Callable[[Attempt], bool]) -> Batch:
        removed: Batch = []
        for group, line in list(self._groups.items()):
            kept: Batch = []
            for attempt in line:
                (removed if unwanted(attempt) else kept).append(attempt)
            if kept:
                self._groups[group] = kept
            else:
                del self._groups[group]
        return removed

    def _due(self, line: Batch) -> float:
        if not self._max_wait:
            return 0.0
        return min([attempt.queued_at for attempt in line[: self._max_count]]) + self._max_wait

    def _measure(self, line: Batch) -> tuple[int, bool]:
        """Returns how many requests from the head fit in one call, and whether no more could."""
        sizes = [len(attempt.query.body) for attempt in line[: self._max_count]]
        if (total := sum(sizes)) <= self._max_bytes:
            return len(sizes), len(sizes) == self._max_count or total == self._max_bytes
        return max(1, bisect_right(list(accumulate(sizes)), self._max_bytes)), True


class QueuedBatcher:
    """A batcher for each queue."""

    def __init__(
        self,
        max_count: int,
        max_bytes: int,
        max_wait: float,
        fitting: Callable[[Batch], int],
        may_call: Callable[[Queue], bool],
    ) -> None:
        """`fitting` says how many from the head of a batch may go together, and `may_call` whose batch may begin."""
        self._may_call = may_call
        self._batchers: defaultdict[Queue, Batcher] = defaultdict(lambda: Batcher(max_count, max_bytes, max_wait))
        self._turns = Turns()
        self._fitting = fitting

    def __iter__(self) -> Iterator[Attempt]:
        return chain(*(self._batchers[queue] for queue in sorted(self._batchers, key=lambda queue: -queue.priority)))

    def add(self, attempts: Batch, now: float) -> None:
        for queue, some in groupby(attempts, _QUEUE):
            self._batchers[queue].add(list(some), now)

    def take(self, now: float, limit: Limit | None = None) -> Batch | None:
        """Takes the next batch, if one is due.

        Once any queue is due for a call, one whose turn it is does not wait for a fuller batch.
        """
        waiting = [queue for queue, batcher in self._batchers.items() if batcher and self._may_call(queue)]
        if not any(self._batchers[queue].is_due(now) for queue in waiting):
            return None
        first, *others = self._turns.in_order(waiting)
        if batch := self._batchers[first].take(inf, limit):
            self._last_turn = first, len(batch), waiting
            self._turns.served(*self._last_turn)
            for queue in others:
                self._batchers[queue].fill(batch, self._fitting)
        return batch

    def put_back(self, batch: Batch) -> None:
        first, count, waiting = self._last_turn
        self._turns.served(first, -count, waiting)
        for queue, some in groupby(batch, _QUEUE):
            self._batchers[queue].put_back(list(some))

    def due_times(self) -> list[float]:
        return [time for batcher in self._batchers.values() for time in batcher.due_times()]

    def remove(self, unwanted: Callable[[Attempt], bool]) -> Batch:
        return [attempt for batcher in self._batchers.values() for attempt in batcher.remove(unwanted)]

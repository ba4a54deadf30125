"""Which requests go in the next call.

- A batch holds one group, within the limits on count and bytes.
- A batch that is not full waits only until its oldest request has waited `max_wait`.
- Groups take turns, and so do the partitions within a group, so none starves.
- A partition's requests keep the order that they came in.
"""

from bisect import bisect_right, insort
from collections.abc import Callable, Hashable, Iterator
from itertools import accumulate, chain
from operator import attrgetter

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Batch, Request

_TURN = attrgetter("turn")


class Batcher:
    def __init__(self, max_count: int, max_bytes: int, max_wait: float) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._max_wait = max_wait
        self._queues: dict[Hashable | None, Batch] = {}  # each in order of turn
        self._turn = 0  # of the last request taken
        self._last_turns: dict[PartitionOffsets, int] = {}

    def __iter__(self) -> Iterator[Request]:
        return chain(*self._queues.values())

    def add(self, requests: Batch, now: float) -> None:
        """A partition's requests get turns that follow its last one, or the present turn if that is later."""
        queues, partition, turn = self._queues, None, 0
        group: Hashable | None = None
        queue: Batch | None = None
        if not queues:
            self._last_turns.clear()
        for request in requests:
            if request.partition is not partition:
                if partition:
                    self._last_turns[partition] = turn
                partition = request.partition
                turn = max(self._turn, self._last_turns.get(partition, 0))
            request.queued_at = now
            request.turn = turn = turn + 1
            if queue is None or request.query.group != group:  # comparing costs less than hashing
                queue = queues.setdefault(group := request.query.group, [])
            if not queue or queue[-1].turn <= turn:
                queue.append(request)
            else:
                insort(queue, request, key=_TURN)
        if partition:
            self._last_turns[partition] = turn

    def take(self, now: float, limit: Callable[[Batch, int], int] | None = None) -> Batch | None:
        """`limit` may lower the size. If it takes requests off the queue it gives 0, and the batch is empty."""
        for group, queue in self._queues.items():
            size, full = (1, True) if group is None else self._measure(queue)
            if full or now >= self._due(queue):
                self._turn = queue[0].turn
                size = limit(queue, size) if limit else size
                batch = queue[:size]
                del queue[:size], self._queues[group]
                if queue:
                    self._queues[group] = queue
                return batch
        return None

    def due_times(self) -> list[float]:
        """When each group that waits for a fuller batch will go, if nothing is added."""
        return [self._due(queue) for queue in self._queues.values()] if self._max_wait else []

    def remove(self, unwanted: Callable[[Request], bool]) -> Batch:
        removed: Batch = []
        for group, queue in list(self._queues.items()):
            kept: Batch = []
            for request in queue:
                (removed if unwanted(request) else kept).append(request)
            if kept:
                self._queues[group] = kept
            else:
                del self._queues[group]
        return removed

    def _due(self, queue: Batch) -> float:
        if not self._max_wait:
            return 0.0
        return min([request.queued_at for request in queue[: self._max_count]]) + self._max_wait

    def _measure(self, queue: Batch) -> tuple[int, bool]:
        """How many requests from the head fit in one call, and whether no more could."""
        sizes = [len(request.query.body) for request in queue[: self._max_count]]
        if (total := sum(sizes)) <= self._max_bytes:
            return len(sizes), len(sizes) == self._max_count or total == self._max_bytes
        return max(1, bisect_right(list(accumulate(sizes)), self._max_bytes)), True

"""Which requests go in the next call.

- A batch holds one group, in the order that it came, within the limits on count and bytes.
- A batch that is not full waits only until its first request has waited `max_wait`.
- Groups take turns, so none starves.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable
from itertools import accumulate, islice

from inferbus.engine.request import Batch, Request


class Batcher:
    def __init__(self, max_count: int, max_bytes: int, max_wait: float) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._max_wait = max_wait
        self._queues: dict[Hashable | None, deque[Request]] = {}

    def add(self, request: Request, now: float) -> None:
        request.queued_at = now
        try:
            self._queues[request.query.group].append(request)
        except KeyError:
            self._queues[request.query.group] = deque([request])

    def take(self, now: float, limit: Callable[[deque[Request], int], int] | None = None) -> Batch | None:
        """`limit` may lower the size. If it takes requests off the queue it gives 0, and the batch is empty."""
        for group, queue in self._queues.items():
            size, full = (1, True) if group is None else self._measure(queue)
            if full or now >= queue[0].queued_at + self._max_wait:
                batch = [queue.popleft() for _ in range(limit(queue, size) if limit else size)]
                del self._queues[group]
                if queue:
                    self._queues[group] = queue
                return batch
        return None

    def next_due(self) -> float | None:
        """When `take` will have a batch, if nothing is added."""
        return min((queue[0].queued_at + self._max_wait for queue in self._queues.values()), default=None)

    def remove(self, unwanted: Callable[[Request], bool]) -> list[Request]:
        removed: list[Request] = []
        for group, queue in list(self._queues.items()):
            kept: deque[Request] = deque()
            for request in queue:
                (removed if unwanted(request) else kept).append(request)
            if kept:
                self._queues[group] = kept
            else:
                del self._queues[group]
        return removed

    def _measure(self, queue: deque[Request]) -> tuple[int, bool]:
        """How many requests from the head fit in one call, and whether no more could."""
        sizes = [len(request.query.body) for request in islice(queue, self._max_count)]
        if (total := sum(sizes)) <= self._max_bytes:
            return len(sizes), len(sizes) == self._max_count or total == self._max_bytes
        return max(1, bisect_right(list(accumulate(sizes)), self._max_bytes)), True

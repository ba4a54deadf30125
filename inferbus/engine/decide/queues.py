"""Which queue is served next.

- The highest priority that has requests waiting shares the calls by weight.
- Any other queue that waits earns a small share too, and goes first whenever it is owed a whole request.
- A queue earns nothing while it is empty, so it cannot save up.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf

from inferbus_schemas.control import DEFAULT_QUEUE

LEAST_SHARE = 0.021  # the promise is 2%, and a queue is paid a little after it has earned


@dataclass(slots=True, eq=False)
class Queue:
    """One engine's view of a queue, which all its partitions share."""

    name: str = DEFAULT_QUEUE
    priority: int = 0
    weight: int = 1
    max_calls: int | None = None
    max_share: float | None = None  # of the calls that may run
    is_paused: bool = False  # by the operator, so its requests get no call
    is_held_back: bool = False  # by `max_lag`, so no more of it is fetched

    def below(self, queues: Collection["Queue"]) -> "Queue":
        """Returns a queue of the same name that goes after all of those, and leaves them a call if it can."""
        priority = min(queue.priority for queue in queues) - 1
        return replace(self, priority=priority, weight=1, max_share=min(self.max_share or 1, 0.95))

    def most_calls(self, concurrency: float) -> float:
        return self.max_calls or (max(1, int(concurrency * self.max_share)) if self.max_share else inf)


class Turns:
    def __init__(self) -> None:
        self._owed: defaultdict[Queue, float] = defaultdict(float)

    def in_order(self, waiting: Collection[Queue]) -> list[Queue]:
        top, owed = max([queue.priority for queue in waiting]), self._owed
        return sorted(waiting, key=lambda q: (q.priority < top and owed[q] >= 1, q.priority, owed[q]), reverse=True)

    def served(self, first: Queue, count: int, waiting: Collection[Queue]) -> None:
        """Charges a batch to the queue whose turn it was. What other queues add to that batch is free."""
        self._owed[first] -= count
        for queue, share in shares_of(frozenset(waiting)).items():
            self._owed[queue] += count * share


@lru_cache(maxsize=256)
def shares_of(waiting: frozenset[Queue]) -> dict[Queue, float]:
    top = max(queue.priority for queue in waiting)
    weights = {queue: queue.weight if queue.priority == top else 0 for queue in waiting}
    shares, share_left, weight_left = {}, 1.0, sum(weights.values())
    for queue in sorted(waiting, key=weights.__getitem__):
        shares[queue] = max(LEAST_SHARE, share_left * weights[queue] / weight_left)
        share_left, weight_left = share_left - shares[queue], weight_left - weights[queue]
    return shares

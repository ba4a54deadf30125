"""How much more may be taken from Kafka, so that memory is bounded by count and by bytes."""

from collections.abc import Collection, Mapping
from math import inf

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.queues import Queue

MAX_FETCH = 256
SLOW = 0.5  # with no room for this long, partitions that hold little may use the reserve


Offer = tuple[list[PartitionOffsets], int]  # partitions to take from, and how many records to take


class SharedBudget:
    """Half of the memory is set aside for the queues in equal parts. The rest is offered to the highest first."""

    def __init__(self, queues: Collection[Queue], max_count: int, max_bytes: int, *, per_partition: bool) -> None:
        self._max_count, self._max_bytes = max_count, max_bytes
        self._queues, self._per_partition = queues, per_partition
        self._budgets: dict[Queue, FetchBudget] = {}

    def saw(self, partition: PartitionOffsets) -> None:
        self._budgets[partition.queue].saw(partition.largest)

    def offers(self, partitions: Collection[PartitionOffsets], now: float) -> list[Offer]:
        """Returns an offer for each queue that has room, in the order in which to try them."""
        of: dict[Queue, list[PartitionOffsets]] = {queue: [] for queue in self._queues}
        for partition in partitions:
            of.setdefault(partition.queue, []).append(partition)
        if of.keys() != self._budgets.keys():  # a second reading has a queue of its own while it lasts
            limits = self._max_count, self._max_bytes
            self._budgets = {queue: FetchBudget(*limits, per_partition=self._per_partition) for queue in of}
        if len(of) > 1:
            counts = {queue: sum([each.pending for each in of[queue]]) for queue in of}
            sizes = {queue: sum([each.pending_bytes for each in of[queue]]) for queue in of}
            most_counts, most_sizes = allowances(counts, self._max_count), allowances(sizes, self._max_bytes)
            for queue, budget in self._budgets.items():
                budget.max_count, budget.max_bytes = most_counts[queue], most_sizes[queue]
            of = {q: of[q] for q in sorted(of, key=lambda q: (-q.priority, counts[q] / q.weight))}
        for queue in [queue for queue in of if queue.is_held_back]:
            of[queue] = [each for each in of[queue] if each.has_expired_unread]
        offers = [self._budgets[queue].room(own, now) for queue, own in of.items()]
        return [offer for offer in offers if offer[0]]


def allowances(held: Mapping[Queue, int], limit: int) -> dict[Queue, int]:
    """Returns how much each queue may hold: all that the others neither hold nor have set aside."""
    aside = max(1, limit // (2 * len(held)))
    taken = {queue: max(each, aside) for queue, each in held.items()}
    free = limit - sum(taken.values())
    return {queue: aside if queue.is_paused else max(aside, each + free) for queue, each in taken.items()}


class FetchBudget:
    """Of one queue."""

    def __init__(self, max_count: int, max_bytes: int, *, per_partition: bool) -> None:
        """With `per_partition`, each gets an equal part, so one that is stuck cannot fill it all.

        Without, they share it, but for a reserve that keeps a backlog from shutting out a quiet partition.
        """
        self.max_count = max_count
        self.max_bytes = max_bytes
        self._per_partition = per_partition
        self._record_bytes = max_bytes // 8  # a guess that starts high: sizes are unknown until fetched
        self._had_room_at = -inf

    def saw(self, largest: int) -> None:
        self._record_bytes = max(largest, self._record_bytes // 8, 1)

    def room(self, partitions: Collection[PartitionOffsets], now: float) -> Offer:
        count = self.max_count - sum([partition.pending for partition in partitions])
        size = self.max_bytes - sum([partition.pending_bytes for partition in partitions])
        if len(partitions) < 2:
            records = self._in_bulk(count, size)
            return list(partitions) if records else [], records
        if self._per_partition:
            return self._within_shares(partitions, 2 * len(partitions), self._in_bulk(count, size))
        if records := self._in_bulk(count - self.max_count // 8, size - self.max_bytes // 8):
            self._had_room_at = now
            return list(partitions), records
        is_slow = now - self._had_room_at >= SLOW
        return self._within_shares(partitions, 8 * len(partitions), self._fitting(count, size) if is_slow else 0)

    def _fitting(self, count: int, size: int) -> int:
        return max(0, min(count, -(-size // self._record_bytes), MAX_FETCH))

    def _in_bulk(self, count: int, size: int) -> int:
        """Returns how many records to fetch. It is 0 while there is room for few, since a fetch has a fixed cost."""
        return self._fitting(count, size) if count >= min(self.max_count // 4, MAX_FETCH) else 0

    def _within_shares(self, partitions: Collection[PartitionOffsets], shares: int, records: int) -> Offer:
        count, size = max(1, self.max_count // shares), max(1, self.max_bytes // shares)
        below = [each for each in partitions if each.pending < count and each.pending_bytes < size] if records else []
        return below, min(records, count, size // self._record_bytes + 1)

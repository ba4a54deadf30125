"""Numbers a producer's batches, so that the broker drops one that it has already written.

aiokafka's own numbering cannot give up on a batch, and ends the producer after a refusal. Here a batch whose fate is
unknown may be sent again under its number, and any other batch after it starts a new epoch, as Java's producer does.
So no number is ever used for two batches, which would lose the second.
"""

from collections.abc import Hashable
from typing import NamedTuple

MAX_EPOCH = 2**15 - 1
MAX_PARTITIONS = 10_000  # clients' reply topics come and go
_SEQUENCES = 2**31


class Stamp(NamedTuple):
    producer_id: int
    epoch: int
    sequence: int


class Numbering:
    """A partition must have one batch in flight at a time."""

    def __init__(self, producer_id: int, epoch: int) -> None:
        self._first = Stamp(producer_id, epoch, 0)
        self._next: dict[Hashable, Stamp] = {}

    def take(self, partition: Hashable) -> Stamp | None:
        """Returns the sequence stamp for a new batch, or None if the epochs are used up."""
        if len(self._next) > MAX_PARTITIONS:
            self._first, self._next = _after_doubt(max(self._next.values())), {}
        stamp = self._next.get(partition, self._first)
        self._next[partition] = _after_doubt(stamp)
        return stamp if stamp.epoch <= MAX_EPOCH else None

    def settle(self, partition: Hashable, stamp: Stamp, written: int) -> None:
        """Notes how many records are written under the stamp: all of its batch, or surely none."""
        if self._next.get(partition) == _after_doubt(stamp):
            self._next[partition] = Stamp(stamp.producer_id, stamp.epoch, (stamp.sequence + written) % _SEQUENCES)


def _after_doubt(stamp: Stamp) -> Stamp:
    return Stamp(stamp.producer_id, stamp.epoch + 1, 0)

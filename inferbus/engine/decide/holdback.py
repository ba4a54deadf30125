"""Which outcomes go in a partition's next transaction. The others wait, and hold up only what `ordering` demands."""

from collections.abc import Mapping
from itertools import accumulate

from inferbus.config.step import Ordering
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.ordering import Lane, lane_of
from inferbus.engine.request import Write


def writable(
    writes: list[Write], refusals: Mapping[str, Exception], ordering: Ordering
) -> tuple[list[Write], tuple[Write, Exception] | None]:
    """Returns the writes that need none of the refusing topics, and one of the writes that are refused."""
    chosen, example = [], None
    blocked: set[Lane] = set()
    for write in writes:
        lane = lane_of(ordering, write.origin.partition, write.origin.record)
        if (refused := _refused(write, refusals)) or lane in blocked:
            example = example or refused
            blocked.update([lane] if lane else [])
        else:
            chosen.append(write)
    return chosen, example


def oldest_within(writes: list[Write], max_bytes: int) -> list[Write]:
    """Returns the leading writes that fit in one transaction. It always returns at least one."""
    sizes = accumulate(write.origin.write_bytes for write in writes)
    return writes[: max(1, sum(size <= max_bytes for size in sizes))]


def in_waves(writes: list[Write], ordering: Ordering) -> list[list[Write]]:
    """Parts the writes so that none overtakes an earlier one of its lane by taking a shorter way to some topic."""
    waves: list[list[Write]] = [[]]
    latest: dict[Lane, tuple[int, list[str]]] = {}  # each lane's wave, and the topics that it passes through
    for write in writes:
        number = 0
        if (write.topic or write.then) and (lane := lane_of(ordering, write.origin.partition, write.origin.record)):
            way = write.way()
            number, way_before = latest.get(lane, (0, way))
            number += way != way_before
            latest[lane] = number, way
        if number == len(waves):
            waves.append([])
        waves[number].append(write)
    return waves


def nameable(partition: PartitionOffsets, writes: list[Write], max_metadata: int) -> list[Write]:
    """Returns the writes whose offsets the commit's metadata has room to name."""
    offsets = partition.committable([write.origin.record.offset for write in writes], max_metadata)
    if len(offsets) == len(writes):
        return writes
    return [write for write in writes if write.origin.record.offset in offsets]


def _refused(write: Write, refusals: Mapping[str, Exception]) -> tuple[Write, Exception] | None:
    """Tries the fallbacks of a write and of those that follow it, and gives one that has none left."""
    while error := refusals.get(write.topic):
        if not write.fall_back(error):
            return write, error
    return next(filter(None, (_refused(following, refusals) for following in write.then)), None)

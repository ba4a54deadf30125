"""Holds a request's writes back until it is their turn among those of its lane.

Outside a transaction, each topic's writes go out separately, so an outcome with a shorter way to a topic could overtake
an earlier one. A lane therefore writes in waves. A wave is the lane's leading outcomes that have the same topics still
to go, and the next starts when all its writes are acknowledged. Offsets then finish in order too, so a crash cannot
repeat an outcome without repeating those that followed it.

Most lanes only ever hold one record. That is kept as it is, and a line is made only when a second one comes.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from inferbus.config.step import Ordering
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Request, Write
from inferbus.kafka.records import Record


class _Line(Struct, gc=False, eq=False):
    """The unfinished records of one lane, by offset and in order."""

    partition: PartitionOffsets
    key: bytes | None
    records: dict[int, Record]
    due: dict[int, Sequence[Write]]  # the writes that each has next, once it has an outcome
    in_flight: int = 0


class WriteOrder:
    def __init__(self, ordering: Ordering, *, in_waves: bool) -> None:
        """Without `in_waves`, an outcome's writes are sent as a whole, as soon as those before it have been."""
        self._by_key = ordering != "partition"
        self._in_waves = in_waves
        # By key: a line, a lone record with no outcome yet, or the request of a lone one that is being written.
        self._lanes: defaultdict[PartitionOffsets, dict[bytes | None, _Line | Record | Request]] = defaultdict(dict)
        self._changed: dict[_Line, None] = {}

    def expect(self, partition: PartitionOffsets, records: Sequence[Record]) -> None:
        """Gives each record its place, in the order of its partition."""
        lanes, by_key = self._lanes[partition], self._by_key
        for record in records:
            key = record.key if by_key else b""
            if key is not None and (held := lanes.setdefault(key, record)) is not record:
                line = lanes[key] = held if isinstance(held, _Line) else _line_behind(held, partition, key)
                line.records[record.offset] = record

    def hold(self, writes: list[Write]) -> list[Write]:
        """Takes the first writes of ended requests, and returns those that wait for no other."""
        free, by_key, in_waves = [], self._by_key, self._in_waves
        for write in writes:
            request = write.origin
            lanes, key = self._lanes[request.partition], request.record.key if by_key else b""
            if type(held := lanes.get(key)) is _Line:
                held.due[request.record.offset], self._changed[held] = (write,), None
                request.place = held if in_waves else None
                continue
            free.append(write)
            if held and in_waves:
                lanes[key] = request
            elif held:
                del lanes[key]
        return free

    def acknowledged(self, write: Write) -> None:
        """Takes the writes that follow one whose request has a `place`."""
        request = write.origin
        line, offset = request.place, request.record.offset
        line.in_flight -= 1
        self._changed[line] = None
        if write.then:
            line.due[offset] = [*line.due.get(offset, ()), *write.then]
        elif not request.unwritten:
            del line.records[offset]

    def leave(self, requests: Sequence[Request], *, were_written: bool = False) -> None:
        """Frees the places of requests that write nothing, or that were alone in their lanes and are written."""
        if were_written and not self._in_waves:
            return
        for request in requests:
            if request.place or request.partition.revoked:
                continue
            lanes, key = self._lanes[request.partition], request.record.key if self._by_key else b""
            if type(held := lanes.pop(key, None)) is _Line:
                lanes[key], self._changed[held] = held, None
                del held.records[request.record.offset]
                held.in_flight -= were_written

    def take_due(self) -> list[Write]:
        """Returns the writes whose turn has come."""
        writes: list[Write] = []
        for line in self._changed:
            if line.due and not line.in_flight:
                writes += self._next_wave(line)
            if not (line.records or line.partition.revoked):
                del self._lanes[line.partition][line.key]
        self._changed = {}
        return writes

    def forget_revoked(self) -> list[Write]:
        """Returns the writes that were held for revoked partitions."""
        writes: list[Write] = []
        for partition in [each for each in self._lanes if each.revoked]:
            for line in (each for each in self._lanes.pop(partition).values() if isinstance(each, _Line)):
                writes += [write for due in line.due.values() for write in due]
                line.due = {}
        return writes

    def longest(self) -> dict[PartitionOffsets, tuple[Record, int]]:
        """Returns, for each partition's lane that holds most back, its first record and the outcomes behind that."""
        lines = [each for lanes in self._lanes.values() for each in lanes.values() if type(each) is _Line and each.due]
        lines.sort(key=lambda line: len(line.due))
        return {line.partition: (next(iter(line.records.values())), len(line.due)) for line in lines}

    def _next_wave(self, line: _Line) -> list[Write]:
        wave: list[Write] = []
        due, way, offsets = line.due, None, []
        must_compare = self._in_waves and len(due) > 1
        for offset in line.records:
            if offset not in due:
                break
            if must_compare:
                own = [topic for write in due[offset] for topic in write.way()]
                if own != (way := way or own):
                    break
            wave += due.pop(offset)
            offsets.append(offset)
        if self._in_waves:
            line.in_flight = len(wave)
        else:
            for offset in offsets:
                del line.records[offset]
        return wave


def _line_behind(first: Record | Request, partition: PartitionOffsets, key: bytes) -> _Line:
    """Makes a line of a lane's lone record.

    A request that is being written counts as one write in flight, until all of its writes are done.
    """
    if isinstance(first, Request):
        return _Line(partition, key, {first.record.offset: first.record}, {}, in_flight=1)
    return _Line(partition, key, {first.offset: first}, {})

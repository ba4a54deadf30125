"""Holds a request's writes back until it is their turn among those of its lane.

Outside a transaction, each topic's writes go out separately, so an outcome with a shorter way to a topic could overtake
an earlier one. A lane therefore writes in waves. A wave is the lane's leading outcomes that have the same topics still
to go, and the next starts when all its writes are acknowledged. Offsets then finish in order too, so a crash cannot
repeat an outcome without repeating those that followed it.
"""

from collections.abc import Sequence

from msgspec import Struct

from inferbus.config.step import Ordering
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.ordering import Lane, lane_of
from inferbus.engine.request import Request, Write
from inferbus.kafka.records import Record


class _Line(Struct, gc=False, eq=False):
    """The unfinished records of one lane, by offset and in order."""

    lane: Lane
    records: dict[int, Record]
    due: dict[int, Sequence[Write]]  # the writes that each has next, once it has an outcome
    in_flight: int = 0


class WriteOrder:
    def __init__(self, ordering: Ordering, *, in_waves: bool) -> None:
        """Without `in_waves`, an outcome's writes are sent as a whole, as soon as those before it have been."""
        self._ordering = ordering
        self._in_waves = in_waves
        self._lines: dict[Lane, _Line] = {}
        self._changed: dict[_Line, None] = {}

    def expect(self, partition: PartitionOffsets, records: Sequence[Record]) -> None:
        """Gives each record its place, in the order of its partition."""
        for record in records:
            if lane := lane_of(self._ordering, partition, record):
                if line := self._lines.get(lane):
                    line.records[record.offset] = record
                else:
                    self._lines[lane] = _Line(lane, {record.offset: record}, {})

    def hold(self, writes: list[Write]) -> list[Write]:
        """Takes the first writes of ended requests, and returns those that belong to no lane."""
        free = []
        for write in writes:
            request = write.origin
            if line := self._line_of(request):
                line.due[request.record.offset], self._changed[line] = (write,), None
                request.place = line if self._in_waves else None
            else:
                free.append(write)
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

    def leave(self, requests: Sequence[Request]) -> None:
        """Frees the places of requests that write nothing."""
        for request in requests:
            if line := self._line_of(request):
                del line.records[request.record.offset]
                self._changed[line] = None

    def take_due(self) -> list[Write]:
        """Returns the writes whose turn has come."""
        writes: list[Write] = []
        for line in self._changed:
            if line.due and not line.in_flight:
                writes += self._next_wave(line)
            if not line.records:
                self._lines.pop(line.lane, None)
        self._changed = {}
        return writes

    def forget_revoked(self) -> list[Write]:
        """Returns the writes that were held for revoked partitions."""
        writes: list[Write] = []
        for lane in [lane for lane in self._lines if lane[0].revoked]:
            line = self._lines.pop(lane)
            writes += [write for due in line.due.values() for write in due]
            line.due = {}
        return writes

    def longest(self) -> dict[PartitionOffsets, tuple[Record, int]]:
        """Returns, for each partition's lane that holds most back, its first record and the outcomes behind that."""
        lines = sorted((line for line in self._lines.values() if line.due), key=lambda line: len(line.due))
        return {line.lane[0]: (next(iter(line.records.values())), len(line.due)) for line in lines}

    def _line_of(self, request: Request) -> _Line | None:
        lane = lane_of(self._ordering, request.partition, request.record)
        return self._lines.get(lane) if lane else None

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

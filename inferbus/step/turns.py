"""Whose turn it is to write for a key, where the order of one partition's records cannot say. No I/O.

- An event that is served out of its source's order is overtaken by a newer change that comes while it is open.
- Once such an event has the turn, the key's live changes wait until its writes are done. They never wait for its call.
- Where old records are deleted, a key's events take the turn one by one, since each must know what the last one left.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from inferbus.kafka.records import parse_position
from inferbus.step.formats.format import Inference
from inferbus_schemas import headers as h


@dataclass
class SourceKind:
    """What one step knows of its name's source."""

    is_table: bool | None = None  # which is not known until the source exists
    in_order_queue: str | None = None  # at a later stage, the queue in which events keep the first stage's order

    def is_out_of_order(self, request: Inference) -> bool:
        return bool(request.replay) and request.partition.queue.name != self.in_order_queue

    def guards(self, request: Inference) -> bool:
        """Says whether the event must not be emitted if its key has a newer change."""
        if request.replay == h.AS_RESCORE:
            return bool(self.is_table) and self.is_out_of_order(request)
        return request.replay == h.AS_REPAIR or bool(request.replay and self.is_table)

    def must_check(self, request: Inference) -> bool:
        """Says whether the source must be looked at before the request goes on."""
        if not (request.replay or self.is_table is None) or request.is_checked or request.is_relayed:
            return False
        if self.is_table is None:  # the emitted topics may not be there yet
            return bool(request.event) or h.find(request.record.headers, h.EMIT) == b"true"
        # The replica that reads a partition again also gets its live changes, so it need not ask Kafka for them.
        return bool(request.event) and not (request.failed_at or request.partition.rereads) and self.guards(request)


@dataclass
class KeyTurns:
    source: SourceKind
    recalls_on_table: bool = False  # whether some entry of `emit` deletes a key's old records, on a table
    recalls_otherwise: bool = False
    lines: dict[bytes | None, list[Inference]] = field(default_factory=dict)  # the open requests of the keys at stake

    @property
    def recalls(self) -> bool:
        """Whether an event must know what was last emitted for its key."""
        return self.recalls_otherwise if self.source.is_table is False else self.recalls_on_table

    def enter(self, requests: Iterable[Inference]) -> None:
        lines, recalls = self.lines, self.recalls
        for request in requests:
            if not (recalls or request.replay or (lines and request.record.key in lines)):
                continue
            if not request.event or request.record.key is None:
                continue
            line = lines.setdefault(request.record.key, [])
            for other in line:
                other.is_overtaken |= bool(other.replay) and _is_older(other, request)
            line.append(request)
            request.is_in_line = True

    def take(self, request: Inference) -> bool:
        """Gives the request the turn, and says whether it could."""
        line = self.lines[request.record.key]
        if self.recalls:
            first = next(other for other in line if other.partition is request.partition)
            request.has_turn = first is request and not any(other.has_turn for other in line)
        else:
            is_held = any(other.has_turn and self.source.is_out_of_order(other) for other in line)
            request.has_turn = self.source.is_out_of_order(request) or not is_held
        return request.has_turn

    def leave(self, requests: Iterable[Inference]) -> list[Inference]:
        """Returns the requests that are still in those requests' lines."""
        keys: dict[bytes | None, None] = {}
        for request in requests:
            if request.is_in_line:
                request.is_in_line, keys[request.record.key] = False, None
                self.lines[request.record.key].remove(request)
        for key in [key for key in keys if not self.lines[key]]:
            del self.lines[key], keys[key]
        return [request for key in keys for request in self.lines[key]]

    def revoked(self) -> list[Inference]:
        return [request for line in self.lines.values() for request in line if request.partition.revoked]


def _is_older(request: Inference, other: Inference) -> bool:
    at, other_at = parse_position(h.as_text(request.id)), parse_position(h.as_text(other.id))
    return bool(at and other_at and at[:2] == other_at[:2] and at.offset < other_at.offset)

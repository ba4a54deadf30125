"""What a control topic says, once its records are folded together."""

import logging
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from inferbus.kafka.records import Message, Record, position_of
from inferbus_schemas.control import Entry, Layout, Loss, Pause, Problem

log = logging.getLogger(__name__)

PROBLEM_REPEAT = 5.0
PROBLEM_KEPT_MS = 30_000  # a replica that dies cannot take its problem back
ECHO_MS = 60_000  # a resume this soon after one that ended a pause is taken for its repeat

E = TypeVar("E", Pause, Layout, Problem, Loss)

_ENTRY = msgspec.json.Decoder(Entry)


def message_for(topic: str, entry: Entry, *, deletes: bool = False) -> Message:
    return Message(topic, entry.key.encode(), None if deletes else msgspec.json.encode(entry), [])


class ControlState:
    def __init__(self) -> None:
        self._entries: dict[bytes | None, Entry] = {}

    def apply(self, records: Iterable[Record]) -> list[Entry]:
        """Gives the entries that were well formed. Any other is logged and skipped."""
        entries = []
        for record in records:
            if record.value is None:
                self._entries.pop(record.key, None)
                continue
            try:
                entry = _parse(record)
            except (ValueError, RecursionError) as error:
                log.warning("skipping the malformed control record %s: %.200s", position_of(record), error)
            else:
                self._entries[record.key] = entry
                entries.append(entry)
        return entries

    @property
    def pause(self) -> Pause | None:
        return next((each for each in self._all(Pause) if each.paused), None)

    @property
    def layout(self) -> Layout | None:
        return next(iter(self._all(Layout)), None)

    @property
    def losses(self) -> list[Loss]:
        return self._all(Loss)

    def resume(self, now_ms: int) -> Pause:
        """One that ends a pause says nothing about the requests, since the model may still be broken."""
        for last in self._all(Pause):
            if last.paused:
                return Pause(False, now_ms)
            if not last.blames_requests and now_ms < last.at_ms + ECHO_MS:
                return last
        return Pause(False, now_ms, blames_requests=True)

    def problems(self, now_ms: int) -> list[Problem]:
        return [each for each in self._all(Problem) if now_ms - each.at_ms < PROBLEM_KEPT_MS]

    def _all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self._entries.values() if isinstance(entry, kind)]


def _parse(record: Record) -> Entry:
    entry: Entry = _ENTRY.decode(record.value or b"")
    if record.key != entry.key.encode():  # compaction goes by key, so it would be obeyed only for a while
        raise ValueError(f"its key must be {entry.key}")
    return entry

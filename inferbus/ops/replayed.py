"""Remembers which dead letters have been replayed.

A group's commit is the bookmark below which all are settled. Letters that were sent out of turn, by a replay with a
filter, are noted on a topic.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from inferbus.kafka.records import Record
from inferbus_schemas.replayed import Replayed

_MAX_SPAN = 2**16  # of one note's offsets, so that its bits stay small


class _Note(NamedTuple):
    first: int
    bits: int  # one for each offset from `first` on
    newest_ms: int


class Notes:
    """Of one dead-letter topic. A million letters take a few hundred kilobytes."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._notes: defaultdict[int, list[_Note]] = defaultdict(list)

    def read(self, records: Sequence[Record]) -> None:
        for record in records:
            with suppress(ValueError, IndexError, RecursionError):
                note = msgspec.json.decode(record.value or b"", type=Replayed)
                first = note.runs[0][0]
                if note.topic == self._topic and all(at + length - first <= _MAX_SPAN for at, length in note.runs):
                    bits = sum(((1 << length) - 1) << (at - first) for at, length in note.runs)
                    self._notes[note.partition].append(_Note(first, bits, note.newest_ms))

    def unsent(self, letters: Sequence[Record]) -> list[Record]:
        """The letters are of one partition, in order."""
        left, low, high = list(letters), letters[0].offset, letters[-1].offset
        for first, bits, newest_ms in self._notes[letters[0].partition]:
            if first <= high and first + bits.bit_length() > low:
                left = [
                    each
                    for each in left
                    if each.offset < first or each.timestamp > newest_ms or not bits >> (each.offset - first) & 1
                ]
        return left


def notes_on(letters: Sequence[Record]) -> list[bytes]:
    """The records that say these were sent. They are of one partition, in order."""
    notes: list[Replayed] = []
    for letter in letters:
        if not notes or letter.offset - notes[-1].runs[0][0] >= _MAX_SPAN:
            notes.append(Replayed(letter.topic, letter.partition, [], 0))
        note = notes[-1]
        first, length = note.runs.pop() if note.runs and sum(note.runs[-1]) == letter.offset else (letter.offset, 0)
        note.runs.append((first, length + 1))
        note.newest_ms = max(note.newest_ms, letter.timestamp)
    return [msgspec.json.encode(note) for note in notes]

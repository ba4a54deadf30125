"""Remembers which dead letters have been replayed.

A group's commit is the bookmark below which all are settled. Letters that were sent out of turn, by a replay with a
filter, are noted on a topic.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from inferbus.config import KafkaSettings, Topics
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.reader import Offsets, open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topics import exists
from inferbus_schemas.replayed import Replayed

_MAX_SPAN = 2**16  # of one note's offsets, so that its bits stay small


class _Note(NamedTuple):
    first: int
    bits: int  # one for each offset from `first` on
    newest_ms: int


class Notes:
    """Of one dead-letter topic. A million letters take a few hundred kilobytes."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self._notes: defaultdict[int, list[_Note]] = defaultdict(list)

    def read(self, records: Sequence[Record]) -> None:
        for record in records:
            with suppress(ValueError, IndexError, RecursionError):
                note = msgspec.json.decode(record.value or b"", type=Replayed)
                first = note.runs[0][0]
                if note.topic == self.topic and all(at + length - first <= _MAX_SPAN for at, length in note.runs):
                    bits = sum(((1 << length) - 1) << (at - first) for at, length in note.runs)
                    self._notes[note.partition].append(_Note(first, bits, note.newest_ms))

    def unsent(self, letters: Sequence[Record]) -> list[Record]:
        """Returns the letters that have not been replayed. They must be of one partition, in order."""
        left, low, high = list(letters), letters[0].offset, letters[-1].offset
        for first, bits, newest_ms in self._notes[letters[0].partition]:
            if first <= high and first + bits.bit_length() > low:
                left = [
                    each
                    for each in left
                    if each.offset < first or each.timestamp > newest_ms or not bits >> (each.offset - first) & 1
                ]
        return left


async def read_notes(admin: Admin, kafka: KafkaSettings, topic: str, notes: Notes) -> None:
    if await exists(admin, topic):
        with suppress(MAY_NOT_USE_TOPIC):
            async with open_reader(admin, kafka, topic) as reader:
                async for records in await reader.stream(from_beginning=True, follow=False):
                    notes.read(records)


async def past_bookmark(admin: Admin, topics: Topics, starts: Offsets, ends: Offsets) -> dict[TopicPartition, int]:
    """Returns the starts, moved on past the letters that are settled."""
    done = await committed_offsets(admin, topics.replay_group, [*starts])
    return {**starts} | {at: max(offset, starts[at]) for at, (offset, _) in done.items() if offset <= ends[at]}


def notes_on(letters: Sequence[Record]) -> list[bytes]:
    """Returns the records that say these were sent. They are of one partition, in order."""
    notes: list[Replayed] = []
    for letter in letters:
        if not notes or letter.offset - notes[-1].runs[0][0] >= _MAX_SPAN:
            notes.append(Replayed(letter.topic, letter.partition, [], 0))
        note = notes[-1]
        first, length = note.runs.pop() if note.runs and sum(note.runs[-1]) == letter.offset else (letter.offset, 0)
        note.runs.append((first, length + 1))
        note.newest_ms = max(note.newest_ms, letter.timestamp)
    return [msgspec.json.encode(note) for note in notes]

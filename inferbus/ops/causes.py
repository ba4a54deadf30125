"""Groups dead letters by their cause, in bounded memory."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import msgspec

from inferbus.config import Config
from inferbus.control.topic import with_layout
from inferbus.kafka.connect import open_admin
from inferbus.kafka.errors import FORBIDDEN
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Record
from inferbus.ops.letters import Progress, Selection, read_letters, text_of
from inferbus.ops.replayed import Notes, past_bookmark, read_notes
from inferbus.telemetry.causes import gist
from inferbus_schemas import headers as h

MAX_KINDS = 1000
MAX_WORDINGS = 5  # past this many, messages that differ only in numbers and ids are one cause
MAX_MESSAGE = 1000
OTHERS = "(other messages, too many to list)"


class Cause(msgspec.Struct):
    code: str
    message: str
    stage: str
    count: int
    first_ms: int
    last_ms: int
    example_id: str  # of the latest
    varies: bool = False  # the message is that of the example, and others differ from it

    def includes(self, letter: Record) -> bool:
        code, stage, message = _told_by(letter)
        is_alike = gist(message) == gist(self.message) if self.varies else message == self.message
        return is_alike and (code, stage) == (self.code, self.stage)

    def absorb(self, other: "Cause") -> None:
        self.count, self.first_ms = self.count + other.count, min(self.first_ms, other.first_ms)
        if other.last_ms >= self.last_ms:
            self.last_ms, self.example_id, self.message = other.last_ms, other.example_id, other.message


class Causes:
    def __init__(self) -> None:
        self._kinds: dict[tuple[str, str, str], list[Cause]] = {}

    def add(self, letters: Iterable[Record]) -> None:
        for letter in letters:
            (code, stage, message), time = _told_by(letter), letter.timestamp
            if (key := (code, stage, gist(message))) not in self._kinds and len(self._kinds) >= MAX_KINDS:
                code, stage, message = key = "", "", OTHERS
            _add(self._kinds.setdefault(key, []), Cause(code, message, stage, 1, time, time, text_of(letter, h.ID)))

    def most_common(self) -> list[Cause]:
        return sorted((cause for causes in self._kinds.values() for cause in causes), key=lambda cause: -cause.count)


def _told_by(letter: Record) -> tuple[str, str, str]:
    code, stage = text_of(letter, h.ERROR_CODE)[:100], text_of(letter, h.ERROR_STAGE)[:250]
    return code, stage, text_of(letter, h.ERROR_MESSAGE)[:MAX_MESSAGE]


def _add(wordings: list[Cause], new: Cause) -> None:
    for cause in wordings:
        if cause.varies or cause.message == new.message:
            cause.absorb(new)
            return
    wordings.append(new)
    if len(wordings) > MAX_WORDINGS:
        wordings[0].varies = True
        while len(wordings) > 1:
            wordings[0].absorb(wordings.pop())


async def gather_causes(config: Config, name: str, selection: Selection, progress: Progress | None) -> list[Cause]:
    causes = Causes()
    async for letters in chosen_letters(config, name, selection, progress):
        causes.add(letters)
    return causes.most_common()


async def chosen_letters(
    config: Config, name: str, selection: Selection, progress: Progress | None = None
) -> AsyncIterator[Iterable[Record]]:
    """Yields the letters that are still open, or with `selection.again`, those that were replayed too."""
    async with open_admin(config.kafka) as admin:
        topics = (await with_layout(admin, config, name)).topics(name)
        notes = Notes(selection.topic(topics))
        async with open_reader(admin, config.kafka, notes.topic) as reader:
            starts, ends = await reader.offsets_at(selection.since_ms), await reader.end_offsets()
            if not selection.again and starts != ends:
                await read_notes(admin, config.kafka, topics.replayed, notes)
                with suppress(*FORBIDDEN):
                    starts = await past_bookmark(admin, topics, starts, ends)
            async for letters in read_letters(reader, starts, ends, progress):
                yield filter(selection.includes, notes.unsent(letters))

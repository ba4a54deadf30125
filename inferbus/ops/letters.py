"""Chooses and reads dead letters, for `errors` and `replay`."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from inferbus.config import Topics
from inferbus.config.values import nearest
from inferbus.errors import InferbusError
from inferbus.kafka.reader import Offsets, Reader
from inferbus.kafka.records import Record
from inferbus_schemas import headers as h

Progress = Callable[[int, int], None]  # is told how many offsets have been read, and how many there are


@dataclass(frozen=True)
class Selection:
    codes: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    again: bool = False  # also those that an earlier replay sent
    since_ms: int = 0
    match: str = ""  # text within the error's message, in any case
    hook: str | None = None  # what this hook gave up on, in place of the model's dead letters
    cause: Callable[[Record], bool] | None = None  # only those of one group of `errors`

    def includes(self, letter: Record) -> bool:
        return (
            (not self.since_ms or letter.timestamp >= self.since_ms)
            and (not self.codes or text_of(letter, h.ERROR_CODE) in self.codes)
            and (not self.ids or text_of(letter, h.ID) in self.ids)
            and (not self.match or self.match.casefold() in text_of(letter, h.ERROR_MESSAGE).casefold())
            and (not self.cause or self.cause(letter))
        )

    def topic(self, topics: Topics) -> str:
        if self.hook and topics.hook_names and self.hook not in topics.hook_names:
            raise InferbusError(f"there is no hook {self.hook}; {nearest(self.hook, topics.hook_names)}")
        return topics.hook_dead_letter(self.hook) if self.hook else topics.dead_letter


def text_of(letter: Record, header: str) -> str:
    return " ".join(h.as_text(h.find(letter.headers, header) or b"").splitlines())


async def read_letters(
    reader: Reader, starts: Offsets, ends: Offsets, progress: Progress | None
) -> AsyncGenerator[list[Record]]:
    """Yields dead letters. Each list is of one partition, and none is empty."""
    total, read = sum(ends[at] - start for at, start in starts.items()), {}
    firsts = {at.partition: start for at, start in starts.items()}
    async for letters in reader.between(starts, ends):
        if letters:
            yield letters
            last = letters[-1]
            read[last.partition] = last.offset + 1 - firsts[last.partition]
            if progress:
                progress(sum(read.values()), total)

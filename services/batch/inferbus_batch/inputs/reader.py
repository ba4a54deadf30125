"""What every format's reader does: it looks at all of the input first, says what it found, and then gives the items."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from inferbus.telemetry.causes import counted
from inferbus_batch.inputs.fields import Field
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, ReadOptions

MOST_NAMES = 8  # on one line of the description


class Reader(ABC):
    """What is wrong with a whole file is raised before the first item. What is wrong with one record is in its item."""

    title: str

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.files: list[InputFile] = []
        self.count = 0  # of records
        self.facts: list[str] = []
        self.fields: Sequence[Field] = ()
        self._notes: dict[str, str] = {}
        self._noted: Counter[str] = Counter()

    @abstractmethod
    def survey(self, file: InputFile) -> None:
        """Checks and counts one file, and adds it to `files` if it has anything to read."""

    def settle(self) -> None:  # noqa: B027
        """Decides what had to wait for every file."""

    @abstractmethod
    def items_of(self, file: InputFile) -> Iterable[Item]: ...

    def items(self) -> Iterator[Item]:
        return chain.from_iterable(map(self.items_of, self.files))

    @property
    def names_files(self) -> bool:
        """Whether each row says which file it came from."""
        return any(file.is_part for file in self.files)

    def kept_as_typed(self, name: str, values: list[Any]) -> list[Any]:
        """Returns a kept column's values with their types, for `--typed`."""
        return values

    def note(self, kind: str, words: str) -> None:
        """Adds a note. Of the notes of one kind, the first is shown and the others are counted."""
        self._notes.setdefault(kind, words)
        self._noted[kind] += 1

    def describe(self, source: str) -> str:
        files = f" in {counted(len(self.files), 'file')}" if self.names_files else ""
        lines = [f"Input: {source}, read as {self.title}: {counted(self.count, 'record')}{files}."]
        lines += [f"  {'; '.join(self.facts)}"] if self.facts else []
        for described, run in groupby(self.fields, lambda field: field.described):
            names = [field.name for field in run]
            shown = names if len(names) <= MOST_NAMES else [*names[:3], f"… ({len(names) - 4:,} more)", names[-1]]
            lines.append(f"  {', '.join(shown)}: {described}")
        if self.options.keep:
            lines.append(f"  kept: {', '.join(self.options.keep)}")
        for kind, words in self._notes.items():
            others = self._noted[kind] - 1
            more = f" The same holds in {counted(others, 'other file')}." if others > 0 else ""
            lines.append(f"Note: {words}.{more}")
        return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Keeps a file's text from steering the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)

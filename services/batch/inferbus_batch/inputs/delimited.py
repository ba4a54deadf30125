"""Cuts the lines of a text table into rows of cells."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from inferbus.errors import InferbusError
from inferbus_batch.inputs.file import InputFile, LineBlock
from inferbus_batch.inputs.item import Problem

Row = list[str] | Problem

NO_DELIMITER = "\x1f"  # one that no text holds

# Spark writes a quote inside a quoted cell as \". Where quotes are doubled, only a cell's end or a quote follows that.
_BACKSLASHED = re.compile(r'\\"[^,;\t|\x01\n" ]')

csv.field_size_limit(2**31 - 1)  # rows are bounded before they reach it


class Rows(NamedTuple):
    lines: Sequence[int]  # each row's first
    cells: list[Row]


class Splitter:
    """Tables with tabs are often written with no quoting. Unless `quoting` says, one that may be so is refused."""

    def __init__(self, file: InputFile, delimiter: str, quoting: bool | None) -> None:
        self._file = file
        self._delimiter = delimiter
        self._quoting = quoting is not False
        self._doubts_quotes = quoting is None and delimiter == "\t"
        self._quotes_seen: set[str] = set()
        self._unread: deque[tuple[int, str | Problem]] = deque()
        self.spanning: int | None = None  # the first row that has several lines

    def rows(self, first_line: int) -> Iterator[Rows]:
        blocks = _from_line(self._file.blocks(), first_line)
        if self._quoting:
            blocks = _with_doubled_quotes(blocks, self._delimiter)
        for block in blocks:
            if cells := self._one_row_a_line(block):
                yield Rows(range(block.first, block.first + len(cells)), cells)
                continue
            self._unread.extend(enumerate(block.lines, block.first))
            while self._unread:  # a quoted cell may have drawn on the next block
                lines, cells, last = [], [], self._unread[-1][0]
                while self._unread and self._unread[0][0] <= last:
                    line, text = self._unread.popleft()
                    lines.append(line)
                    cells.append(text if isinstance(text, Problem) else self._row(line, text, blocks))
                yield Rows(lines, cells)

    def _one_row_a_line(self, block: LineBlock) -> list[Row] | None:
        lines, delimiter = cast(list[str], block.lines), self._delimiter
        if block.text is not None and not (self._quoting and '"' in block.text):
            return [line.split(delimiter) for line in lines]
        if block.text is not None and not self._doubts_quotes:
            with suppress(csv.Error):
                if len(cells := list[Row](self._parse(iter(lines)))) == len(lines):
                    return cells
        return None

    def _row(self, line: int, first: str, blocks: Iterator[LineBlock]) -> Row:
        """A quote that never closes fails its own row, and gives back the lines that it swallowed."""
        if not (self._quoting and '"' in first):
            return first.split(self._delimiter)
        taken: list[tuple[int, str | Problem]] = []

        def feed() -> Iterator[str]:
            yield first + "\n"
            size = len(first)
            while size <= self._file.max_record_bytes and (entry := self._next_line(blocks)):
                taken.append(entry)
                if isinstance(entry[1], Problem):
                    return
                size += len(entry[1]) + 1
                yield entry[1] + "\n"

        try:
            cells = next(self._parse(feed()))
        except csv.Error:
            cells = None
            self._unread.extendleft(reversed(taken))
        if self._doubts_quotes and (
            cells is None or self._may_be_unquoted([first, *(str(t) for _, t in taken)], cells)
        ):
            raise InferbusError(
                f"{self._file.name}, line {line}: its quotes may be part of the text; "
                "give --no-quoting if they are, or --quoting if they enclose cells"
            )
        if cells and taken:
            self.spanning = self.spanning or line
        return cells or Problem(
            'its quotes do not match; inside a quoted cell write a quote as "", or give --no-quoting'
        )

    def _may_be_unquoted(self, lines: list[str], cells: list[str]) -> bool:
        if len(lines) > 1:  # as two rows that a stray quote has merged
            return len({line.count("\t") for line in lines}) == 1 and ("\t" in lines[0] or len(cells) == 1)
        # A writer that quotes cells leaves no quote bare.
        bare = lines[0].split("\t")
        if len(bare) == len(cells):
            self._quotes_seen |= {
                "bare" if raw.strip() == cell.strip() else "closed"
                for raw, cell in zip(bare, cells, strict=True)
                if '"' in raw
            }
        return len(self._quotes_seen) > 1

    def _next_line(self, blocks: Iterator[LineBlock]) -> tuple[int, str | Problem] | None:
        if not self._unread and (block := next(blocks, None)):
            self._unread.extend(enumerate(block.lines, block.first))
        return self._unread.popleft() if self._unread else None

    def _parse(self, lines: Iterator[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=self._delimiter != " ", strict=True)


def is_filled(row: Row) -> bool:
    return isinstance(row, Problem) or any(map(str.strip, row))


def _with_doubled_quotes(blocks: Iterator[LineBlock], delimiter: str) -> Iterator[LineBlock]:
    mark, is_backslashed = re.escape(delimiter), False
    quoted = re.compile(rf'(?<![^{mark}])"(?:[^"\\]|\\.)*"(?![^{mark}])')

    def doubled(cell: re.Match[str]) -> str:
        return re.sub(r'\\(["\\])', lambda each: each[1].replace('"', '""'), cell[0])

    for block in blocks:
        if is_backslashed := is_backslashed or bool(_BACKSLASHED.search(block.text or "")):
            yield block._replace(
                lines=[quoted.sub(doubled, each) if isinstance(each, str) else each for each in block.lines]
            )
        else:
            yield block


def _from_line(blocks: Iterator[LineBlock], first: int) -> Iterator[LineBlock]:
    for block in blocks:
        if block.first >= first:
            yield block
        elif lines := block.lines[first - block.first :]:
            yield LineBlock(first, lines, block.text)

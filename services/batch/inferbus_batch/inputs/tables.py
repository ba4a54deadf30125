"""CSV and TSV: finds the delimiter and the header, then reads the file once for its types and once for its rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from inferbus.errors import InferbusError
from inferbus_batch.inputs import shapes
from inferbus_batch.inputs.cells import Column, decimal_mark, looks_like_number
from inferbus_batch.inputs.file import InputFile, Lines
from inferbus_batch.inputs.item import Item, Problem, ReadOptions

_NumberedCells = Iterator[tuple[int, list[str] | Problem]]

SAMPLE_ROWS = 200

csv.field_size_limit(2**31 - 1)  # rows are bounded before they reach it


class _Layout(NamedTuple):
    delimiter: str
    names: list[str]
    first_line: int  # of data

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= len(self.names) and not any(map(str.strip, cells[len(self.names) :]))


def read_table(file: InputFile, options: ReadOptions, *, tabs: bool) -> Iterator[Item]:
    layout = _find_layout(file, options, tabs)
    if not layout:
        return iter(())
    features = shapes.pick_columns(layout.names, options, file.name)
    columns = {layout.names.index(name): Column(name) for name in features}
    for line, cells in _data_rows(file, layout):
        if not isinstance(cells, Problem) and layout.fits(cells):
            for position, column in columns.items():
                column.count(cells[position], line)
    try:
        decimal = options.decimal or decimal_mark(list(columns.values()), layout.delimiter)
    except ValueError as error:
        raise InferbusError(f"{file.name}, {error}") from None
    numeric = all(column.numeric for column in columns.values())
    integers = all(column.integers for column in columns.values())
    shaped = shapes.row_shaper(features, options, numeric=numeric, integers=integers)
    kept_at = {name: layout.names.index(name) for name in options.keep}

    def item(line: int, cells: list[str] | Problem) -> Item:
        if isinstance(cells, Problem):
            return Item(line, cells)
        kept = {name: cells[position] for name, position in kept_at.items() if position < len(cells)} or None
        if not layout.fits(cells):
            return Item(line, Problem(f"it has {len(cells)} cells, and the header has {len(layout.names)}"), kept)
        try:
            values = [column.value(cells[at], decimal, as_float=not column.integers) for at, column in columns.items()]
            return Item(line, shaped(values), kept)
        except (ValueError, InferbusError) as error:
            return Item(line, Problem(str(error)), kept)

    return (item(line, cells) for line, cells in _data_rows(file, layout))


def _find_layout(file: InputFile, options: ReadOptions, tabs: bool) -> _Layout | None:
    declared = re.match(r'"?sep=(.)"?\n', file.opening())  # Excel's hint
    skipped = max(options.skip_lines, bool(declared))
    given = options.delimiter or (declared and declared[1])
    samples = {
        delimiter: list(islice(_rows(file, delimiter, skipped + 1), SAMPLE_ROWS))
        for delimiter in given or ("\t;,|" if tabs else ",\t;|")
    }
    delimiter = max(samples, key=lambda each: _fit(samples[each]))
    _, width = _fit(samples[delimiter])
    for line, cells in samples[delimiter]:
        if isinstance(cells, Problem):
            raise InferbusError(f"{file.name}, line {line}: {cells.message}")
        filled = sum(bool(cell.strip()) for cell in cells)
        # A title or a note above the header has one cell, or is padded with empty ones.
        if filled > 1 or width < 2 or (width == 2 == len(cells) and not cells[0].strip()):
            break
    else:
        return None
    if options.header is False:
        return _Layout(delimiter, [str(number) for number in range(1, width + 1)], line)
    if options.header is None and any(map(looks_like_number, cells)):
        raise InferbusError(
            f"{file.name}, line {line}: these may be column names or data; give --header or --no-header"
        )
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    names = [cell.strip() or f"column-{number}" for number, cell in enumerate(cells, start=1)]
    return _Layout(delimiter, names, line + 1 + sum(cell.count("\n") for cell in cells))


def _fit(sample: list[tuple[int, list[str] | Problem]]) -> tuple[int, int]:
    """How many rows have the commonest width, if that is more than one cell, and that width."""
    widths = Counter(len(cells) for _, cells in sample if not isinstance(cells, Problem))
    width, rows = max(widths.items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))
    # Decimal commas split the rows evenly too, but never give a header as wide as they are.
    named = any(
        len(cells) == width and not any(map(looks_like_number, cells)) for _, cells in sample if isinstance(cells, list)
    )
    return (rows + named * SAMPLE_ROWS if width > 1 else 0), width


def _data_rows(file: InputFile, layout: _Layout) -> _NumberedCells:
    for line, cells in _rows(file, layout.delimiter, layout.first_line):
        if cells != layout.names:  # a header again, where files were joined
            yield line, cells


def _rows(file: InputFile, delimiter: str, first_line: int) -> _NumberedCells:
    """Rows that are not empty, each with its first line."""
    lines: Lines = islice(file.lines(), first_line - 1, None)
    unread: deque[tuple[int, str | Problem]] = deque()
    while entry := unread.popleft() if unread else next(lines, None):
        line, text = entry
        if isinstance(text, Problem):
            yield line, text
            continue
        cells: list[str] | Problem = text.split(delimiter)
        if '"' in text:
            cells = _quoted_row(text, delimiter, lines, unread, file.max_record_bytes)
        if isinstance(cells, Problem) or any(map(str.strip, cells)):
            yield line, cells


def _quoted_row(
    first: str, delimiter: str, lines: Lines, unread: deque[tuple[int, str | Problem]], limit: int
) -> list[str] | Problem:
    """A quote that never closes fails its own row, and gives back the lines that it swallowed."""
    taken: list[tuple[int, str | Problem]] = []

    def feed() -> Iterator[str]:
        yield first + "\n"
        size = len(first)
        while size <= limit and (entry := unread.popleft() if unread else next(lines, None)):
            taken.append(entry)
            if isinstance(entry[1], Problem):
                return
            size += len(entry[1]) + 1
            yield entry[1] + "\n"

    try:
        return next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True))
    except csv.Error:
        unread.extendleft(reversed(taken))
        return Problem('its quotes do not match; inside a quoted cell, write a quote as ""')

"""Finds a text table's delimiter and header from its first rows, or stops and names the flag that would tell.

The sniffers of DuckDB and CleverCSV always give an answer. One short row makes the first read a table as a single
column, and the second cuts sentences at their spaces, so neither can be trusted to say that it does not know.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from inferbus.errors import InferbusError
from inferbus_batch.inputs.cells import is_number, kind_of
from inferbus_batch.inputs.delimited import Row, Splitter, is_filled
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Problem, ReadOptions

SAMPLE_ROWS = 200
_SELDOM = 0.1  # a share of the rows

_DATE = re.compile(r"\s*\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b")
_INDEX = re.compile(r"(Unnamed: 0)?")  # as pandas and R write it, and as pandas reads that back

_Sample = list[tuple[int, Row]]


class Layout(NamedTuple):
    delimiter: str
    names: tuple[str, ...]
    first_line: int  # of data
    header: list[str] | None = None  # its cells, as written
    title_line: int | None = None  # the first that is passed over
    quoted_as_text: frozenset[str] = frozenset()

    @property
    def index_column(self) -> str | None:
        """The name of a first column that only numbers the rows."""
        return (
            self.names[0] if self.header and len(self.names) > 1 and _INDEX.fullmatch(self.header[0].strip()) else None
        )

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= len(self.names) and not any(map(str.strip, cells[len(self.names) :]))


def looks_like_table(file: InputFile) -> bool | None:
    """For a file whose name does not say. None if it may be."""
    delimiter, sample = _best_split(file, ",\t;|", 1, None)
    rows = _whole(sample)
    width = _fit(sample)[1]
    if len(rows) < 2 or width < 2 or sum(len(row) != width for row in rows) > max(len(rows) > 5, _SELDOM * len(rows)):
        return False
    if _numeric_columns(rows[1:]) and not _is_prose(file, sample[0][0], delimiter):
        return True
    return False if _is_prose(file, sample[0][0], delimiter) and not _numeric_columns(rows[1:]) else None


def find_layout(file: InputFile, options: ReadOptions, *, tabs: bool) -> Layout | None:
    """None if the file has no rows."""
    declared = re.fullmatch(r'"?sep=(.)"?', str(next(file.lines(), (1, ""))[1]))  # Excel's hint
    given = options.delimiter or (declared and declared[1])
    first_line, delimiters = max(options.skip_lines, bool(declared)) + 1, given or ("\t;,|" if tabs else ",\t;|")
    delimiter, sample = _best_split(file, delimiters, first_line, options.quoting)
    if not sample:
        return None
    width = _fit(sample)[1]
    top = next((at for at, (_, row) in enumerate(sample) if not _is_title(row, width, options.header)), 0)
    if top and not given and _is_one_column(file, sample, top, delimiter):
        delimiter, sample = _best_split(file, delimiters[0], first_line, options.quoting)
        top, width = 0, 1
    line, cells = sample[top]
    if isinstance(cells, Problem):
        raise InferbusError(f"{file.name}, line {line}: {cells.message}")
    below, title_line = _whole(sample[top + 1 :]), sample[0][0] if top else None
    if options.header is False:
        layout = Layout(delimiter, tuple(str(number + 1) for number in range(width)), line, None, title_line)
        return layout._replace(quoted_as_text=_quoted_as_text(file, layout, sample[top:], options))

    named = cells[: max(at for at, cell in enumerate(cells) if cell.strip()) + 1]
    names = tuple(cell.strip() or f"column-{number}" for number, cell in enumerate(named, start=1))
    layout = Layout(delimiter, names, line + 1 + sum(cell.count("\n") for cell in cells), cells, title_line)
    layout = layout._replace(quoted_as_text=_quoted_as_text(file, layout, sample[top + 1 :], options))
    texts = {*options.text, *layout.quoted_as_text}
    numeric = [at for at in _numeric_columns(below[1:]) if at >= len(names) or names[at] not in texts]
    if len(below) > 1 and len(names) > 1 and not any(map(layout.fits, below)):
        doubt = f"it names {len(names)} columns, and the rows have {width}; if it is a title, give --skip-lines {line}"
    elif options.header:
        return layout
    elif _may_be_data(names, below) and not {*options.columns, *options.keep, *options.text} & set(names):
        doubt = "these may be column names or data; give --header or --no-header"
    elif numeric and _is_second_header(below[0], numeric):
        doubt = (
            f"the header seems to have a second row; give --skip-lines {layout.first_line - 1} to take the names "
            "from that, or --header if it is data, with --text for a column that is text"
        )
    else:
        return layout
    raise InferbusError(f"{file.name}, line {line}: {doubt}")


def _best_split(file: InputFile, delimiters: str, first_line: int, quoting: bool | None) -> tuple[str, _Sample]:
    def sample(delimiter: str) -> Iterator[tuple[int, Row]]:
        for rows in Splitter(file, delimiter, quoting is not False).rows(first_line):
            yield from (each for each in zip(*rows, strict=True) if is_filled(each[1]))

    opening = file.opening() if first_line < SAMPLE_ROWS else delimiters
    candidates = [delimiters[0], *(each for each in delimiters[1:] if each in opening)]
    samples = {delimiter: list(islice(sample(delimiter), SAMPLE_ROWS)) for delimiter in candidates}
    return max(samples.items(), key=lambda each: _fit(each[1]))


def _fit(sample: _Sample) -> tuple[int, int]:
    """How many rows have the commonest width, if that is more than one cell, and that width."""
    rows = _whole(sample)
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))
    # Decimal commas split the rows evenly too, but never give a header as wide as they are.
    named = any(len(row) == width and not any(map(is_number, row)) for row in rows)
    return (count + named * SAMPLE_ROWS if width > 1 else 0), width


def _is_title(row: Row, width: int, header: bool | None) -> bool:
    """A title or a note above the header has one cell, or is padded with empty ones."""
    if isinstance(row, Problem) or width < 2 or sum(bool(cell.strip()) for cell in row) > 1:
        return False
    return len(row) < width or not (header is False or (width == 2 and not row[0].strip()))


def _is_one_column(file: InputFile, sample: _Sample, top: int, delimiter: str) -> bool:
    """Whether what seems a title is the header of one column, some of whose cells hold the delimiter."""
    (line, cells), below = sample[top], _whole(sample[top + 1 :])
    if isinstance(cells, Problem) or any(len(row) > 1 for row in _whole(sample[:top])):
        return False
    is_doubtful = delimiter == "," and all(map(is_number, cells)) and len(cells) == 2  # as decimal commas
    if not (is_doubtful or _numeric_columns(below)):
        if sum(len(row) == 1 for row in below) > _SELDOM * len(below):
            return True
        is_doubtful = not below or _is_prose(file, line, delimiter)
    if is_doubtful:
        raise InferbusError(
            f"{file.name}, line {sample[0][0]}: this may be a title, or the start of a table with one column; "
            f"give --skip-lines {line - 1} or --delimiter none"
        )
    return False


def _is_prose(file: InputFile, line: int, delimiter: str) -> bool:
    """In a sentence, a space follows each comma."""
    text = str(next(islice(file.lines(), line - 1, None))[1])
    return delimiter in ",;" and text.count(delimiter) == text.count(f"{delimiter} ")


def _may_be_data(names: Sequence[str], below: list[list[str]]) -> bool:
    if any(is_number(name) or _DATE.match(name) for name in names):
        return True
    if _numeric_columns(below):
        return False
    recurs = any(
        row[at].strip() == name for row in below if row != list(names) for at, name in enumerate(names[: len(row)])
    )
    return recurs or any(_is_sentence(name, alone=len(names) == 1) for name in names)


def _is_sentence(name: str, *, alone: bool) -> bool:
    words = name.split()
    if name[-1] in ".!。！" or len(name) > 60 or (alone and name[-1] in "?？"):
        return True
    return len(words) > 3 or (alone and len(words) > 1 and not (len(words) == 2 and (name.islower() or name.istitle())))


def _is_second_header(row: list[str], numeric: list[int]) -> bool:
    kinds = [kind_of(row[at]) for at in numeric if at < len(row)]
    return "word" in kinds and not any(map(is_number, row))


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """The places at which most rows have a number."""
    numbers = Counter(at for row in rows for at, cell in enumerate(row) if is_number(cell))
    return [at for at, count in numbers.items() if 2 * count > len(rows)]


def _quoted_as_text(file: InputFile, layout: Layout, sample: _Sample, options: ReadOptions) -> frozenset[str]:
    """Where a writer quotes text and leaves numbers bare, as R does, a quoted 12 is text."""
    rows = {line: row for line, row in sample if isinstance(row, list) and layout.fits(row)}
    if options.quoting is False or not rows:
        return frozenset()
    written = {line: str(text) for line, text in islice(file.lines(), max(rows)) if line in rows}
    always, has_bare_numbers = set(), False
    for at, name in enumerate(layout.names) if '"' in "".join(written.values()) else ():
        cells = [(row[at], f'"{row[at]}"' in written[line]) for line, row in rows.items() if is_number(row[at])]
        has_bare_numbers |= any(not is_quoted for _, is_quoted in cells)
        if cells and all(is_quoted and layout.delimiter not in cell for cell, is_quoted in cells):
            always.add(name)
    return frozenset(always if has_bare_numbers else ())


def _whole(sample: _Sample) -> list[list[str]]:
    return [row for _, row in sample if isinstance(row, list)]

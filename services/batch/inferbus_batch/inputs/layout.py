"""Finds a text table's delimiter and header from its first rows, or stops and names the flag that would tell.

The sniffers of DuckDB and CleverCSV always give an answer. One short row makes the first read a table as a single
column, and the second cuts sentences at their spaces, so neither can be trusted to say that it does not know.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from inferbus.errors import InferbusError
from inferbus_batch.inputs.cells import is_number
from inferbus_batch.inputs.delimited import Row, Splitter, is_filled
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.header import is_second_header, may_be_data, numeric_columns
from inferbus_batch.inputs.item import Problem, ReadOptions

SAMPLE_ROWS = 200
_SELDOM = 0.1  # a share of the rows

_DELIMITERS, _TABS_FIRST = ",\t;|\x01", "\t;,|\x01"  # the last is Hive's
_INDEX = re.compile(r"(Unnamed: \d+)?")  # as pandas and R write it, and as pandas reads that back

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


def looks_like_table(file: InputFile, options: ReadOptions) -> bool | None:
    """Says whether a file is a table, when its name does not. Returns None if that is in doubt."""
    delimiter, sample = _best_split(file, _DELIMITERS, options.skip_lines + 1, options)
    rows = _whole(sample)
    width = _fit(sample)[1]
    misfits = sum(len(row) != width for row in rows)
    if len(rows) < 2 or width < 2 or 2 * misfits >= len(rows):
        return False
    if misfits > max(len(rows) > 5, _SELDOM * len(rows)):
        return None if numeric_columns(rows[1:]) else False
    if numeric_columns(rows[1:]) and not _is_prose(file, sample[0][0], delimiter):
        return True
    return False if _is_prose(file, sample[0][0], delimiter) and not numeric_columns(rows[1:]) else None


def find_layout(file: InputFile, options: ReadOptions, *, tabs: bool) -> Layout | None:
    """Returns a table's layout, or None if the file has no rows."""
    declared = re.fullmatch(r'"?sep=(.)"?', str(next(file.lines(), (1, ""))[1]))  # Excel's hint
    given = options.delimiter or (declared and declared[1])
    first_line, delimiters = (
        max(options.skip_lines, bool(declared)) + 1,
        given or (_TABS_FIRST if tabs else _DELIMITERS),
    )
    delimiter, sample = _best_split(file, delimiters, first_line, options)
    if not sample:
        return None
    width = _fit(sample)[1]
    top = next((at for at, (_, row) in enumerate(sample) if not _is_title(row, width, options.header)), 0)
    if top and not given and _is_one_column(file, sample, top, delimiter, usual=delimiters[0]):
        delimiter, sample = _best_split(file, delimiters[0], first_line, options)
        top, width = 0, 1
    line, cells = sample[top]
    if isinstance(cells, Problem):
        raise InferbusError(f"{file.name}, line {line}: {cells.message}")
    below, title_line = _whole(sample[top + 1 :]), sample[0][0] if top else None
    if options.header is False:
        layout = Layout(delimiter, tuple(str(number + 1) for number in range(width)), line, None, title_line)
        return layout._replace(quoted_as_text=_quoted_as_text(file, layout, sample[top:], options))

    # R's write.table gives its index no name.
    if (
        below
        and len(cells) > 1
        and all(len(row) == len(cells) + 1 and row[-1].strip() for row in below)
        and _text_of(file, line).startswith('"')
    ):
        cells = ["", *cells]
    unnamed = [
        at for at in range(len(cells)) if 2 * sum(bool("".join(row[at : at + 1]).strip()) for row in below) > len(below)
    ]
    named = cells[: max([*unnamed, *(at for at, cell in enumerate(cells) if cell.strip())]) + 1]
    names = tuple(cell.strip() or f"column-{number}" for number, cell in enumerate(named, start=1))
    layout = Layout(delimiter, names, line + 1 + sum(cell.count("\n") for cell in cells), cells, title_line)
    layout = layout._replace(quoted_as_text=_quoted_as_text(file, layout, sample[top + 1 :], options))
    texts = {*options.text, *layout.quoted_as_text}
    numeric = [at for at in numeric_columns(below[1:]) if at >= len(names) or names[at] not in texts]
    if len(below) > 1 and len(names) > 1 and not any(map(layout.fits, below)):
        doubt = f"it names {len(names)} columns, and the rows have {width}; if it is a title, give --skip-lines {line}"
    elif options.header:
        return layout
    elif may_be_data(names, below) and not {*options.columns, *options.keep, *options.text} & set(names):
        doubt = "these may be column names or data; give --header or --no-header"
        if title_line:
            doubt += ", or --delimiter none if each line is one cell"
    elif numeric and is_second_header(below[0], numeric):
        doubt = (
            f"the header seems to have a second row; give --skip-lines {layout.first_line - 1} to take the names "
            "from that, or --header if it is data, with --text for a column that is text"
        )
    else:
        return layout
    raise InferbusError(f"{file.name}, line {line}: {doubt}")


def _best_split(file: InputFile, delimiters: str, first_line: int, options: ReadOptions) -> tuple[str, _Sample]:
    def sample(delimiter: str) -> Iterator[tuple[int, Row]]:
        for rows in Splitter(file, delimiter, options.quoting is not False).rows(first_line):
            yield from (each for each in zip(*rows, strict=True) if is_filled(each[1]))

    opening = file.opening() if first_line < SAMPLE_ROWS else delimiters
    candidates = [delimiters[0], *(each for each in delimiters[1:] if each in opening)]
    samples = {delimiter: list(islice(sample(delimiter), SAMPLE_ROWS)) for delimiter in candidates}
    if options.header is False:
        return _best_with_no_header(file, samples)
    return max(samples.items(), key=lambda each: (_has_names(each[1]), _fit(each[1])))


def _best_with_no_header(file: InputFile, samples: dict[str, _Sample]) -> tuple[str, _Sample]:
    most = max(_fit(sample)[0] for sample in samples.values())
    best = [delimiter for delimiter, sample in samples.items() if _fit(sample)[0] == most]
    if most and "\t" in best:
        best = ["\t"]
    elif most and {*best} == {*",;"} and all(is_number(c) for row in _whole(samples[";"]) for c in row if "," in c):
        best = [";"]
    if most and len(best) > 1:
        raise InferbusError(f"{file.name} could be split at `{best[0]}` or at `{best[1]}`; give --delimiter")
    return best[0], samples[best[0]]


def _has_names(sample: _Sample) -> bool:
    """Says whether some row could name the columns.

    Decimal commas split the rows evenly too, but never give a header as wide as they are.
    """
    width = _fit(sample)[1]
    return width > 1 and any(len(row) == width and not any(map(is_number, row)) for row in _whole(sample))


def _fit(sample: _Sample) -> tuple[int, int]:
    """Returns how many rows have the commonest width, if that is more than one cell, and that width."""
    rows = _whole(sample)
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))
    return (count if width > 1 else 0), width


def _is_title(row: Row, width: int, header: bool | None) -> bool:
    """Says whether a row is a title or a note above the header, which has one cell or is padded with empty ones."""
    if isinstance(row, Problem) or width < 2 or sum(bool(cell.strip()) for cell in row) > 1:
        return False
    return len(row) < width or not (header is False or (width == 2 and not row[0].strip()))


def _is_one_column(file: InputFile, sample: _Sample, top: int, delimiter: str, usual: str) -> bool:
    """Whether what seems a title is the header of one column, some of whose cells hold the delimiter."""
    (line, cells), below = sample[top], _whole(sample[top + 1 :])
    if isinstance(cells, Problem) or any(len(row) > 1 for row in _whole(sample[:top])):
        return False
    is_doubtful = delimiter == "," and all(map(is_number, cells)) and len(cells) == 2  # as decimal commas
    if not (is_doubtful or numeric_columns(below)):
        if sum(len(row) == 1 for row in below) > _SELDOM * len(below):
            return True
        is_tags = delimiter not in (usual, "\t") and top == 1  # such as Drama|Comedy
        is_doubtful = not below or is_tags or _is_prose(file, line, delimiter)
    if is_doubtful:
        raise InferbusError(
            f"{file.name}, line {sample[0][0]}: this may be a title, or the start of a table with one column; "
            f"give --skip-lines {line - 1} or --delimiter none"
        )
    return False


def _is_prose(file: InputFile, line: int, delimiter: str) -> bool:
    """Says whether the rows are sentences, in which a space follows each comma."""
    text = _text_of(file, line)
    return delimiter in ",;" and text.count(delimiter) == text.count(f"{delimiter} ")


def _quoted_as_text(file: InputFile, layout: Layout, sample: _Sample, options: ReadOptions) -> frozenset[str]:
    """Returns the columns that are text because they are quoted.

    Where a writer quotes text and leaves numbers bare, as R does, a quoted 12 is text.
    """
    rows = {line: row for line, row in sample if isinstance(row, list) and layout.fits(row)}
    if options.quoting is False or not rows:
        return frozenset()
    mark = re.escape(layout.delimiter)
    cell = re.compile(rf'(?:^|{mark}) *("(?:[^"]|"")*"|[^{mark}]*)')
    lines = [str(text) for line, text in islice(file.lines(), max(rows)) if line in rows]
    written = [cells for cells in map(cell.findall, lines) if len(cells) >= len(layout.names)]
    always, has_bare_numbers = set(), False
    for at, name in enumerate(layout.names) if '"' in "".join(lines) else ():
        numbers = [row[at] for row in written if is_number(row[at].strip('"'))]
        has_bare_numbers |= any(each[0] != '"' for each in numbers)
        # A number with a comma is quoted for the comma's sake.
        if numbers and all(each[0] == '"' and not {",", layout.delimiter} & {*each} for each in numbers):
            always.add(name)
    return frozenset(always if has_bare_numbers else ())


def _text_of(file: InputFile, line: int) -> str:
    return str(next(islice(file.lines(), line - 1, None))[1])


def _whole(sample: _Sample) -> list[list[str]]:
    return [row for _, row in sample if isinstance(row, list)]

"""CSV and TSV: reads every file once for its columns' types, and once for its rows."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, cast

from inferbus.errors import InferbusError
from inferbus_batch.inputs import footer, shapes
from inferbus_batch.inputs.cells import Column, decimal_mark
from inferbus_batch.inputs.delimited import NO_DELIMITER, Row, Rows, Splitter, is_filled
from inferbus_batch.inputs.fields import check_same, pick_columns
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, Problem, ReadOptions
from inferbus_batch.inputs.layout import Layout, find_layout
from inferbus_batch.inputs.reader import Reader

_DELIMITERS = {"\t": "tabs", "\x01": "Ctrl-A", NO_DELIMITER: "none"}


class _Block(NamedTuple):
    lines: Sequence[int]
    columns: list[Sequence[str]]  # the file's own, and then one for each value in its folders' names
    bad: list[tuple[int, Row]]


class _Part(NamedTuple):
    layout: Layout
    end_line: int | None  # where its footer starts


class Csv(Reader):
    title, has_tabs = "CSV", False

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._parts: dict[int, _Part] = {}  # by the id of each file
        self._shared: dict[str, Layout] = {}  # parts are mostly laid out alike
        self._columns: dict[str, Column] = {}
        self._features: list[str] = []

    def survey(self, file: InputFile) -> None:
        options = self.options
        if not (layout := find_layout(file, options, tabs=self.has_tabs)):
            return
        layout = self._shared.setdefault(repr(layout), layout)
        names = _names(file, layout)
        if self.files:
            check_same(names, file.name, _names(self.files[0], self._first), self.files[0].name)
        else:
            self._choose_columns(names, layout, file)
        splitter, passed = Splitter(file, layout.delimiter, options.quoting), Counter[str]()
        part = self._parts[id(file)] = _Part(layout, self._footer_line(file, layout))
        places, tail = [names.index(name) for name in self._columns], deque[tuple[int, Row]](maxlen=footer.ROWS)
        subtotal, hints = None, dict[int, Sequence[str]]()
        for block in _blocks(file, part, splitter, passed):
            own = block.columns[: len(layout.names)]
            for place in footer.labelled_places(own) if not subtotal else ():
                cells = [column[place] for column in own]
                if footer.says_subtotal(cells):
                    subtotal = subtotal or block.lines[place]
                elif len(hints) < footer.MOST_HINTS and footer.hints_at_subtotal(cells):
                    hints[block.lines[place]] = cells
            for column, place in zip(self._columns.values(), places, strict=True) if block.lines else ():
                column.count(block.columns[place], block.lines, file.name)
            for line, row in block.bad:  # a refused row keeps its cells too
                for name, cell in zip(layout.names, row, strict=False) if isinstance(row, list) else ():
                    if name in self._columns and name not in self._features:
                        self._columns[name].count([cell], [line], file.name)
            self.count += len(block.lines) + len(block.bad)
            last = (column[-footer.ROWS :] for column in own)
            good = zip(block.lines[-footer.ROWS :], map(list, zip(*last, strict=True)), strict=True)
            tail.extend(sorted([*good, *block.bad[-footer.ROWS :]], key=lambda row: row[0]))
        if options.skip_footer is None:
            self._check_for_totals(file, part, list(tail))
        if options.skip_footer != 0 and not options.score_subtotals:
            self._check_for_subtotals(file, part, subtotal, hints)
        self.files.append(file)
        self._note_passed_over(file, layout, passed, splitter.spanning)
        if part.end_line:
            self.note("footer", f"--skip-footer passes over the end of {file.name}, from line {part.end_line}")

    def settle(self) -> None:
        layout, features = self._first, [self._columns[name] for name in self._features]
        separator = ";" if any(each.delimiter == ";" for each in self._shared.values()) else layout.delimiter
        try:
            decimal = self.options.decimal or decimal_mark(features, separator)
            self.fields = [column.settle(decimal) for column in features]
        except ValueError as error:
            raise InferbusError(str(error)) from None
        for column in self._columns.values():
            if column.name not in self._features:
                _settle_kept(column, self.options.decimal, decimal, separator)
        if self.options.typed and (kept := [self._columns[name] for name in self.options.keep]):
            self.note("kept", f"--typed writes {', '.join(f'`{each.name}` as {each.kind}' for each in kept)}")
        if layout.header and self.options.header is None and all(field.kind == "text" for field in self.fields):
            self.note("header", "the first row is taken as the header; --no-header would score it")
        self._shaper = shapes.row_shaper(self.fields, self.options)
        delimiter = _DELIMITERS.get(layout.delimiter, f"`{layout.delimiter}`")
        header = f"header on line {layout.first_line - 1}" if layout.header else "no header"
        self.facts += [self.files[0].encoding.upper(), f"delimiter {delimiter}", header, f"decimal mark `{decimal}`"]

    def items_of(self, file: InputFile) -> Iterator[Item]:
        return chain.from_iterable(self._items_in(block, file) for block in self._read_again(file))

    def kept_as_typed(self, name: str, values: list[Any]) -> list[Any]:
        column = self._columns[name]
        if column.kind == "text":
            return values
        return column.values(["" if value is None else value for value in values], {})

    @property
    def _first(self) -> Layout:
        return self._parts[id(self.files[0])].layout

    def _choose_columns(self, names: list[str], layout: Layout, file: InputFile) -> None:
        options = self.options
        self._features = pick_columns(names, options, file.name, unsent=[layout.index_column or ""])
        texts = {*layout.quoted_as_text, *(name for name, value in file.folder_values if isinstance(value, str))}
        declared = dict.fromkeys(texts, "text") | dict.fromkeys(options.numbers, "numbers")
        declared |= dict.fromkeys(options.text, "text")
        wanted = [*self._features, *(options.keep if options.typed else ())]
        self._columns = {name: Column(name, declared.get(name)) for name in wanted}
        if layout.index_column and layout.index_column not in (*self._features, *options.keep):
            self.note(
                "index", f"the first column, `{layout.index_column}`, is taken as an index; only --columns sends it"
            )

    def _read_again(self, file: InputFile, part: _Part | None = None) -> Iterator[_Block]:
        part = part or self._parts[id(file)]
        return _blocks(file, part, Splitter(file, part.layout.delimiter, self.options.quoting is not False), Counter())

    def _items_in(self, block: _Block, file: InputFile) -> Iterator[Item] | list[Item]:
        layout, keep = self._parts[id(file)].layout, self.options.keep
        cells, problems = dict(zip(_names(file, layout), block.columns, strict=True)), dict[int, Problem]()
        values = [self._columns[name].values(cells[name], problems) for name in self._features]
        bodies = list(map(self._shaper, zip(*values, strict=True)))
        for place, problem in problems.items():
            bodies[place] = problem
        items = shapes.table_items(block.lines, bodies, {name: cells[name] for name in keep}, file.label)
        if not block.bad:
            return items
        bad = [_refused(line, row, layout, keep, file.label) for line, row in block.bad]
        return sorted([*items, *bad], key=attrgetter("line"))

    def _footer_line(self, file: InputFile, layout: Layout) -> int | None:
        if not self.options.skip_footer:
            return None
        blocks = Splitter(file, layout.delimiter, self.options.quoting).rows(layout.first_line)
        lines = (line for rows in blocks for line, row in zip(*rows, strict=True) if is_filled(row))
        return next(iter(deque(lines, self.options.skip_footer)), None)

    def _check_for_totals(self, file: InputFile, part: _Part, tail: list[tuple[int, Row]]) -> None:
        for place, (line, row) in enumerate(tail):
            upto = part._replace(end_line=line + 1)
            columns = lambda upto=upto: (block.columns for block in self._read_again(file, upto))  # noqa: E731
            if isinstance(row, Problem):
                continue
            if footer.is_row_count(row) or (part.layout.fits(row) and footer.is_totals(row, columns)):
                raise InferbusError(
                    f"{file.name}, line {line}: this seems to be a row of totals; "
                    f"give --skip-footer {len(tail) - place} to pass over it, or --skip-footer 0 to score it"
                    + ". The flag holds for every file"
                    * file.is_part
                )

    def _check_for_subtotals(
        self, file: InputFile, part: _Part, line: int | None, hints: dict[int, Sequence[str]]
    ) -> None:
        if hints and not line:
            blocks = (block for block in self._read_again(file, part) if block.lines)
            rows = (zip(block.lines, zip(*block.columns, strict=True), strict=True) for block in blocks)
            line = footer.first_subtotal(hints, chain.from_iterable(rows))
        if line:
            raise InferbusError(
                f"{file.name}, line {line}: this seems to be a row of totals; "
                "remove such rows from the table, or give --score-subtotals to score them"
            )

    def _note_passed_over(self, file: InputFile, layout: Layout, passed: Counter[str], spanning: int | None) -> None:
        if layout.title_line:
            where = f"the table starts on line {layout.first_line - bool(layout.header)} of {file.name}"
            self.note(
                "title", f"{where}, and what is above it, from line {layout.title_line}, is passed over as a title"
            )
        for what, count in passed.items():
            self.note(what, f"rows of {file.name} that {what} are passed over: {count:,}")
        if spanning:
            self.note(
                "spanning", f"a quoted cell spans lines on line {spanning} of {file.name}; --no-quoting would not"
            )


class Tsv(Csv):
    title, has_tabs = "TSV", True


def _names(file: InputFile, layout: Layout) -> list[str]:
    return [*layout.names, *(name for name, _ in file.folder_values if name not in layout.names)]


def _blocks(file: InputFile, part: _Part, splitter: Splitter, passed: Counter[str]) -> Iterator[_Block]:
    layout, width = part.layout, len(part.layout.names)
    in_folders = ["" if value is None else str(value) for name, value in file.folder_values if name not in layout.names]
    for rows in splitter.rows(layout.first_line):
        lines, good, bad = _sorted_out(rows, part, passed)
        columns = list[Sequence[str]](zip(*good, strict=False))[:width] if good else [()] * width
        yield _Block(lines, [*columns, *([value] * len(lines) for value in in_folders)], bad)


def _sorted_out(
    rows: Rows, part: _Part, passed: Counter[str]
) -> tuple[Sequence[int], list[list[str]], list[tuple[int, Row]]]:
    """Returns the lines and cells of the rows that fit the header, and the rows that do not."""
    layout, cells = part.layout, cast(list[list[str]], rows.cells)
    header = layout.header if len(layout.names) > 1 else None  # it comes again where files were joined
    if (
        not (part.end_line and rows.lines[-1] >= part.end_line)
        and set(map(type, cells)) == {list}
        and set(map(len, cells)) == {len(layout.names)}
        and header not in cells
        and all([row[0].strip() or is_filled(row) for row in cells])  # noqa: C419
    ):
        return rows.lines, cells, []
    lines, good, bad = [], [], []
    for line, row in zip(*rows, strict=True):
        if part.end_line and line >= part.end_line:
            break
        if row == header:
            passed["repeat the header"] += 1
        elif isinstance(row, Problem) or (is_filled(row) and not layout.fits(row)):
            bad.append((line, row))
        elif is_filled(row):
            lines.append(line)
            good.append(row)
        elif len(row) > 1 or len(layout.names) == 1:
            passed["are empty"] += 1
    return lines, good, bad


def _refused(line: int, row: Row, layout: Layout, keep: Sequence[str], file: str | None) -> Item:
    if isinstance(row, Problem):
        return Item(line, row, None, file)
    cells, width = dict(zip(layout.names, row, strict=False)), len(layout.names)
    fix = "; if a line is one cell, give --delimiter none" if width == 1 else ""
    problem = Problem(f"it has {len(row)} cells, and the header has {width}{fix}")
    return Item(line, problem, {name: cells[name] for name in keep if name in cells} or None, file)


def _settle_kept(column: Column, given: str | None, decimal: str, delimiter: str) -> None:
    """Settles the types of the kept columns.

    A column that is only kept stops no job, and loses no cell: where it is in doubt, it is text.
    """
    try:
        mark = given or decimal_mark([column], delimiter)
        column.settle(mark if given or column.mark else decimal)
    except ValueError:
        column.kind = "text"
    if column.kind != "boolean" and (column.words or column.counts["," if column.decimal == "." else "."]):
        column.kind = "text"
    elif column.kind in ("integer", "number") and column.is_whole:
        column.kind = "integer"

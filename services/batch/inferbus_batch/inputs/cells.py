"""What a column of a text table holds. It is decided from all of its cells, so that no row is read differently."""

import re
from collections import Counter
from dataclasses import dataclass, field

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,99})", re.ASCII)
_PADDED = re.compile(r"0\d+", re.ASCII)
_GROUPING = "  \u202f'’"  # a space, two that do not break, and Swiss marks


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUPING}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _GROUPING), ",": str.maketrans(",", ".", "." + _GROUPING)}


@dataclass
class Column:
    """Counts a column's cells by what they could be."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    doubtful: tuple[int, str] | None = None  # the first cell that reads differently with each decimal mark

    def count(self, cell: str, line: int) -> None:
        cell = _tidy(cell)
        if _INTEGER.fullmatch(cell):
            kind = "integer"
        elif cell.lower() in _MISSING:
            kind = "missing"
        elif _PADDED.fullmatch(cell):
            kind = "padded"
        else:
            kind = "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)) or "text"
            if kind == ".," and not self.doubtful and ("." in cell or "," in cell):
                self.doubtful = line, cell
        self.counts[kind] += 1

    @property
    def numeric(self) -> bool:
        """A few stray words do not make a column text: they make their own rows fail. A leading zero does."""
        numbers = self.counts.total() - self.counts["text"] - self.counts["missing"]
        return not self.counts["padded"] and numbers >= self.counts["text"]

    @property
    def integers(self) -> bool:
        return self.counts.keys() <= {"integer", "text"}

    def value(self, cell: str, decimal: str, *, as_float: bool) -> int | float | str | None:
        """Raises ValueError for a word among numbers."""
        if not self.numeric:
            return cell.strip()
        cell = _tidy(cell)
        if cell.lower() in _MISSING:
            return None
        if not _NUMBERS[decimal].fullmatch(cell):
            raise ValueError(f"column `{self.name}` holds numbers, but this is {cell[:40]!r}")
        plain = cell.translate(_TO_PLAIN[decimal])
        # Floats throughout, so that rows are alike and merge, but never at the cost of a digit.
        if _INTEGER.fullmatch(plain) and (not as_float or len(plain) > 15):
            return int(plain)
        return float(plain)


def decimal_mark(columns: list[Column], delimiter: str) -> str:
    """Raises ValueError if nothing in the file shows whether 1,234 is more or less than two."""
    numeric = [column for column in columns if column.numeric]
    points, commas = (sum(column.counts[mark] for column in numeric) for mark in ".,")
    if points != commas:
        return "." if points > commas else ","
    for column in numeric:
        # A point is taken as decimal, unless semicolons hint at a country where it is not.
        if column.doubtful and ("," in column.doubtful[1] or delimiter == ";"):
            line, cell = column.doubtful
            raise ValueError(f"line {line}: {cell} in `{column.name}` could be read two ways; give --decimal . or ,")
    return "."


def looks_like_number(cell: str) -> bool:
    return any(pattern.fullmatch(_tidy(cell)) for pattern in _NUMBERS.values())


def _tidy(cell: str) -> str:
    return cell.strip().replace("−", "-")

"""What a column of a text table holds. It is decided from all of its cells, so that no row is read differently."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import DecodeError
from msgspec.json import Decoder

from inferbus.payload.exact import finite_or_named
from inferbus_batch.inputs.fields import Field, Kind
from inferbus_batch.inputs.item import Problem

T = TypeVar("T")

MOST_STRAY_WORDS = 0.1  # as a share of a column of numbers

MOST_SPELLINGS = 1000  # a column with more different fractions holds measures, and not codes

_SPECIAL = (
    dict.fromkeys(("", "nan"), "empty")
    | dict.fromkeys(("na", "n/a", "#n/a", "null", "none", "\\n"), "missing")
    | dict.fromkeys(("true", "false"), "boolean")
    | dict.fromkeys((sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")), "infinite")
)
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,99})", re.ASCII)
_PADDED = re.compile(r"0\d+([.,]\d+)?", re.ASCII)
_GROUPING = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"  # the last two are Swiss
_CODE = re.compile(rf"\+\d[\d{_GROUPING}]*|\d{{2,}}[eE]\d+")  # as a telephone number, or 12E3
_FRACTION = re.compile(r"\d+[.,]\d+")
_SURE_POINT = re.compile(r"\.(?!\d{3}(,|$))|(^|[-,])0\.")  # one that groups no thousands
_INTEGERS, _FLOATS = Decoder(list[int]), Decoder(list[float])


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    marks = f"[{thousands}{_GROUPING}]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{marks}\d{{3}})+|[1-9]\d?(?:{marks}\d\d)+{marks}\d{{3}}"  # the last is Indian
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _GROUPING), ",": str.maketrans(",", ".", "." + _GROUPING)}


def kind_of(cell: str) -> str:
    """Returns a cell's kind.

    A number that is no plain integer is known by the decimal marks with which it can be read.
    """
    cell = _tidy(cell)
    if kind := _SPECIAL.get(cell.lower()):
        return kind
    if cell[0].isalpha():
        return "word"
    if _INTEGER.fullmatch(cell):
        return "integer"
    if _PADDED.fullmatch(cell):
        return "padded"
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)) or "word"


def is_number(cell: str) -> bool:
    return kind_of(cell) in ("integer", "padded", ".", ",", ".,")


@dataclass
class Column:
    """Counts a column's cells by what they could be, and then reads them."""

    name: str
    declared: str | None = None  # `text` or `numbers`
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first cell of each kind, and where it is
    signs: set[str] = field(default_factory=set)  # the characters in its numbers, but for plain integers
    code: str | None = None  # cells whose spelling would be lost in a number, and where they are
    spellings: dict[str, str] | None = field(default_factory=dict)  # of fractions, by their shortest form
    kind: Kind = "text"
    decimal: str = "."

    def count(self, cells: Sequence[str], lines: Sequence[int], file_name: str) -> None:
        if self.declared == "text":
            return
        text = ",".join(cells)
        if _as_json(text, len(cells), _INTEGERS):
            self.counts["integer"] += len(cells)
            return
        self._compare_spellings(cells, lines, file_name)
        if _as_json(text, len(cells), _FLOATS) and _SURE_POINT.search(text):
            self.counts.update({".": (points := text.count(".")), "integer": len(cells) - points})
            self.signs.add(".")
        else:
            for cell, times in Counter(cells).items():
                self.counts[kind := kind_of(cell)] += times
                if kind in (".", ",", ".,", "infinite"):
                    self.signs.update(cell.lower())
                if not self.code and kind != "word" and _CODE.fullmatch(cell.strip()):
                    self.code = f"{cell.strip()[:40]} ({file_name}, line {lines[cells.index(cell)]})"
                if kind not in self.examples and (kind != ".," or "." in cell or "," in cell):
                    self.examples[kind] = f"{cell.strip()[:40]} ({file_name}, line {lines[cells.index(cell)]})"

    @property
    def numbers(self) -> int:
        return sum(self.counts[kind] for kind in ("integer", "infinite", ".", ",", ".,"))

    @property
    def words(self) -> int:
        return self.counts["word"] + self.counts["boolean"]

    @property
    def may_be_numeric(self) -> bool:
        """A leading zero, or more words than numbers, makes a column text."""
        if self.declared:
            return self.declared == "numbers"
        return not self.counts["padded"] and self.numbers >= self.words

    @property
    def mark(self) -> str | None:
        """The decimal mark, if its own cells show it."""
        return None if self.counts["."] == self.counts[","] else max(".,", key=self.counts.__getitem__)

    @property
    def is_whole(self) -> bool:
        return not self.signs & {self.decimal, "e", "i"}

    def settle(self, decimal: str) -> Field:
        """Raises ValueError if the column may be text or numbers. A few stray words make their own rows fail."""
        counts, self.decimal, self.kind = self.counts, decimal, "text"
        nulls = counts["empty"] + counts["missing"]
        if self.may_be_numeric:
            self._check_is_clear()
            self.kind = "number" if nulls or not self.is_whole else "integer"
        elif counts["boolean"] and counts["boolean"] + nulls == counts.total():
            self.kind = "boolean"
        said: list[str] = [self.kind]
        if self.kind != "text" and nulls:
            said.append(f"{nulls:,} missing" + (f", such as {self.examples['missing']}" if counts["missing"] else ""))
        if self.may_be_numeric and self.words:
            said.append(f"{self.words:,} with a word, whose rows will fail unless you give --text")
        if self.kind == "text" and self.numbers:
            cause = f"{self.examples['padded']} has a leading zero" if counts["padded"] else "most cells are words"
            said.append(f"since {cause}; --numbers would read it as numbers")
        return Field(self.name, self.kind, ", ".join(said), has_nulls=bool(nulls))

    def values(self, cells: Sequence[str], problems: dict[int, Problem]) -> list[Any]:
        """Returns the cells' values. A cell that is no number among numbers is put in `problems`, by its place."""
        if self.kind == "text":
            return list(map(str.strip, cells))
        if self.kind == "boolean":
            return [{"true": True, "false": False}.get(cell.strip().lower()) for cell in cells]
        if self.kind == "integer" and (integers := _as_json(",".join(cells), len(cells), _INTEGERS)):
            return integers
        floats = self.kind == "number" and self.decimal == "." and _as_json(",".join(cells), len(cells), _FLOATS)
        if floats and -1e15 < min(floats) <= max(floats) < 1e15:
            return floats
        read = {cell: self._number(cell) for cell in set(cells)}
        values = [read[cell] for cell in cells]
        for place in [place for place, value in enumerate(values) if type(value) is Problem]:
            problems.setdefault(place, values[place])
            values[place] = None
        return values

    def _compare_spellings(self, cells: Sequence[str], lines: Sequence[int], file_name: str) -> None:
        """Looks for two cells that are one number but may be two codes, as the versions 1.1 and 1.10 are."""
        if self.code or self.spellings is None:
            return
        for cell in dict.fromkeys(cells):
            if _FRACTION.fullmatch(spelt := cell.strip()):
                other = self.spellings.setdefault(spelt.rstrip("0"), spelt)
                if other != spelt:
                    self.code = f"both {other[:40]} and {spelt[:40]} ({file_name}, line {lines[cells.index(cell)]})"
                    return
        if len(self.spellings) > MOST_SPELLINGS:
            self.spellings = None

    def _number(self, cell: str) -> Any:
        cell = _tidy(cell)
        if (kind := _SPECIAL.get(cell.lower())) in ("empty", "missing"):
            return None
        if kind != "infinite" and not _NUMBERS[self.decimal].fullmatch(cell):
            return Problem(f"column `{self.name}` holds numbers, but this is {cell[:40]!r}")
        plain = cell.translate(_TO_PLAIN[self.decimal])
        # Floats throughout, so that rows are alike and merge, but never at the cost of a digit.
        if plain.lstrip("+-").isdigit() and (self.kind == "integer" or 15 < len(plain) <= 100):
            return int(plain[:4000])
        return finite_or_named(float(plain))

    def _check_is_clear(self) -> None:
        numbers, words = self.numbers, self.words
        if self.declared:
            return
        if words and (words == numbers or (words > 1 and words > MOST_STRAY_WORDS * (words + numbers))):
            example = self.examples.get("word") or self.examples["boolean"]
            held, otherwise = f"{numbers:,} numbers and {words:,} words, such as {example}", "fail the rows with words"
        elif self.counts["missing"] and not numbers:
            held, otherwise = f"only words such as {self.examples['missing']}", "send them as missing numbers"
        elif self.code:
            held, otherwise = f"{self.code}, so it may hold codes", "read them as numbers"
        else:
            return
        raise ValueError(f"`{self.name}` holds {held}; name it with --text, or with --numbers to {otherwise}")


def decimal_mark(columns: Sequence[Column], delimiter: str) -> str:
    """Raises ValueError if the table does not show whether 1,234 is more or less than two."""
    numeric = [column for column in columns if column.may_be_numeric]
    marks = {column.mark: column.name for column in numeric if column.mark}
    if len(marks) > 1:
        raise ValueError(
            f"`{marks['.']}` has decimal points, and `{marks[',']}` has decimal commas; "
            "give --decimal . or , and name a column that holds no numbers with --text"
        )
    for column in () if marks else numeric:
        doubtful = column.examples.get(".,") or column.examples.get(",", "")
        # A point is taken as decimal, unless semicolons hint at a country where it is not.
        if "," in doubtful.partition(" (")[0] or (doubtful and delimiter == ";"):
            raise ValueError(f"{doubtful} in `{column.name}` could be read two ways; give --decimal . or ,")
    return next(iter(marks), ".")


def _as_json(text: str, count: int, decoder: Decoder[list[T]]) -> list[T] | None:
    """Returns the cells as JSON reads them, if it can. That is many times sooner than a look at each cell."""
    try:
        numbers = decoder.decode(f"[{text}]")
    except DecodeError:
        return None
    return numbers if len(numbers) == count else None


def _tidy(cell: str) -> str:
    return cell.strip().replace("−", "-")

"""Notices rows of totals, at the end of a table and in its middle."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from math import isclose

from inferbus_batch.inputs.cells import Column, is_number
from inferbus_batch.inputs.item import Problem

ROWS = 5  # the last ones, since notes may follow the totals

_LABEL = re.compile(
    r"((grand|sub)[- ]?)?(totals?|totale|totaal|totaux|sum|summe|summa|suma|somme|gesamt(summe|ergebnis)?|insgesamt"
    r"|average|итого|всего|合計|合计|总计)( \(.*\)| général)?:?",
    re.IGNORECASE,
)
# As psql, sqlcmd, SQL*Plus and mysql end their output, and as reports do.
_ROW_COUNT = re.compile(
    r"\(\d+ (rows?|row\(s\)|zeilen?|lignes?|filas?)( affected)?\)|\d+ (rows?|records?)( selected\.?| in set.*)"
    r"|((sub)?total( rows| records)?|(row|record) count|rows|records): ?\d[\d,.]*",
    re.IGNORECASE,
)
# In a table's middle, `Average` or `Sum` is more often data.
_STEMS = "total", "totaal", "summe", "gesamt", "итого", "合計", "合计", "总计", "小計", "小计"
_SUBTOTAL = re.compile(r"(sub[- ]?total|zwischensumme|sous-total|小計|小计):?", re.IGNORECASE)
LONGEST_GROUP = 100_000  # of rows that are held to be added up
MOST_HINTS = 20  # of the rows whose label only hints at a subtotal, so many are added up


def is_row_count(row: Sequence[str]) -> bool:
    filled = [cell.strip() for cell in row if cell.strip()]
    return len(filled) == 1 and bool(_ROW_COUNT.fullmatch(filled[0]))


def labelled_places(columns: Sequence[Sequence[str]]) -> list[int]:
    """Returns the places of the rows that have a short cell with a word such as `total`."""
    places = set[int]()
    for column in columns:
        text = "".join(column).lower()
        for stem in (stem for stem in _STEMS if stem in text):
            places.update(at for at, cell in enumerate(column) if len(cell) <= 60 and stem in cell.lower())
    return sorted(places)


def says_subtotal(row: Sequence[str]) -> bool:
    """Returns whether a row that `labelled_places` has found needs no other evidence."""
    filled = [cell.strip() for cell in row if cell.strip()]
    if _SUBTOTAL.fullmatch(filled[0]) or is_row_count(row):
        return True
    is_labelled = _LABEL.fullmatch(filled[0]) or any(map(_SUBTOTAL.fullmatch, filled))
    return bool(is_labelled) and any(map(is_number, filled))


def hints_at_subtotal(row: Sequence[str]) -> bool:
    """Returns whether it has a number, and a label such as `East Total` or `Total for May`."""
    ends = (word for words in map(str.split, row) for word in (*words[:1], *words[-1:]))
    return any(_LABEL.fullmatch(word) or _SUBTOTAL.fullmatch(word) for word in ends) and any(map(is_number, row))


def first_subtotal(hints: dict[int, Sequence[str]], rows: Iterator[tuple[int, Sequence[str]]]) -> int | None:
    """Returns the first line among `hints` whose last number adds up, or counts, the rows since the hint before it."""
    ends = list(hints)
    for group, run in groupby((each for each in rows if each[0] not in hints), lambda each: bisect(ends, each[0])):
        if group == len(ends):
            break
        label = hints[ends[group]]
        place = max(at for at, cell in enumerate(label) if is_number(cell))
        above = Counter(row[place] for _, row in islice(run, LONGEST_GROUP))
        for mark in ".," if above.total() > 1 else ():
            own, *values = Column("", kind="number", decimal=mark).values([label[place], *above], {})
            whole = sum(value * times for value, times in zip(values, above.values(), strict=True) if value)
            if own and isclose(own, whole if any(map(is_number, above)) else above.total(), rel_tol=1e-4):
                return ends[group]
    return None


def is_totals(row: list[str], all_rows: Callable[[], Iterable[Sequence[Sequence[str]]]]) -> bool:
    """Says whether a row holds totals: it says so, or it adds up and has a label that hints at it, or none.

    `all_rows` gives the table by blocks of columns, that row included.
    """
    filled = [cell.strip() for cell in row if cell.strip()]
    if any(map(_LABEL.fullmatch, filled[:1])):
        return any(map(is_number, filled))
    words = re.findall(r"\w+", " ".join(cell for cell in filled if not is_number(cell)))
    is_labelled = any(_LABEL.fullmatch(word) or word.lower() in ("all", "overall") for word in words[:3])
    if not (is_labelled or not (words or row[0].strip())) or not any(map(is_number, filled)):
        return False
    place = max(at for at, cell in enumerate(row) if is_number(cell))
    problems: dict[int, Problem] = {}
    for mark in ".,":
        column, whole, count = Column("", kind="number", decimal=mark), 0.0, 0
        for columns in all_rows():
            values = [*filter(None, column.values(columns[place], problems))]
            whole, count = whole + sum(values), count + len(values)
            problems.clear()
        (last,) = column.values([row[place]], problems)
        if last and count > 2 and isclose(2 * last, whole, rel_tol=1e-4):
            return True
    return False

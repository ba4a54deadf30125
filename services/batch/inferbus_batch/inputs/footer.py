"""Notices a row of totals at the end of a table."""

import re
from collections.abc import Callable, Iterable, Sequence
from math import isclose

from inferbus_batch.inputs.cells import Column, is_number
from inferbus_batch.inputs.item import Problem

ROWS = 5  # the last ones, since notes may follow the totals

_LABEL = re.compile(
    r"((grand|sub)[- ]?)?(totals?|totale|totaal|totaux|sum|summe|summa|suma|somme|gesamt(summe|ergebnis)?|insgesamt"
    r"|average|итого|всего|合計|合计|总计)( \(.*\)| général)?:?",
    re.IGNORECASE,
)


def is_totals(row: list[str], all_rows: Callable[[], Iterable[Sequence[Sequence[str]]]]) -> bool:
    """It says so, or it adds up and has a label that hints at it, or none.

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

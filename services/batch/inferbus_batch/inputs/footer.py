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
    """It says so, or has no label and adds up. `all_rows` gives the table by blocks of columns, that row included."""
    filled = [cell.strip() for cell in row if cell.strip()]
    if any(map(_LABEL.fullmatch, filled[:1])):
        return any(map(is_number, filled))
    if row[0].strip() or not all(map(is_number, filled)):
        return False
    place = max(at for at, cell in enumerate(row) if cell.strip())
    problems: dict[int, Problem] = {}
    for mark in ".,":
        column, whole, count = Column("", kind="number", decimal=mark), 0.0, 0
        for columns in all_rows():
            whole += sum(filter(None, column.values(columns[place], problems)))
            count += len(columns[place])
            problems.clear()
        (last,) = column.values([row[place]], problems)
        if last and count > 2 and isclose(2 * last, whole, rel_tol=1e-4):
            return True
    return False

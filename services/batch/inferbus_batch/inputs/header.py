"""Whether a table's first row could be something else than its header."""

import re
from collections import Counter
from collections.abc import Sequence

from inferbus_batch.inputs.cells import is_number, kind_of

_VALUE = re.compile(r"^\s*\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b|://|\w@\w+\.\w")  # a date, a URL or an email address
_ABBREVIATED = re.compile(r"(\w+ )?[A-Z][a-z]{1,2}\.")  # such as "Order No."
_UNSPACED_SENTENCE = re.compile("[\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef]{10}")  # Thai, Chinese or Japanese


def may_be_data(names: Sequence[str], below: list[list[str]]) -> bool:
    if any(is_number(name) or _VALUE.search(name) for name in names):
        return True
    if numeric := numeric_columns(below):
        return {kind_of(names[at]) for at in numeric if at < len(names)} == {"missing"}
    recurs = any(
        row[at].strip() == name for row in below if row != list(names) for at, name in enumerate(names[: len(row)])
    )
    return recurs or any(kind_of(name) != "word" or _is_sentence(name, alone=len(names) == 1) for name in names)


def is_second_header(row: list[str], numeric: list[int]) -> bool:
    kinds = [kind_of(row[at]) for at in numeric if at < len(row)]
    return "word" in kinds and not any(map(is_number, row))


def numeric_columns(rows: list[list[str]]) -> list[int]:
    """Returns the places at which most rows have a number."""
    numbers = Counter(at for row in rows for at, cell in enumerate(row) if is_number(cell))
    return [at for at, count in numbers.items() if 2 * count > len(rows)]


def _is_sentence(name: str, *, alone: bool) -> bool:
    words = name.split()
    if not alone and _ABBREVIATED.fullmatch(name):
        return False
    if name[-1] in ".!。！" or len(name) > 60 or (alone and name[-1] in "?？") or _UNSPACED_SENTENCE.search(name):
        return True
    return len(words) > 3 or (alone and len(words) > 1 and not (len(words) == 2 and (name.islower() or name.istitle())))

"""A job's rows as a table of text, in CSV, TSV or Parquet."""

import csv
import io
import json
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

import msgspec

from inferbus.payload import jsontext
from inferbus_schemas.result import Error

_COLUMNS = "index", "line", "status", "prediction", "output", "error_code", "error_message", "request_id", "batch_id"
NUMBERED = "index", "line"
_WRAPPINGS = ("predictions",), ("outputs", 0, "data"), ("data", "ndarray"), ("data", "tensor", "values")
_WRAPPERS = frozenset(path[0] for path in _WRAPPINGS)
_RUN_BY_SPREADSHEETS = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
_APART = secrets.token_hex(8)  # unguessable, so that no value holds it


class Row(msgspec.Struct, gc=False):
    index: int
    line: int
    status: str
    output: Any
    error: Error | None
    id: str
    batch_id: str
    keep: dict[str, Any] = {}
    file: str | None = None


_ROWS = msgspec.json.Decoder(list[Row])


class Heading(NamedTuple):
    keep: Sequence[str]
    names_files: bool

    @property
    def own(self) -> tuple[str, ...]:
        return ("file", *_COLUMNS) if self.names_files else _COLUMNS

    @property
    def names(self) -> list[str]:
        return [*(f"input_{name}" if name in self.own else name for name in self.keep), *self.own]


def parsed(texts: list[bytes]) -> list[Row]:
    text = b"[%b]" % b",".join(texts)
    try:
        return _ROWS.decode(text)
    except msgspec.DecodeError:  # such as half a surrogate pair, which only the slower parser takes
        return msgspec.convert(jsontext.loads(text), list[Row])


def own_columns(rows: list[Row], heading: Heading, predictions: Any) -> list[Any]:
    """Returns the columns that follow the kept ones."""
    return [
        *([as_text([row.file for row in rows])] if heading.names_files else ()),
        [row.index for row in rows],
        [row.line for row in rows],
        [row.status for row in rows],
        predictions,
        as_text([row.output for row in rows]),
        [row.error and row.error.code for row in rows],
        as_text([row.error and row.error.message for row in rows]),
        [row.id for row in rows],
        [row.batch_id for row in rows],
    ]


def write_csv(file: IO[bytes], batches: Iterable[list[bytes]], heading: Heading, delimiter: str) -> None:
    text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(_as_cells(heading.names))
    for batch in batches:
        columns = zip(heading.names, text_columns(batch, heading), strict=True)
        writer.writerows(
            zip(*(cells if name in NUMBERED else _as_cells(cells) for name, cells in columns), strict=True)
        )
    text.detach()


def answer_in(output: Any) -> Any:
    """Returns the answer without its protocol's wrapping."""
    if type(output) is not dict or _WRAPPERS.isdisjoint(output):
        return output
    if "predictions" in output:
        return output["predictions"]
    for path in _WRAPPINGS:
        with suppress(LookupError, TypeError):
            found = output
            for step in path:
                found = found[step]
            return found
    return output


def as_text(values: list[Any]) -> list[str | None]:
    """Returns each value as text. Text stays as it is, and any other value becomes its JSON."""
    others = [value for value in values if value is not None and type(value) is not str]
    if len(others) == len(values) and set(map(type, others)) == {int}:
        return list(map(str, others))
    if others:  # one call of the encoder for all is several times quicker than one for each
        spaced = [_APART] * (2 * len(others) - 1)
        spaced[::2] = others
        texts = iter(json.dumps(spaced, ensure_ascii=False)[1:-1].split(f', "{_APART}", '))
        values = [value if value is None or type(value) is str else next(texts) for value in values]
    if "".join(filter(None, values)).isascii():
        return values
    return [value and value.encode(errors="replace").decode() for value in values]


def text_columns(batch: list[bytes], heading: Heading) -> list[list[Any]]:
    rows = parsed(batch)
    kept = [as_text([row.keep.get(name) for row in rows]) for name in heading.keep]
    return kept + own_columns(
        rows, heading, as_text([_prediction(row.output) if type(row.output) is dict else row.output for row in rows])
    )


def _prediction(output: Any) -> Any:
    found = answer_in(output)
    while found is not output and type(found) is list and len(found) == 1:
        found = found[0]
    return found


def _as_cells(texts: Sequence[Any]) -> Sequence[Any]:
    """Returns values as CSV cells. Text that a spreadsheet would run gets a leading apostrophe."""
    if all(first.isalnum() or first in "[{" for first in {text[0] for text in texts if text}):
        return texts
    is_risky = _RUN_BY_SPREADSHEETS.match
    return [f"'{text}" if text and is_risky(text) and not _PLAIN_NUMBER.fullmatch(text) else text for text in texts]

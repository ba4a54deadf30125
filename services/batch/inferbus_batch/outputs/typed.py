"""Parquet in which `prediction` and the kept columns have real types, each settled from all rows."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow

from inferbus_batch.inputs.parquet import Parquet
from inferbus_batch.inputs.reader import Reader
from inferbus_batch.outputs.parquet import text_schema, write_columns
from inferbus_batch.outputs.table import Heading, Row, answer_in, as_text, own_columns, parsed

Batches = Callable[[], Iterable[list[bytes]]]

_NOT_FINITE = "NaN", "Infinity", "-Infinity"  # as a result spells them
_DOES_NOT_FIT = pyarrow.ArrowException, OverflowError, ValueError, TypeError


@dataclass
class _Column:
    """A column whose type is found from its values. With no type that holds them all, it is text."""

    name: str
    values_in: Callable[[list[Row]], list[Any]]
    wrappers: int | None  # lists of one item, which every row so far has had around its value
    kinds: set[Any] = field(default_factory=set)
    kind: Any = None

    def see(self, rows: list[Row]) -> None:
        values = self.values_in(rows)
        try:
            self.kinds.add(_array(values).type)
        except _DOES_NOT_FIT:
            self.kinds.add(None)
        depth, values = 0, [value for value in values if value is not None]
        while values and depth != self.wrappers and all(type(value) is list and len(value) == 1 for value in values):
            depth, values = depth + 1, [value[0] for value in values if value[0] is not None]
        if depth or values:
            self.wrappers = depth

    def settle(self) -> None:
        with suppress(*_DOES_NOT_FIT):
            if None not in self.kinds:
                schemas = [pyarrow.schema({"": kind}) for kind in self.kinds or [pyarrow.null()]]
                kind = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
                for _ in range(self.wrappers or 0):
                    kind = kind.value_type
                self.kind = None if "struct<>" in str(kind) else kind  # which Parquet cannot hold

    def try_on(self, rows: list[Row]) -> None:
        """A float may not hold every integer that came before it."""
        try:
            self.array(rows)
        except _DOES_NOT_FIT:
            self.kind = None

    def array(self, rows: list[Row]) -> Any:
        values = self.values_in(rows)
        for _ in range(self.wrappers or 0):
            values = [value and value[0] for value in values]
        return as_text(values) if self.kind is None else _array(values, self.kind)


def write_typed(file: IO[bytes], batches: Batches, heading: Heading, reader: Reader) -> list[str]:
    """Gives the names of the columns that had to be text."""
    prediction = _Column("prediction", _predictions, None)
    kept = [] if isinstance(reader, Parquet) else [_Column(name, _kept(name, reader), 0) for name in heading.keep]
    _settle([*kept, prediction], batches)
    kinds = [reader.kept_type(name) for name in heading.keep] if isinstance(reader, Parquet) else [c.kind for c in kept]
    schema = text_schema(heading)
    for place, kind in (*enumerate(kinds), (heading.names.index("prediction"), prediction.kind)):
        schema = schema if kind is None else schema.set(place, schema.field(place).with_type(kind))
    originals = _Originals(reader) if isinstance(reader, Parquet) and heading.keep else None

    def columns(rows: list[Row]) -> list[Any]:
        first = originals.take(len(rows)) if originals else [column.array(rows) for column in kept]
        return [*first, *own_columns(rows, heading, prediction.array(rows))]

    write_columns(file, schema, map(columns, map(parsed, batches())))
    return [column.name for column in (*kept, prediction) if column.kind is None]


class _Originals:
    """The kept columns of Parquet input, read again, so that they pass through no other form."""

    def __init__(self, reader: Parquet) -> None:
        keep = reader.options.keep
        batches = (columns for file in reader.files for columns in reader.batches(file, keep))
        self._tables: Iterator[Any] = (pyarrow.table([columns[name] for name in keep], keep) for columns in batches)
        self._rest: list[Any] = []

    def take(self, count: int) -> list[Any]:
        while sum(map(len, self._rest)) < count:
            self._rest.append(next(self._tables))
        whole = pyarrow.concat_tables(self._rest)
        self._rest = [whole.slice(count)]
        return list(whole.slice(0, count).columns)


def _settle(columns: list[_Column], batches: Batches) -> None:
    for rows in map(parsed, batches()):
        for column in columns:
            column.see(rows)
    for column in columns:
        column.settle()
    if widened := [column for column in columns if len(column.kinds) > 1 and column.kind is not None]:
        for rows in map(parsed, batches()):
            for column in widened:
                column.try_on(rows)


def _kept(name: str, reader: Reader) -> Callable[[list[Row]], list[Any]]:
    return lambda rows: reader.kept_as_typed(name, [row.keep.get(name) for row in rows])


def _predictions(rows: list[Row]) -> list[Any]:
    answers = [_all_tensors(row.output) or answer_in(row.output) for row in rows]
    text = repr(answers)
    return _with_floats(answers) if "'NaN'" in text or "Infinity'" in text else answers


def _all_tensors(output: Any) -> dict[str, Any] | None:
    """Returns a V2 answer with several outputs, by their names."""
    if type(output) is dict and type(tensors := output.get("outputs")) is list and len(tensors) > 1:
        with suppress(LookupError, TypeError):
            return {
                each["name"]: each["data"][0] if each["shape"] in ([1], [1, 1]) else each["data"] for each in tensors
            }
    return None


def _with_floats(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_floats, value))
    if isinstance(value, dict):
        return {name: _with_floats(each) for name, each in value.items()}
    return float(value) if value in _NOT_FINITE else value


def _array(values: list[Any], kind: Any = None) -> Any:
    if {bool, float} <= set(map(type, values)):  # Arrow would take true for 1.0
        raise TypeError
    return pyarrow.array(values, kind, from_pandas=False)

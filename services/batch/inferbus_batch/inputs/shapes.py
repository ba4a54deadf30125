"""Makes one row into a request of one row, for V1, V2, Seldon or plain JSON, or by `--body`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from math import nan
from typing import Any

from inferbus.errors import InferbusError
from inferbus.payload import exact
from inferbus.step.expressions import Expression
from inferbus_batch.inputs.fields import Field, Kind, body_expression
from inferbus_batch.inputs.item import Item, Problem, ReadOptions

Shaper = Callable[[Sequence[Any]], bytes | Problem]

_BY_PROTOCOL = {"v1": "v1", "tfserving": "v1", "torchserve": "v1", "v2": "v2", "seldon": "seldon"}
_DATATYPES = {"integer": "INT64", "number": "FP64", "boolean": "BOOL", "text": "BYTES", "object": "BYTES"}
_KINDS: dict[type, Kind] = {int: "integer", float: "number", exact.Number: "number", bool: "boolean", str: "text"}
_NAN = exact.finite_or_named(nan)


def shape_for(options: ReadOptions) -> str | None:
    return options.shape or _BY_PROTOCOL.get(options.protocol or "")


def row_shaper(fields: Sequence[Field], options: ReadOptions) -> Shaper:
    names, dumps = [field.name for field in fields], exact.dumps
    if body := body_expression(options):
        return lambda row: mapped(body, dict(zip(names, row, strict=True)))
    shape = shape_for(options) or (options.protocol and "json")
    if not shape:
        raise InferbusError("say how a row becomes a request, with --as v1, v2, seldon or json, or with --body")
    if shape == "json":
        return lambda row: dumps(dict(zip(names, row, strict=True)))
    numeric = all(field.kind in ("integer", "number") and not field.is_list for field in fields)
    bare = len(fields) == 1 and not numeric  # a lone column of text or of lists is the row itself
    if shape == "v2" and numeric:
        integers = all(field.kind == "integer" and not field.has_nulls for field in fields)
        whole = [Field(options.input_name, "integer" if integers else "number", "", is_list=True)]
        return lambda row: v2_request(whole, [list(row)], options)
    if shape == "v2":
        tensors = [fields[0]._replace(name=options.input_name)] if bare else fields
        return lambda row: v2_request(tensors, row, options)
    frame = b'{"instances":[%b]}'
    if shape == "seldon":
        frame = b'{"data":{"names":%b,"ndarray":[%%b]}}' % dumps(names).replace(b"%", b"%%")
    return (lambda row: frame % dumps(row[0])) if bare else (lambda row: frame % dumps(row))


def frame_of(fields: Sequence[Field], options: ReadOptions) -> list[bytes] | None:
    """Returns the text around the cells of a request, if it is the same for every row of numbers."""
    if options.body or any(field.kind not in ("integer", "number") or field.is_list for field in fields):
        return None
    gap = exact.Number("0")
    gap.text = "\0"  # which JSON text cannot hold
    body = row_shaper(fields, options)([gap] * len(fields))
    return body.split(b"\0") if isinstance(body, bytes) else None


def table_items(
    lines: Sequence[int], bodies: Iterable[bytes | Problem], kept: Mapping[str, Sequence[Any]], file: str | None
) -> Iterator[Item]:
    """Yields the items of some rows. `kept` has a list of values for each kept column."""
    kept_rows: list[dict[str, Any]] = [{} for _ in lines] if kept else []
    for name, values in kept.items():
        for row, value in zip(kept_rows, values, strict=True):
            row[name] = value
    return map(Item, lines, bodies, kept_rows or repeat(None), repeat(file))


def mapped(body: Expression, record: Any) -> bytes | Problem:
    try:
        return exact.dumps(body.required({"request": record}))
    except InferbusError as error:
        return Problem(str(error), is_of_expression=True)


def v2_request(fields: Sequence[Field], values: Sequence[Any], options: ReadOptions) -> bytes | Problem:
    """Returns one tensor for each field, whose datatype does not depend on the row."""
    try:
        return exact.dumps({"inputs": [_tensor(*each, options.datatype) for each in zip(fields, values, strict=True)]})
    except ValueError as error:
        return Problem(str(error))


def kinds_in(value: Any) -> set[Kind | None]:
    """Returns the kinds of a JSON value, or of the items of its lists. None stands for null."""
    if isinstance(value, list):
        return set().union(*map(kinds_in, value))
    return {None if value is None else _KINDS.get(type(value), "object")}


def _tensor(field: Field, value: Any, given_datatype: str | None) -> dict[str, Any]:
    kind = "number" if field.kind == "integer" and field.has_nulls else field.kind
    datatype = (given_datatype if _DATATYPES[kind] != "BYTES" else None) or _DATATYPES[kind]
    shape, data = [1], [value]
    while field.is_list and data and type(data[0]) is list:
        if len(data) > 1 and any(type(each) is not list or len(each) != len(data[0]) for each in data):
            raise ValueError(f"the lists in `{field.name}` differ in length, so they make no tensor")
        shape.append(len(data[0]))
        data = list(chain.from_iterable(data))
    if None in data:
        if (field.is_list and value is None) or not (datatype == "BYTES" or "F" in datatype):
            raise ValueError(f"`{field.name}` holds a null, for which a V2 tensor of {datatype} has no value")
        data = [("" if datatype == "BYTES" else _NAN) if each is None else each for each in data]
    return {"name": field.name, "shape": shape, "datatype": datatype, "data": data}

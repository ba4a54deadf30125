"""Arrow's values as Python's, at any depth, and what kind of field each type is."""

import base64
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
from pyarrow import types

from inferbus.payload import exact, jsontext
from inferbus_batch.inputs.fields import Field, Kind

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LISTS = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view, types.is_large_list_view


def field_of(name: str, written: Any, *, has_nulls: bool) -> Field:
    inner, is_list = _unwrapped(written), False
    while _is_list(inner):
        inner, is_list = _unwrapped(inner.value_type), True
    kinds: dict[Kind, bool] = {
        "integer": types.is_integer(inner),
        "number": types.is_floating(inner) or types.is_decimal(inner) or types.is_null(inner),
        "boolean": types.is_boolean(inner),
        "object": types.is_nested(inner),
    }
    kind: Kind = next((kind for kind, is_so in kinds.items() if is_so), "text")
    return Field(name, kind, f"{written}"[:200], is_list, has_nulls)


def sent_values(array: Any) -> list[Any]:
    """Returns an array's values as a request holds them."""
    return _values(array, _sent)


def kept_values(array: Any) -> list[Any]:
    """Returns an array's values as a row of the output holds them."""
    return list(jsontext.loads(jsontext.encode(_values(array, None))))


def _sent(value: Any) -> Any:
    if isinstance(value, Decimal):
        return exact.Number(f"{value:f}")
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float):
        return exact.finite_or_named(value)
    return jsontext.loads(jsontext.encode(value)) if isinstance(value, timedelta | uuid.UUID) else value


def _values(array: Any, convert: Callable[[Any], Any] | None) -> list[Any]:
    kind = array.type
    if types.is_dictionary(kind):
        return _values(array.dictionary_decode(), convert)
    if isinstance(kind, pyarrow.BaseExtensionType) and kind.extension_name != "arrow.uuid":
        return _values(array.storage, convert)
    if types.is_map(kind):  # as pairs, since a key need not be text
        entries = array.view(pyarrow.list_(pyarrow.struct([kind.key_field, kind.item_field])))
        return [row and [list(entry.values()) for entry in row] for row in _values(entries, convert)]
    if _is_list(kind):
        items, lengths = _values(array.flatten(), convert), pyarrow.compute.list_value_length(array).fill_null(0)
        return _with_nulls([items[a:b] for a, b in pairwise(accumulate(lengths.to_pylist(), initial=0))], array)
    if types.is_struct(kind):
        names, columns = [each.name for each in kind], [_values(child, convert) for child in array.flatten()]
        return _with_nulls([dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)], array)
    if types.is_integer(kind) or types.is_floating(kind):
        numbers = array.to_numpy() if not array.null_count else None
        if numbers is not None and np.isfinite(numbers).all():
            return list(numbers.tolist())
        array = array.cast("float64") if types.is_floating(kind) else array
    if types.is_temporal(kind):
        counts = array.view("int32" if kind.bit_width == 32 else "int64").to_pylist()
        read = _reader_of_time(kind)
        values = [None if count is None else read(count) for count in counts]
    else:
        values = array.to_pylist()
    return list(map(convert, values)) if convert and not types.is_string(kind) else values


def _reader_of_time(kind: Any) -> Callable[[int], Any]:
    """Python's own types hold no nanoseconds and no year past 9999, so such values become text."""
    is_days = types.is_date32(kind)
    unit: Any = "D" if is_days else getattr(kind, "unit", "ms")
    zone = pyarrow.lib.string_to_tzinfo(kind.tz) if getattr(kind, "tz", None) else None

    def read(count: int) -> Any:
        micros, nanos = divmod(count * (86_400 * 10**9 if is_days else 10**9 // _PER_SECOND[unit]), 1000)
        try:
            if types.is_duration(kind):
                return _seconds(count, unit) if nanos else timedelta(microseconds=micros)
            moment = _EPOCH + timedelta(microseconds=micros)
            if types.is_date(kind):
                return moment.date()
            value = (
                moment.time()
                if types.is_time(kind)
                else moment.astimezone(zone)
                if zone
                else moment.replace(tzinfo=None)
            )
        except OverflowError:
            return (
                _seconds(count, unit)
                if types.is_duration(kind)
                else f"{np.datetime64(count, unit)}{'Z' if zone else ''}"
            )
        if not nanos:
            return value
        whole, _, rest = value.isoformat(timespec="microseconds").partition(".")
        return f"{whole}.{rest[:6]}{nanos:03}{rest[6:]}"

    return read


def _seconds(count: int, unit: str) -> str:
    return f"{'-' if count < 0 else ''}PT{Decimal(abs(count)) / _PER_SECOND[unit]:f}S"


def _with_nulls(values: list[Any], array: Any) -> list[Any]:
    if not array.null_count:
        return values
    return [value if is_there else None for value, is_there in zip(values, array.is_valid().to_pylist(), strict=True)]


def _unwrapped(kind: Any) -> Any:
    if isinstance(kind, pyarrow.BaseExtensionType):
        return _unwrapped(kind.storage_type)
    return kind.value_type if types.is_dictionary(kind) else kind


def _is_list(kind: Any) -> bool:
    return any(test(kind) for test in _LISTS)

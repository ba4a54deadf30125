"""Makes bodies of what a function returns. It knows numpy's and pandas' values without importing either."""

from datetime import timedelta
from typing import Any

from msgspec import to_builtins

from inferbus.payload import jsontext
from inferbus.transport.function_columns import numbers_in


class Misuse(Exception):
    """The function does not keep its contract."""


def bodies_of(returned: Any, count: int) -> tuple[list[bytes], list[int]]:
    """Returns a body for each value, and the places of those that are not JSON."""
    if type(returned) is not list and (bodies := numbers_in(returned)) and len(bodies) == count:
        return bodies, []
    outputs = returned if type(returned) is list else as_list(returned)
    if not isinstance(outputs, list):  # a tuple is more often two results than a result for each of two values
        raise Misuse(f"the function must return a list with an item for each value, not {type(outputs).__name__}")
    if len(outputs) != count:
        raise Misuse(f"the function was given {count} values, and returned a list of {len(outputs)}")
    if bodies := jsontext.dump_each(outputs, _plain):
        return bodies, []
    binary = [place for place, output in enumerate(outputs) if isinstance(output, bytes | bytearray)]
    return list(map(_body_of, outputs)), binary


def as_list(returned: Any) -> Any:
    if _is_frame(returned):
        frame = _labels_as_columns(_in_order_given(returned))
        if frame.columns.is_unique:
            return _rows(frame)
        return [{"index": frame.columns.tolist(), "data": list(row)} for row in frame.itertuples(index=False)]
    if hasattr(returned, "to_pylist"):  # Arrow's
        return returned.to_pylist()
    if _is_series(returned):
        return _in_order_given(returned).tolist()
    return _plain(returned) if hasattr(returned, "tolist") or hasattr(returned, "__array__") else returned


def _in_order_given(table: Any) -> Any:
    """Undoes a sort. The index then still has each row's place among the values."""
    index = table.index
    if index.dtype.kind not in "iu" or index.is_monotonic_increasing or sorted(index) != list(range(len(index))):
        return table
    if index.name is not None:
        raise Misuse(f"the function's index `{index.name}` may be ids or the rows' places; sort by it, or reset it")
    return table.sort_index()


def _labels_as_columns(frame: Any) -> Any:
    are_places = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    if are_places or frame.empty:
        return frame
    is_a_column_too = frame.index.name in frame.columns and frame.index.equals(frame.set_index(frame.index.name).index)
    return frame if is_a_column_too else frame.reset_index(allow_duplicates=True)


def _rows(frame: Any) -> list[dict[Any, Any]]:
    names = list(map(_as_key, frame.columns))
    return [dict(zip(names, row.values(), strict=True)) for row in frame.to_dict("records")]


def _body_of(output: Any) -> bytes:
    if isinstance(output, bytes | bytearray):
        return bytes(output)
    try:
        return jsontext.dumps(output, _plain)
    except TypeError:  # bytes and numpy's keys take the slower way
        return jsontext.dumps(to_builtins(output, enc_hook=_plain), _plain)


def _plain(value: Any) -> Any:
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if kind in ("Interval", "Period"):
        return str(value)
    if isinstance(value, timedelta):
        return to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if _is_frame(value):
        frame = _labels_as_columns(value)
        if frame.columns.is_unique:
            return _rows(frame)
        return {"columns": frame.columns.tolist(), "data": list(map(list, frame.itertuples(index=False)))}
    if _is_series(value):
        return _of_series(value)
    if hasattr(value, "to_dict") and not hasattr(value, "__array__"):
        return value.to_dict()
    match getattr(getattr(value, "dtype", None), "kind", ""):  # these would list as integers
        case "M":
            return value.astype(str).tolist()
        case "m":
            return value.astype("timedelta64[us]").tolist()
    for method in ("tolist", "isoformat", "model_dump", "__array__"):
        if hasattr(value, method):
            return _plain(value.__array__()) if method == "__array__" else getattr(value, method)()
    if isinstance(value, bytes | bytearray):
        raise TypeError  # whole, they are a binary output, and within one, base64
    return to_builtins(value, enc_hook=_plain if _is_container(value) else _refuse)


def _of_series(series: Any) -> Any:
    if type(series.index).__name__ == "RangeIndex" and series.index.start == 0 and series.index.step == 1:
        return series.tolist()
    if series.index.is_unique and series.index.nlevels == 1:
        return dict(zip(map(_as_key, series.index), series.tolist(), strict=True))
    return {"index": series.index.tolist(), "data": series.tolist()}


def _as_key(label: Any) -> Any:
    if isinstance(label, tuple):
        return ".".join(str(_as_key(part)) for part in label)
    return label if label is None or isinstance(label, str | int | float) else _plain(label)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "iterrows")


def _is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and not _is_frame(value)


def _is_container(value: Any) -> bool:
    return (
        isinstance(value, set | frozenset)
        or hasattr(value, "__dataclass_fields__")
        or hasattr(value, "__struct_fields__")
    )


def _refuse(value: Any) -> None:
    raise Misuse(f"the function returned a value of the type {type(value).__name__}, which cannot be written as JSON")

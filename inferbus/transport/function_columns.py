"""Gives a function whole columns, and takes them from it, with no Python object for a number.

numpy, pandas and pyarrow are the function's own libraries, so each is used only if the function has imported it.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext

Reader = Callable[[Sequence[bytes]], Any]

_OF_NUMBERS = b"0123456789.eE+- \t\r\n"


def reader_for(function: Callable[..., Any]) -> Reader | None:
    """Returns what makes its argument from JSON bodies, if that is annotated as an array or a table."""
    try:
        first = next(iter(inspect.signature(function, eval_str=True).parameters.values()))
    except Exception:  # it has no signature, or its annotations are only for a type checker
        return None
    kind = getattr(first.annotation, "__origin__", first.annotation)
    match getattr(kind, "__module__", "").partition(".")[0], getattr(kind, "__name__", ""):
        case "numpy", "ndarray" | "NDArray":
            return _array
        case "pyarrow", "Table":
            return _table
        case "pandas", "DataFrame":
            return _frame
    return None


def numbers_in(returned: Any) -> list[bytes] | None:
    """Returns a body for each row of an array or a table of plain numbers, and None for anything else."""
    match type(returned).__module__.partition(".")[0], type(returned).__name__:
        case "numpy", "ndarray" if returned.ndim:
            return _array_rows(returned)
        case "pandas", "Series" if _is_in_order(returned) and _is_numeric(returned):
            return _array_rows(returned.to_numpy())
        case "pandas", "DataFrame" if _is_in_order(returned) and "pyarrow" in sys.modules:
            columns = [column for _, column in returned.items()]
            if all(map(_is_numeric, columns)):
                return _object_rows(list(returned.columns), [sys.modules["pyarrow"].array(each) for each in columns])
        case "pyarrow", "Table" | "RecordBatch":
            return _object_rows(returned.column_names, returned.columns)
    return None


def _array(bodies: Sequence[bytes]) -> Any:
    """Numbers are floats, so that a row's type does not depend on its neighbours."""
    numpy, text = sys.modules["numpy"], b",".join(bodies)
    outline = bodies[0].translate(None, _OF_NUMBERS)
    with suppress(ValueError, TypeError, OverflowError):
        first = numpy.array(jsontext.loads(bodies[0]), float)
        is_regular = not outline.strip(b"[,]") and text.translate(None, _OF_NUMBERS) == b",".join(
            [outline] * len(bodies)
        )
        if is_regular and first.size:
            return numpy.fromstring(text.translate(None, b"[]"), sep=",").reshape(len(bodies), *first.shape)
        if b'"' not in text:
            return numpy.array(jsontext.loads(b"[%b]" % text), float)
    raise _misfit(bodies, "an array, so send a number, or a list of numbers")


def _table(bodies: Sequence[bytes]) -> Any:
    from inferbus.payload.columns import table_of

    with suppress(ValueError, TypeError, OverflowError):
        if all(body.lstrip().startswith(b"{") for body in bodies):
            return table_of(bodies)
    raise _misfit(bodies, "a table, so send an object whose fields each have one type")


def _frame(bodies: Sequence[bytes]) -> Any:
    if "pyarrow" in sys.modules:
        with suppress(InvalidRequest, _Mixed):
            table = _table(bodies)
            if not any(kind.num_fields for kind in table.schema.types):  # Arrow would make arrays of lists
                return table.to_pandas(use_threads=False)
    return sys.modules["pandas"].DataFrame(jsontext.loads(b"[%b]" % b",".join(bodies)))


class _Mixed(ValueError):
    """The values make no one array or table, though each alone may. The call is then halved."""


def _misfit(bodies: Sequence[bytes], what: str) -> Exception:
    return (InvalidRequest if len(bodies) == 1 else _Mixed)(f"the function takes {what}")


def _array_rows(array: Any) -> list[bytes] | None:
    if not (text := jsontext.dump_numbers(array)):
        return None
    opening, closing = b"[" * (array.ndim - 1), b"]" * (array.ndim - 1)
    return text[1:-1].replace(closing + b"," + opening, closing + b"\n" + opening).split(b"\n")


def _object_rows(names: list[Any], columns: Sequence[Any]) -> list[bytes] | None:
    from inferbus.payload.columns import object_rows

    are_keys = set(map(type, names)) == {str} and len(set(names)) == len(names)
    return object_rows(names, columns) if are_keys else None


def _is_in_order(table: Any) -> bool:
    index = table.index
    return type(index).__name__ == "RangeIndex" and index.step == 1 and index.name is None


def _is_numeric(series: Any) -> bool:
    return isinstance(series.dtype, sys.modules["numpy"].dtype) and series.dtype.kind in "iuf"

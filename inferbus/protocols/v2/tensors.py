"""A tensor's values as JSON and as raw bytes: little-endian numbers, or byte strings after their lengths.

Every function raises ValueError for values that do not fit, so that nothing is wrapped or cut short.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import ml_dtypes
import msgspec
import numpy as np
from msgspec.json import Decoder
from numpy.typing import NDArray

from inferbus.payload import jsontext
from inferbus_schemas.tensors import NUMPY_TYPES

DATATYPES = (*NUMPY_TYPES, "BF16", "BYTES")

# Not strict, so that 1.0 is an integer and "NaN" a float, as results spell it.
_NUMBERS: dict[str, Decoder[Any]] = {
    "b": Decoder(list[bool], strict=False),
    "i": Decoder(list[int], strict=False),
    "u": Decoder(list[int], strict=False),
    "f": Decoder(list[float], strict=False),
}


def raw_from_json(datatype: str, data: bytes) -> tuple[bytes, int]:
    """Returns a tensor's raw bytes and its number of values, which may be flat or nested."""
    if datatype == "BYTES":
        values = [_as_bytes(value) for value in _flatten(jsontext.loads(data))]
        return join_bytes(values), len(values)
    flat = b"[%b]" % jsontext.strict_line(data).translate(None, b"[]")
    try:
        numbers = _NUMBERS[_dtype(datatype).kind].decode(flat)
    except msgspec.DecodeError as error:
        raise ValueError(f"its data is not all {datatype}: {error}") from None
    return raw_from_numbers(datatype, numbers), len(numbers)


def raw_from_numbers(datatype: str, numbers: Iterable[Any]) -> bytes:
    try:
        with np.errstate(over="raise"):
            array = np.array(list(numbers), _dtype(datatype))
    except (OverflowError, FloatingPointError):
        raise ValueError(f"a value is out of range for {datatype}") from None
    if datatype == "BF16":
        array = array.astype(ml_dtypes.bfloat16)
    return array.tobytes()


def numbers_from_raw(datatype: str, raw: bytes) -> NDArray[Any]:
    if datatype == "BF16":
        return np.frombuffer(raw, ml_dtypes.bfloat16).astype(np.float32)
    return np.frombuffer(raw, _dtype(datatype))


def numbers_to_json(array: NDArray[Any]) -> bytes:
    return jsontext.dumps(array)


def count_in(datatype: str, raw: bytes) -> int:
    if datatype == "BYTES":
        return len(split_bytes(raw))
    count, rest = divmod(len(raw), item_size(datatype))
    if rest:
        raise ValueError(f"{len(raw)} bytes are not a whole number of {datatype}")
    return count


def item_size(datatype: str) -> int:
    return 2 if datatype == "BF16" else _dtype(datatype).itemsize


def join_bytes(values: Iterable[bytes]) -> bytes:
    return b"".join([len(value).to_bytes(4, "little") + value for value in values])


def split_bytes(raw: bytes) -> list[bytes]:
    values, end = [], 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        if end > len(raw):
            raise ValueError("a BYTES value runs past the end of its tensor")
        values.append(raw[start:end])
    return values


def _dtype(datatype: str) -> np.dtype[Any]:
    if datatype not in NUMPY_TYPES and datatype != "BF16":
        raise ValueError(f"its datatype {datatype[:40]!r} is not one of {', '.join(DATATYPES)}")
    return np.dtype(NUMPY_TYPES.get(datatype, "float32")).newbyteorder("<")


def _flatten(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        if isinstance(item := stack.pop(), list):
            stack += reversed(item)
        else:
            yield item


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else jsontext.dumps(value)

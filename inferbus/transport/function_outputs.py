"""Makes bodies of what a function returns. It knows numpy's and pandas' values without importing either."""

from typing import Any

from msgspec import to_builtins

from inferbus.payload import jsontext


class Misuse(Exception):
    """The function does not keep its contract."""


def bodies_of(returned: Any, count: int) -> tuple[list[bytes], list[int]]:
    """One for each value, and the places of those that are not JSON."""
    outputs = returned
    if type(returned) is not list and (hasattr(returned, "tolist") or hasattr(returned, "iterrows")):
        outputs = returned.tolist() if hasattr(returned, "items") and returned.ndim == 1 else _plain(returned)
    if not isinstance(outputs, list):  # a tuple is more often two results than a result for each of two values
        raise Misuse(f"the function must return a list with an item for each value, not {type(outputs).__name__}")
    if len(outputs) != count:
        raise Misuse(f"the function was given {count} values, and returned a list of {len(outputs)}")
    if bodies := jsontext.dump_each(outputs, _plain):
        return bodies, []
    binary = [place for place, output in enumerate(outputs) if isinstance(output, bytes | bytearray)]
    return list(map(_body_of, outputs)), binary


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
    if hasattr(value, "iterrows"):
        return value.to_dict("records")
    if hasattr(value, "to_dict") and type(getattr(value, "index", None)).__name__ != "RangeIndex":
        return value.to_dict()  # a Series with labels, among others
    if getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M"):  # which would list as integers
        return value.astype(str).tolist()
    for method in ("tolist", "isoformat", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, bytes | bytearray):
        raise TypeError  # whole, they are a binary output, and within one, base64
    return to_builtins(value, enc_hook=_plain if _is_container(value) else _refuse)


def _is_container(value: Any) -> bool:
    return (
        isinstance(value, set | frozenset)
        or hasattr(value, "__dataclass_fields__")
        or hasattr(value, "__struct_fields__")
    )


def _refuse(value: Any) -> None:
    raise Misuse(f"the function returned a value of the type {type(value).__name__}, which cannot be written as JSON")

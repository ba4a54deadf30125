"""Avro's primitive and logical types, to and from what expressions see. Nothing is rounded to make it fit."""

import base64
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from math import hypot, isinf
from typing import Any, NamedTuple
from uuid import UUID

from inferbus.payload import exact

Convert = Callable[[Any], Any]

_EPOCH, _DAY, _SECOND = datetime(1970, 1, 1), 86400, timedelta(seconds=1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
_MAX_FLOAT = 3.4028235677973366e38


class Misfit(ValueError):
    def __init__(self, why: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(f"`{'.'.join(map(str, path))}` {why}" if path else f"it {why}")
        self.why, self.path = why, path

    def within(self, key: str | int) -> "Misfit":
        return Misfit(self.why, (key, *self.path))

    @classmethod
    def of(cls, value: Any, wanted: str) -> "Misfit":
        given = "null" if value is None else f"the {exact.kind_of(value).split()[-1]} given"
        return cls(f"must be {wanted}, not {given}")


class Type(NamedTuple):
    name: str
    looks_like: type  # in an expression
    plain: Any  # its schema for fastavro, which is told of no logical type
    read: Convert | None  # from what fastavro reads, if that differs
    write: Convert  # the reverse. It raises Misfit.


def scalar(schema: dict[str, Any]) -> Type:
    """Returns the type of a primitive or a logical schema.

    A logical type that is unknown or misplaced is read as its underlying type, as Avro says.
    """
    kind, logical = schema["type"], str(schema.get("logicalType"))
    plain = {key: schema[key] for key in ("type", "name", "size", "symbols") if key in schema}
    name = str(plain.get("name", kind)).rpartition(".")[2]
    plain_type = plain if "name" in plain else kind
    family, _, unit = logical.rpartition("-")
    if kind in ("int", "long") and logical == "date":
        return Type(logical, str, kind, *_in_time(kind, "a date", _date_text, _days))
    if kind in ("int", "long") and unit in _DIGITS and family in ("timestamp", "local-timestamp", "time"):
        return Type(logical, str, kind, *_clock(kind, family, _DIGITS[unit]))
    if kind in ("bytes", "fixed") and logical == "decimal":
        return Type(logical, float, plain_type, *_decimal(schema))
    if kind == "fixed" and logical == "uuid" and schema["size"] == 16:
        return Type(logical, str, plain, lambda raw: str(UUID(bytes=raw)), _checked("a UUID", lambda v: UUID(v).bytes))
    match kind:
        case "bytes" | "fixed":
            return Type(name, str, plain_type, lambda raw: base64.b64encode(raw).decode(), _bytes(schema.get("size")))
        case "enum":
            symbols = schema["symbols"]
            return Type(name, str, plain, None, _only(f"one of {', '.join(symbols)}", lambda value: value in symbols))
        case "string" if logical == "uuid":
            return Type(kind, str, kind, None, _checked("a UUID", lambda value: UUID(value) and value))
        case "string":
            return Type(kind, str, kind, None, _string)
        case "boolean":
            return Type(kind, bool, kind, None, _only("true or false", lambda value: type(value) is bool))
        case "int" | "long":
            return Type(kind, float, kind, None, _integer(kind))
        case "float" | "double":
            return Type(kind, float, kind, exact.finite_or_named, _real(kind))
    return Type("null", type(None), "null", None, _only("null", lambda value: value is None))


def _string(value: Any) -> Any:
    if type(value) is not str:
        raise Misfit.of(value, "a string")
    return value


def _only(wanted: str, fits: Callable[[Any], bool]) -> Convert:
    def write(value: Any) -> Any:
        if not fits(value):
            raise Misfit.of(value, wanted)
        return value

    return write


def _checked(wanted: str, convert: Convert) -> Convert:
    def write(value: Any) -> Any:
        try:
            return convert(value)
        except (ValueError, TypeError, AttributeError, ArithmeticError):
            raise Misfit.of(value, wanted) from None

    return write


def _unless(is_wrong: object) -> None:
    if is_wrong:
        raise ValueError


def _integer(kind: str) -> Convert:
    bits = 32 if kind == "int" else 64
    most = 1 << bits - 1

    def write(value: Any) -> int:
        whole = value if type(value) is int else _scaled(value, 0)
        _unless(not -most <= whole < most)
        return whole

    checked = _checked(f"a whole number of {bits} bits", write)
    return lambda value: value if type(value) is int and -most <= value < most else checked(value)


def _real(kind: str) -> Convert:
    def write(value: Any) -> float:
        _unless(type(value) is bool or (isinstance(value, str) and value not in ("NaN", "Infinity", "-Infinity")))
        _unless(isinstance(value, exact.Number) and isinf(value) and "Infinity" not in value.text)
        _unless(kind == "float" and _MAX_FLOAT <= abs(float(value)) < float("inf"))
        return float(value)

    checked = _checked(f"a number that fits a {kind}", write)
    return lambda value: value if type(value) is float and -_MAX_FLOAT < value < _MAX_FLOAT else checked(value)


def are_plain_floats(values: list[Any]) -> bool:
    """Whether a whole array is the same to fastavro and to expressions, which is far sooner seen than converted."""
    return set(map(type, values)) == {float} and hypot(*values) < _MAX_FLOAT


def _bytes(size: int | None) -> Convert:
    def write(value: Any) -> bytes:
        raw = base64.b64decode(value, validate=True)
        _unless(size not in (None, len(raw)))
        return raw

    return _checked("bytes in base64" if size is None else f"{size} bytes in base64", write)


def _scaled(value: Any, scale: int) -> int:
    """Returns the number times ten to that power, which must be whole."""
    _unless(type(value) is bool or not isinstance(value, int | float))
    written = Decimal(exact.text_of(value))
    _unless(not written.is_finite() or abs(written.adjusted()) > 3 * exact.MAX_DECIMAL_BYTES)
    numerator, denominator = written.as_integer_ratio()
    whole, rest = divmod(numerator * 10**scale, denominator)
    _unless(rest)
    return int(whole)


def _decimal(schema: dict[str, Any]) -> tuple[Convert, Convert]:
    scale, precision, size = (
        schema.get("scale") or 0,
        schema.get("precision") or exact.MAX_DECIMAL_BYTES,
        schema.get("size"),
    )

    def write(value: Any) -> bytes:
        whole = _scaled(exact.Number(value) if isinstance(value, str) else value, scale)
        _unless(abs(whole) >= 10**precision)
        return whole.to_bytes(size or (whole if whole >= 0 else ~whole).bit_length() // 8 + 1, signed=True)

    return partial(exact.decimal, scale=scale), _checked(
        f"a number of at most {precision} digits, {scale} of them after the point", write
    )


def _date_text(days: int) -> str:
    return (_EPOCH.date() + timedelta(days)).isoformat()


def _days(text: str) -> int:
    return (date.fromisoformat(text) - _EPOCH.date()).days


def _clock(kind: str, family: str, digits: int) -> tuple[Convert, Convert]:
    zone, unit = "Z" if family == "timestamp" else "", 10**digits

    @lru_cache(maxsize=256)  # a topic's events are close in time
    def second_text(seconds: int) -> str:
        _unless(family == "time" and not 0 <= seconds < _DAY)
        return (_EPOCH + _SECOND * seconds).isoformat()[11 * (family == "time") :]

    @lru_cache(maxsize=256)
    def seconds_of(text: str) -> int:
        moment = datetime.fromisoformat(f"1970-01-01T{text}" if family == "time" else text)
        _unless(moment.microsecond or bool(moment.tzinfo) != bool(zone))
        return (moment - (_EPOCH_IN_UTC if zone else _EPOCH)) // _SECOND

    def to_text(ticks: int) -> str:
        return f"{second_text(ticks // unit)}.{str(ticks % unit).zfill(digits)}{zone}"

    def to_ticks(text: str) -> int:
        before, point, after = text.partition(".")
        rest = after.lstrip("0123456789")
        fraction = after.removesuffix(rest).rstrip("0")
        _unless(len(fraction) > digits or (point and before[-6:-5] != ":"))  # it must be of a second
        return int(seconds_of(before + rest) * unit) + int(fraction.ljust(digits, "0"))

    return _in_time(kind, f"a time no finer than {to_text(1)}", to_text, to_ticks)


def _in_time(kind: str, wanted: str, to_text: Convert, to_ticks: Convert) -> tuple[Convert, Convert]:
    """Returns a reader and a writer of times. A time that no calendar has, such as the largest long, stays a number."""
    as_integer, from_text = _integer(kind), _checked(wanted, to_ticks)

    def read(ticks: int) -> Any:
        try:
            return to_text(ticks)
        except (OverflowError, ValueError):
            return ticks

    return read, lambda value: as_integer(value if type(value) is int else from_text(value))

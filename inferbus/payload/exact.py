"""JSON as Python values for expressions, in which a number that is only passed on keeps every digit.

A number that a float would respell, and NaN and Infinity too, is a `Number`, which remembers how it was written.
"""

import json
import re
from decimal import Context, Decimal
from typing import Any, Self

import msgspec

from inferbus.payload import jsontext

MAX_DECIMAL_BYTES = 1000

_UNROUNDED = Context(prec=3 * MAX_DECIMAL_BYTES)
_FIELD_NAME = re.compile(r"(?!.*\d{4})[@$]?[^\W\d][\w -]{0,63}")


class Number(float):
    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        self.text = text
        return self


Number.__name__ = "float"  # jmespath knows a type by its name


def number(text: str) -> float:
    return plain if repr(plain := float(text)) == text else Number(text)


def decimal(unscaled: bytes, scale: int) -> float:
    """Returns a decimal as Avro and Kafka Connect write it, with every digit."""
    if len(unscaled) > MAX_DECIMAL_BYTES or abs(scale) > 3 * MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal may have {MAX_DECIMAL_BYTES} bytes")
    whole = int.from_bytes(unscaled, signed=True)
    return Number(f"{Decimal(whole).scaleb(-scale, _UNROUNDED):f}") if scale else whole


def finite_or_named(value: float) -> float:
    """Returns a float that `dumps` can write. It would write a plain NaN as null."""
    return value if value - value == 0 else Number(json.dumps(value))


def text_of(value: float) -> str:
    return value.text if isinstance(value, Number) else repr(value)


def kind_of(value: Any) -> str:
    """Returns a value's JSON type in words, such as "an object", for messages that must not quote the value."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float):
        return "a number"
    if isinstance(value, str):
        return "a string"
    return "an object" if isinstance(value, dict) else "a list"


def name_in_message(key: object) -> str:
    """Returns a key as a message may show it. A key such as an address or a number is data, and is shown as `*`."""
    return str(key) if type(key) is int or _FIELD_NAME.fullmatch(str(key)) else "*"


_keeping_digits = msgspec.json.Decoder(float_hook=number).decode
_as_doubles = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=lambda value: msgspec.Raw(value.text)).encode


def loads(text: bytes, *, keep_digits: bool = True) -> Any:
    """Parses JSON. Without `keep_digits` a fraction is the nearest double, and is read several times sooner."""
    try:
        try:
            value = _as_doubles(text)
            # Mostly no number would be respelled, and this shows so sooner than a look at each.
            if not keep_digits or _encode(value).translate(None, b" ") == text.translate(None, b" \t\r\n"):
                return value
            return _keeping_digits(text)
        except msgspec.DecodeError:
            return json.loads(text, parse_float=number, parse_constant=Number)
    except (ValueError, RecursionError) as error:
        raise jsontext.NotJson(str(error)) from None


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half a surrogate pair, which only an escape can hold
        return _piece_by_piece(value).encode()


def _piece_by_piece(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{json.dumps(key)}:{_piece_by_piece(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_piece_by_piece, value))}]"
    return value.text if isinstance(value, Number) else json.dumps(value)

"""JSON handled as text, so that no number is rounded or respelled on its way through.

Payloads are cut into `Raw` slices and spliced together again. Model servers also send two things
that the parser refuses: bare NaN or Infinity, and half a surrogate pair. Those are masked for
parsing, and `encode` puts them back.
"""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
import orjson
from msgspec import Raw
from msgspec.json import Decoder

T = TypeVar("T")
Plain = Callable[[Any], Any]  # gives a value that JSON can hold for one that it cannot

ANY = Decoder(Raw)
OBJECT = Decoder(dict[str, Raw])
ARRAY = Decoder(list[Raw])

MAX_DEPTH = 256
STRING = rb'"(?:[^"\\]++|\\(?s:.))*+"?'  # a pattern; one that never closes runs to the end, so no scan starts again

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_STRING = re.compile(STRING)
_MASK = secrets.token_hex(12).encode()  # unguessable, so that no payload holds it
_STRING_OR_NON_FINITE = re.compile(rb"%b|(NaN|-?Infinity)(?!\s*:)" % STRING)
_STRING_OR_SPACE = re.compile(rb"(%b)|\s+" % STRING)
_ESCAPE_OR_SURROGATE = re.compile(rb"\\(?:u([dD][89a-fA-F][0-9a-fA-F]{2})|.)", re.DOTALL)
_MASKED = re.compile(rb'"%b=([-A-Za-z]+)"|%b(\w{4})' % (_MASK, _MASK))
_QUOTED_VALUE = re.compile(r"(?s)^Invalid (?:enum )?value .*?( - at `[^`]*`)?$")  # in msgspec's errors
_N, _I, _LINE_FEED, _RETURN = b"NI\n\r"  # as integers, which `in` finds several times sooner
_LOWER_N, _LOWER_E = b"ne"
_ONLY_PLAIN_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_encode = msgspec.json.Encoder().encode


class NotJson(ValueError):
    pass


class WrongShape(NotJson):
    """Valid JSON, but not of the type that was asked for."""


class TooDeep(NotJson):
    pass


def decode(text: bytes | Raw, decoder: Decoder[T]) -> T:
    try:
        if type(text) is bytes and not text.isascii():
            text.decode()  # the parser does not check the bytes that it skips
        try:
            return decoder.decode(text)
        except msgspec.DecodeError:
            return decoder.decode(_mask(bytes(text)))
    except msgspec.ValidationError as error:
        raise WrongShape(_QUOTED_VALUE.sub(r"Invalid value\1", str(error))) from None
    except msgspec.DecodeError as error:
        raise NotJson(str(error).removeprefix("JSON is malformed: ")) from None
    except UnicodeDecodeError as error:
        raise NotJson(f"byte {error.start} is not UTF-8") from None
    except RecursionError:
        raise TooDeep(f"it is nested more than {MAX_DEPTH} levels deep") from None


def items(array: bytes) -> list[bytes]:
    """Returns the JSON of each item of a list."""
    texts = list(map(bytes, decode(array, ARRAY)))
    return list(map(unmask, texts)) if is_masked(b"".join(texts)) else texts


def check_depth(text: bytes) -> None:
    """Refuses JSON that is nested too deeply.

    The parser has a limit of its own, but that depends on the version of Python.
    """
    if len(text) > MAX_DEPTH and _is_too_deep(text) and _is_too_deep(_STRING.sub(b"", text)):
        raise TooDeep(f"it is nested more than {MAX_DEPTH} levels deep")


def _is_too_deep(text: bytes) -> bool:
    steps = text.translate(_STEPS, _NOT_BRACKETS)
    return len(steps) > MAX_DEPTH and max(accumulate(memoryview(steps).cast("b"))) > MAX_DEPTH


def encode(value: Any) -> bytes:
    """Encodes a value that may hold slices from `decode`."""
    return unmask(_encode(value))


def is_masked(text: bytes) -> bool:
    return text.find(_MASK) >= 0


def unmask(text: bytes) -> bytes:
    if not is_masked(text):
        return text
    return _MASKED.sub(lambda match: match[1] or rb"\u" + match[2], text)


def is_surely_strict_line(text: bytes) -> bool:
    """Whether `strict_line` would have nothing to look at."""
    return not (_N in text or _I in text or _LINE_FEED in text or _RETURN in text)


def strict_line(text: bytes) -> bytes:
    """Returns valid JSON on one line, with bare NaN and Infinity turned into strings."""
    if _N in text or _I in text:
        try:
            ANY.decode(text)
        except msgspec.DecodeError:
            text = _quote_non_finite(text, b"")
    # A line break in valid JSON is never inside a string.
    return text.translate(None, b"\r\n") if _LINE_FEED in text or _RETURN in text else text


def compact(text: bytes) -> bytes:
    """Returns valid JSON without its optional white space."""
    return _STRING_OR_SPACE.sub(rb"\1", text)


def loads(text: bytes) -> Any:
    """Parses JSON, for code that has to look inside. Integers keep their size."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise NotJson(str(error)) from None


def dumps(value: Any, plain: Plain | None = None) -> bytes:
    """Writes JSON. NaN stays NaN, and numpy arrays become lists, unless `plain` converts them."""
    plain = plain or _plain
    # orjson is many times faster, but refuses an integer past 64 bits and writes NaN as null.
    try:
        if (text := orjson.dumps(value, plain, _ONLY_PLAIN_TYPES)).find(b"null") < 0:
            return text
    except orjson.JSONEncodeError:
        pass
    return json.dumps(value, separators=(",", ":"), default=plain).encode()


def dump_each(values: Sequence[Any], plain: Plain) -> list[bytes] | None:
    """Returns what `dumps` would for each value, but sooner, or None if one of them needs more care."""
    try:
        texts = [orjson.dumps(value, plain, _ONLY_PLAIN_TYPES) for value in values]
    except orjson.JSONEncodeError:
        return None
    return None if b"null" in b"".join(texts) else texts


def dump_numbers(array: Any) -> bytes | None:
    """Returns a numpy array as every encoder here would write its list, or None if it has more than plain numbers."""
    if array.dtype.kind not in "iuf" or not array.dtype.isnative or array.itemsize > 8 or not array.size:
        return None
    wide = array.astype("float64" if array.dtype.kind == "f" else array.dtype, order="C", copy=False)
    text = orjson.dumps(wide, option=orjson.OPT_SERIALIZE_NUMPY)
    return None if _LOWER_N in text or _LOWER_E in text else text  # NaN became null, or an exponent needs spelling


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def _mask(text: bytes) -> bytes:
    text = _quote_non_finite(text, _MASK + b"=")
    return _ESCAPE_OR_SURROGATE.sub(lambda match: _MASK + match[1] if match[1] else match[0], text)


def _quote_non_finite(text: bytes, prefix: bytes) -> bytes:
    return _STRING_OR_NON_FINITE.sub(lambda match: b'"%b%b"' % (prefix, match[1]) if match[1] else match[0], text)

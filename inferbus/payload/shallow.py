"""Reads a flat JSON object without parsing the fields that are only going to be written out again."""

import re
from collections.abc import Callable, Collection
from typing import Any

from msgspec import DecodeError
from msgspec.json import format as reformat

from inferbus.payload import exact, jsontext

MAX_BYTES = 4096

_BACKSLASH, _MINUS = b"\\-"
_MINUS_ZERO = re.compile(rb"-0(?![.\deE])")


def shallow_reader(parsed: Collection[str]) -> Callable[[bytes], dict[str, Any] | None]:
    """Returns a function that gives an object's fields, of which only those named are parsed.

    `exact.dumps` writes that as it would write what `exact.loads` gives. For any text where it might not, such as one
    with an escape or an inner object, the function gives None.
    """
    split = jsontext.OBJECT.decode

    def read(text: bytes) -> dict[str, Any] | None:
        if len(text) > jsontext.MAX_DEPTH and (len(text) > MAX_BYTES or text.count(b"[") >= jsontext.MAX_DEPTH):
            return None
        if _BACKSLASH in text or text.rfind(b"{") or (_MINUS in text and _MINUS_ZERO.search(text)):
            return None
        try:
            if not text.isascii():
                text.decode()  # the parser does not check the bytes that it skips
            fields: dict[str, Any] = split(reformat(text, indent=-1))
        except (DecodeError, UnicodeDecodeError):
            return None
        for name in parsed:
            if name in fields:
                fields[name] = exact.loads(bytes(fields[name]))
        return fields

    return read

"""Text as people save it: with a byte order mark or none, in UTF-8, in UTF-16, or in an encoding that they name."""

import codecs
import json
import re

from inferbus.errors import InferbusError

_CONTROL_CHARACTER = re.compile(r"[\x00\x02-\x08\x0e-\x1a]")  # Hive separates cells with \x01


def encoding_of(head: bytes, given: str | None) -> str:
    """Returns the encoding of a file that starts with those bytes."""
    try:
        "".encode(given or "utf-8")
    except LookupError:
        raise InferbusError(f"there is no encoding {given}; try utf-8, cp1252, latin-1 or utf-16") from None
    return given or json.detect_encoding(head[:4]).removesuffix("-sig")


def codec_for(encoding: str) -> str:
    """Returns the codec that also takes off a byte order mark."""
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def not_in(encoding: str) -> str:
    return f"it is not {encoding.upper()}; name the file's encoding, such as --encoding cp1252"


def is_binary(opening: str) -> bool:
    """Whether what was decoded is no text in any encoding."""
    sample = opening[: 2**16]
    return len(_CONTROL_CHARACTER.findall(sample)) * 50 > len(sample)

"""Takes out of an error's message whatever it repeats of a request."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

LONGEST_MESSAGE = 2000

_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})|\\+[nrt]")
_WORD_WITH_BYTES = re.compile(r"\w*(?:(?:\\+x|%)[0-9a-fA-F]{2}\w*)+")  # in an encoding that is not known
_WORD = re.compile(r"[^\W_]+")
_HIDDEN_RUN = re.compile(r"\0(?:[^\w\0]*\0)*")


def without_echoes(message: str, bodies: Iterable[object]) -> str:
    """Returns the message with `***` for each word that is in one of the bodies' values. Their field names stay."""
    text = "\n".join(text for body in bodies for text in _texts_in(_parsed(body))).casefold()
    plain = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", message[:LONGEST_MESSAGE])

    def hidden_if_echoed(match: re.Match[str]) -> str:
        word = match[0].casefold()
        # A long word may have been cut short. A short one would be found inside almost any text.
        is_echo = word in text and (len(word) > 3 or re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text))
        return "\0" if is_echo else match[0]

    return _HIDDEN_RUN.sub("***", _WORD.sub(hidden_if_echoed, _WORD_WITH_BYTES.sub("\0", plain)))


def _parsed(body: object) -> object:
    if isinstance(body, bytes):
        with suppress(ValueError, RecursionError):
            return json.loads(body, parse_int=str, parse_float=str)
    return body


def _texts_in(value: object) -> Iterator[str]:
    values = [value]
    while values:
        match values.pop():
            case dict() as fields:
                values += fields.values()
            case list() | tuple() as items:
                values += items
            case bytes() as data:
                yield data.decode(errors="replace")
            case None | bool():
                pass
            case other:
                yield str(other)

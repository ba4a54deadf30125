"""Header names of record format 1."""

from collections.abc import Sequence

Headers = Sequence[tuple[str, bytes | None]]

# On a request. All are optional.
ID = "inferbus-id"
ARRIVAL = "inferbus-arrival"
DEADLINE = "inferbus-deadline"
REPLY_TO = "inferbus-reply-to"
METHOD = "inferbus-method"
VERSION = "inferbus-version"
CONTENT_TYPE = "content-type"

# Added to a result.
STATUS = "inferbus-status"

# Added to a dead letter.
ERROR_CODE = "inferbus-error-code"
ERROR_MESSAGE = "inferbus-error-message"
ERROR_STAGE = "inferbus-error-stage"
SOURCE = "inferbus-source"
OMITTED = "inferbus-omitted"

DEAD_LETTER_ONLY = frozenset({ERROR_CODE, ERROR_MESSAGE, ERROR_STAGE, SOURCE, OMITTED})


def find(headers: Headers, name: str) -> bytes | None:
    """Kafka allows a name to repeat; the last value counts."""
    for key, value in reversed(headers):
        if key == name:
            return value
    return None


def as_text(value: bytes) -> str:
    """A header may hold any bytes. Those that are not UTF-8 read as `\\xNN`."""
    return value.decode(errors="backslashreplace")

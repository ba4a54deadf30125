"""What an OpenAI-compatible call may cost, and what its server's `x-ratelimit-*` headers say is left."""

import re
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from inferbus.protocols.base import Query

TOKENS, REQUESTS = "tokens", "requests"
MEDIA_BYTES = 4000  # an image costs about as many tokens as this much text, however long its base64 is
LONGEST_RESET = 300.0  # after this long a call is tried, whatever the server has said

_MEDIA = re.compile(rb'"data:[^";]{0,100};base64,[^"]*"|"data":\s*"[^" ]{4000,}"')
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|)")
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}


class Size(NamedTuple):
    prompt_bytes: int
    most_output: int | None  # in tokens, if the request says


class RateLimit(NamedTuple):
    limit: float | None
    remaining: float
    reset: float | None  # the seconds until all is back


class _Asked(Struct):
    max_tokens: Any = None
    max_completion_tokens: Any = None
    max_output_tokens: Any = None
    n: Any = None


_ASKED = Decoder(_Asked)


def size_of(query: Query) -> Size:
    size = len(query.body) + sum(MEDIA_BYTES - len(each[0]) for each in _MEDIA.finditer(query.body))
    if query.parsed and query.parsed[0] == "embeddings":
        return Size(size, 0)
    with suppress(DecodeError, ValueError, RecursionError):
        asked = _ASKED.decode(query.body)
        for most in (asked.max_completion_tokens, asked.max_output_tokens, asked.max_tokens):
            if type(most) is int and most > 0:
                return Size(size, min(most * (asked.n if type(asked.n) is int and asked.n > 0 else 1), 10**12))
    return Size(size, None)


def rate_limits(headers: Mapping[str, str]) -> dict[str, RateLimit]:
    """Returns them by unit. Azure gives -1 for what it does not know, and a reset in plain seconds."""
    found = {}
    for unit in (TOKENS, REQUESTS):
        if (remaining := _number(headers.get(f"x-ratelimit-remaining-{unit}"))) is not None:
            parts = _DURATION.findall(headers.get(f"x-ratelimit-reset-{unit}", "")[:40])
            reset = min(LONGEST_RESET, sum(float(count) * _SECONDS[name] for count, name in parts))
            found[unit] = RateLimit(_number(headers.get(f"x-ratelimit-limit-{unit}")), remaining, reset or None)
    return found


def _number(text: str | None) -> float | None:
    with suppress(TypeError, ValueError):
        if isfinite(number := float(text)) and number >= 0:  # type: ignore[arg-type]
            return number
    return None

"""Reads the token counts in a reply of OpenAI's API: for chat, completions, embeddings or responses."""

from typing import Any

import msgspec

from inferbus_schemas.result import Usage

MAX_TOKENS = 2**40  # a count above this is a server's slip, and would swamp every sum


class _Reply(msgspec.Struct):
    usage: Any = None


_REPLY = msgspec.json.Decoder(_Reply)


def usage_in(body: bytes) -> Usage | None:
    """Returns the counts in a reply's `usage`, or None if it has none."""
    try:
        return as_usage(_REPLY.decode(body).usage)
    except (ValueError, RecursionError):
        return None


def as_usage(counts: Any) -> Usage | None:
    """Returns the counts in a `usage` object. `/v1/responses` calls them `input_tokens` and `output_tokens`."""
    if not isinstance(counts, dict):
        return None

    def count(*names: str) -> int:
        return next((each for name in names if type(each := counts.get(name)) is int and 0 < each < MAX_TOKENS), 0)

    read, written = count("prompt_tokens", "input_tokens"), count("completion_tokens", "output_tokens")
    total = max(count("total_tokens"), read + written)  # some servers count reasoning only in the total
    return Usage(read, written, total) if total else None

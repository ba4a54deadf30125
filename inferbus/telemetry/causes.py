"""Tells failures apart by their cause, though each message may hold its own ids and numbers."""

import re
from functools import lru_cache

_NUMBERED = re.compile(r"(?<!HTTP )\b[a-fA-F-]*\d[\w.,-]*")


@lru_cache(maxsize=1024)
def gist(message: str) -> str:
    """Returns a key that is equal for messages which differ only in numbers and ids. An HTTP status is kept."""
    return _NUMBERED.sub("#", message[:300])


def one_line(text: str, length: int = 500) -> str:
    """Returns text from a record or a server, fit for a terminal."""
    line = text[:length]
    return line if line.isprintable() else "".join(each if each.isprintable() else " " for each in line)


def counted(count: int, noun: str) -> str:
    """Returns words such as "1 record" or "2,000 records"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"

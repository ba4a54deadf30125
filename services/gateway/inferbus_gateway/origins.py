"""Keeps a page on another site from using a visitor's browser against the gateway. No I/O."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

# Addresses, and names that nobody can register and then point here.
_PRIVATE = re.compile(r"[\d.]+|\[.*\]|[^.]*|.*\.(localhost|svc|cluster\.local)")


def is_cross_site(headers: Mapping[str, str]) -> bool:
    """Says whether a call comes from another site's page.

    A browser says where a call comes from, and other clients say nothing.
    """
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("Host", "").lower()


def is_known_host(host: str, patterns: Sequence[str]) -> bool:
    """Says whether the gateway answers to a host name.

    With no tokens, a site could give its own name this address, and so count as the same origin.
    """
    return _is_known(host, tuple(patterns))


@lru_cache(maxsize=64)
def _is_known(host: str, patterns: tuple[str, ...]) -> bool:
    name = re.sub(r":\d*$", "", host.lower())
    return bool(_PRIVATE.fullmatch(name)) or any(fnmatchcase(name, each.lower()) for each in patterns)

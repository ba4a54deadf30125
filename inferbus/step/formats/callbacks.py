"""Whether a callback URL that arrived in a record may be called."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import httpx

from inferbus.errors import InvalidRequest

MAX_URL_LENGTH = 2048

# Servers disagree on what these mean in a path, so any of them could lead out of an allowed one.
_CLIMBS = re.compile(r"(^|/)\.\.?([/;]|$)|\\|%")


def check_callback(url: str, allowed: Iterable[str]) -> str:
    """Checks that a callback's URL is allowed.

    It is parsed by the library that will call it, so that the two cannot disagree on its host.
    """
    try:
        asked = httpx.URL(url) if len(url) <= MAX_URL_LENGTH else None
    except (httpx.InvalidURL, UnicodeError):
        asked = None
    if asked and not asked.userinfo and not _CLIMBS.search(unquote(asked.raw_path.decode().partition("?")[0])):
        for pattern in map(httpx.URL, allowed):
            if _is_under(asked, pattern):
                return url
    raise InvalidRequest("the callback URL is not allowed; the operator can add it to allow.callbacks")


def _is_under(asked: httpx.URL, pattern: httpx.URL) -> bool:
    host = unquote(pattern.host)
    same_host = asked.host.endswith(host[1:]) if host.startswith("*.") else asked.host == host
    same_place = (asked.scheme, asked.port) == (pattern.scheme, pattern.port)
    return same_host and same_place and f"{asked.path}/".startswith(f"{pattern.path.rstrip('/')}/")

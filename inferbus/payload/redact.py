"""Keeps credentials and stack traces out of results, dead letters and logs."""

import re
from collections.abc import Iterable

CREDENTIAL_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"})

_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]+")
_STACK_TRACE = re.compile(r"\(most recent call last\)|\n\tat |\nAt:\n")
_STACK_FRAME = re.compile(r"^(\s|At:$|Traceback \(most recent|During handling of|The above exception)")


def urls(text: str) -> str:
    """Removes the user, password and query string from every URL."""
    return _URL_SECRETS.sub("", text)


def secrets(text: str, known: Iterable[str]) -> str:
    for secret in sorted(known, key=len, reverse=True):
        # Replacing a value as short as "1" would garble the text, and hide nothing.
        if len(secret) >= 4:
            text = text.replace(secret, "***")
    return text


def stack_trace(text: str) -> str:
    """Keeps what a stack trace of Python, Java, Triton or TensorFlow says, without its frames."""
    if not _STACK_TRACE.search(text):
        return text
    said = [line for line in text.splitlines() if line and not _STACK_FRAME.match(line)]
    return " ".join(dict.fromkeys(said))

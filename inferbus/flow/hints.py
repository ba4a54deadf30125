"""Says what was probably meant by an expression that is wrong, or that reads what is not there."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from jmespath.exceptions import JMESPathError
from jmespath.lexer import Lexer

from inferbus.config.values import nearest

Path = tuple[str, ...]

NUMBERS = "write a number in backticks, as in `100`"

_QUOTED = re.compile(r"'[^']*'|`[^`]*`|\"[^\"]*\"")
_SLIPS = {
    r"(?<![=!<>])=(?!=)": "compare with ==",
    r"\s(and|or)\s|\bnot\s": "write && for and, || for or, and ! for not",
    r"[=<>,(:]\s*-?\d": NUMBERS,
}


def for_syntax(text: str) -> str:
    bare = _QUOTED.sub("x", text)
    return next((f"; {hint}" for slip, hint in _SLIPS.items() if re.search(slip, bare)), "")


def quoted_names(text: str) -> Iterator[str]:
    """The names that stand alone in double quotes, where a string may have been meant."""
    with suppress(JMESPathError):
        tokens: list[Any] = [{"type": "start"}, *Lexer().tokenize(text)]
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if (
                token["type"] == "quoted_identifier"
                and before["type"] != "dot"
                and after["type"] not in ("colon", "dot")
            ):
                yield token["value"]


def for_name(name: str, text: str, names: Collection[str]) -> str:
    if name in quoted_names(text):
        return f"for a string, write '{name}' in single quotes"
    if name.lower() in ("true", "false", "null", "none"):
        return "write true, false and null in backticks"
    if get_close_matches(name, names):
        return nearest(name, names)
    whole = "output" if "request" not in names and "output" in names else "request"
    return f"write {whole}.{name} for a field or '{name}' for a string, or {nearest(name, sorted(names))}"


def absence(known: Any, path: Path) -> tuple[str, bool] | None:
    """Words for the path's first field that its object lacks, and whether the object has one much like it."""
    for depth, name in enumerate(path):
        if not isinstance(known, dict) or (not depth and name not in known):
            return None
        if name not in known:
            close = get_close_matches(name, list(known)[:200], n=1, cutoff=0.8)
            hint = f"did you mean `{close[0]}`?" if close else f"it has: {', '.join(known):.200}"
            return f"`{'.'.join(path[:depth])}` has no field `{name}`; {hint}", bool(close)
        known = known[name]
    return None

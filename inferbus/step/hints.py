"""Says what was probably meant by an expression that is wrong, or that reads what is not there."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.lexer import Lexer

from inferbus.config.values import nearest
from inferbus.payload.exact import kind_of, name_in_message

Path = tuple[str, ...]

NUMBERS = "write a number in backticks, as in `100`"

_QUOTED = re.compile(r"'[^']*'|`[^`]*`|\"[^\"]*\"")
_KINDS = {
    "array": "a list",
    "array-number": "a list of numbers",
    "array-string": "a list of strings",
    "object": "an object",
    "expref": "an expression after &",
}
_SLIPS = {
    r"\w-\w|\.[\d@$]|[^\x00-\x7f]": 'put a name with other characters in double quotes, as in request."sale-date"',
    r"(?<![=!<>])=(?!=)": "compare with ==",
    r"\s(and|or)\s|\bnot\s": "write && for and, || for or, and ! for not",
    r"[=<>,(:]\s*-?\d": NUMBERS,
}


def for_syntax(text: str) -> str:
    bare = _QUOTED.sub("x", text)
    return next((f"; {hint}" for slip, hint in _SLIPS.items() if re.search(slip, bare)), "")


def quoted_names(text: str) -> Iterator[str]:
    """Yields the names that stand alone in double quotes, where a string may have been meant."""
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


def for_wrong_type(error: JMESPathTypeError, known: Any, paths: Collection[Path]) -> str:
    """Returns words for a function's wrong argument. They name its field and its type, and never its value."""
    wrong = error.current_value
    wanted = " or ".join(_KINDS.get(kind, f"a {kind}") for kind in error.expected_types)
    values = {".".join(path): value_at(known, path) for path in sorted(paths) if path}
    fields = [name for name, value in values.items() if value is wrong]
    fields += [name for name, value in values.items() if type(value) is list and any(each is wrong for each in value)]
    place = " or ".join(f"`{name}`" for name in fields or values)
    is_key = error.function_name == "sort_by" and "array" not in error.expected_types  # the error may hold its item
    given = "" if is_key else f", not {kind_of(wrong)}"
    return f"`{error.function_name}` takes {wanted}{given}" + (f"; check {place}" if place else "")


def value_at(known: Any, path: Path) -> Any:
    for name in path:
        known = known.get(name) if isinstance(known, dict) else None
    return known


def absence(known: Any, path: Path) -> tuple[str, bool] | None:
    """Words for the path's first field that its object lacks, and whether that is surely a slip."""
    for depth, name in enumerate(path):
        if known is None or (not depth and name not in known):
            return None
        if not isinstance(known, dict):
            holder = ".".join(path[:depth])
            holds_json = isinstance(known, str) and known.lstrip().startswith("{")
            hint = f"; write from_json({holder}).{'.'.join(path[depth:])}" if holds_json else ""
            return f"`{holder}` is {kind_of(known)}, which has no field `{name}`{hint}", holds_json
        if name not in known:
            names = dict.fromkeys(map(name_in_message, list(known)[:200]))
            close = get_close_matches(name, names, n=1, cutoff=0.8)
            hint = f"did you mean `{close[0]}`?" if close else f"it has: {', '.join(names):.200}"
            return f"`{'.'.join(path[:depth])}` has no field `{name}`; {hint}", bool(close)
        known = known[name]
    return None

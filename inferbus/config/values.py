"""The kinds of value that settings take."""

import re
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d+)?) ?([a-z]*)")
# Not `007` or `no`, which are as often text.
_BARE = re.compile(r"(?ai)'.*'|\".*\"|true|false|[-+]?(?:(?:0|[1-9]\d{0,99})(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,248}")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, coerce_numbers_to_str=True)


class Bare(str):
    """A value that YAML has not read as a string. It is text, unless its setting has no type to go by."""


def mark_if_bare(text: str) -> str:
    return Bare(text) if _BARE.fullmatch(text) else text


def unmarked(value: Any, *, typed: bool) -> Any:
    """Returns a value without its marks.

    With `typed`, unquoted text becomes the number or boolean that it looks like.
    """
    if isinstance(value, dict):
        return {name: unmarked(item, typed=typed) for name, item in value.items()}
    if isinstance(value, list):
        return [unmarked(item, typed=typed) for item in value]
    if not isinstance(value, Bare):
        return value
    if not typed:
        return str(value)
    if value[0] in "'\"":  # as a flag gives it
        return value[1:-1]
    return value.lower() == "true" if value.isalpha() else int(value) if value.lstrip("+-").isdigit() else float(value)


def key(default: Any, description: str) -> Any:
    return Field(default, description=description)


def secret(description: str) -> Any:
    return Field(None, description=description, repr=False)


def parse_duration(value: object) -> float:
    """Returns seconds. A bare number is refused, since `deadline: 500` could be meant in either unit."""
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if match and (match[2] in _SECONDS or float(match[1]) == 0):
        return float(match[1]) * _SECONDS.get(match[2], 0)
    raise ValueError(f"{value!r} is not a duration; give a number and a unit, such as 500ms, 30s, 5m or 1h")


def parse_time(text: str) -> int:
    """Returns epoch milliseconds. A time with no zone is refused."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2026-01-31T09:00Z") from None
    if not time.tzinfo:
        raise ValueError(f"{text!r} could be in any time zone; give a time and a zone, as in 2026-01-31T00:00Z")
    return round(time.timestamp() * 1000)


def parse_size(value: object) -> int:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if match and match[2] in _BYTES:
        return int(float(match[1]) * _BYTES[match[2]])
    raise ValueError(f"{value!r} is not a size; give bytes, or a number and a unit, such as 512KiB or 8MB")


def parse_percent(value: object) -> float:
    """A bare number is refused: `share: 0.5` could be meant as a half, or as half a percent."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?%|0", str(value).strip())
    if not match or float(match[1] or 0) > 100:
        raise ValueError(f"{value!r} is not a share; give a percentage from 0% to 100%, such as 5%")
    return float(match[1] or 0)


def _parse_concurrency(value: object) -> object:
    if value != "auto" and not (str(value).isdecimal() and int(str(value)) > 0):
        raise ValueError(f"{value!r} is not a whole number above 0, or `auto`")
    return value


def is_name(value: str) -> bool:
    """Whether the value is safe as a topic name and as a part of a URL."""
    return _NAME.fullmatch(value) is not None


def check_name(value: str) -> str:
    if not is_name(value):
        raise ValueError(f"{value!r} is not a valid name; use letters, digits, '_', '.' and '-'")
    return value


def is_import_path(value: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*", value) is not None


def _check_import_path(value: str) -> str:
    if not is_import_path(value):
        raise ValueError(f"{value!r} is not an import path; write it as package.module:name")
    return value


def _check_expression(value: object) -> object:
    if isinstance(value, dict | list):
        raise ValueError("put the expression in quotes, since YAML reads { and [ as its own")
    return value


def check_url(value: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    url = urlsplit(value)
    if url.scheme not in schemes or not url.hostname or url.port == 0 or not value.isprintable():
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ValueError(f"give a URL that starts with {starts}, such as http://127.0.0.1:8080")
    return value


def nearest(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    close = get_close_matches(word.lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"use one of: {', '.join(known)}"


_DURATION_SCHEMA = WithJsonSchema(
    {"anyOf": [{"type": "string", "pattern": "^([0-9.]+ ?(ms|s|m|h|d)|0)$"}, {"const": 0}]}
)
_SIZE_SCHEMA = WithJsonSchema({"type": ["string", "integer"], "pattern": "^[0-9.]+ ?(([KkMmGg][Ii]?)?[Bb])?$"})

Duration = Annotated[
    float, BeforeValidator(parse_duration), PlainSerializer(lambda seconds: f"{seconds:f}s"), _DURATION_SCHEMA
]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0), _SIZE_SCHEMA]
Percent = Annotated[
    float,
    BeforeValidator(parse_percent),
    PlainSerializer(lambda percent: f"{percent:f}%"),
    WithJsonSchema({"anyOf": [{"type": "string", "pattern": "^([0-9.]+ ?%|0)$"}, {"const": 0}]}),
]
Count = Annotated[int, Field(ge=1)]
Concurrency = Annotated[Count | Literal["auto"], BeforeValidator(_parse_concurrency)]
Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, AfterValidator(check_name)]
HttpUrl = Annotated[str, AfterValidator(lambda value: check_url(value))]
UrlPath = Annotated[str, Field(pattern=r"^/[!-~]*$")]
ImportPath = Annotated[str, AfterValidator(_check_import_path)]
ExpressionText = Annotated[str, BeforeValidator(_check_expression)]
Options = Annotated[dict[str, object], AfterValidator(lambda value: unmarked(value, typed=False))]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
HeaderValue = Annotated[str, BeforeValidator(lambda value: str(value).strip()), Field(pattern=r"^[ -~]*$")]

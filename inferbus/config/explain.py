"""Turns validation errors into lines that give the place, the fault and the nearest right spelling."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from inferbus.config.settings import Config
from inferbus.config.source import GivenValues, KeyPath
from inferbus.config.values import nearest

_INDENT = "; if this key belongs to the one above it, indent it further"
_EXAMPLES = {
    "source": ", such as {topic: orders}",
    "prompt": ', such as {user: "{{ request.text }}"}',
    "queues": ", such as {urgent: {priority: 1}, bulk: {priority: -1}}",
    "variants": ", such as {v2: {model: triage-2, share: 5%}}",
}


def explain(error: ValidationError, source: GivenValues) -> str:
    lines = []
    for details in error.errors():
        path = tuple(str(part) for part in details["loc"] if part != "[key]")
        parts = source.place_of(path), ".".join(path), _fault(details, path)
        lines.append(": ".join(part for part in parts if part))
    return "\n".join(lines)


def _fault(details: ErrorDetails, path: KeyPath) -> str:
    # The value itself is shown only where it cannot be a secret.
    match details["type"]:
        case "extra_forbidden":
            return f"unknown key; {nearest(path[-1], _keys_at(Config, path[:-1]))}"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            return f"unknown value {details['input']!r}; {nearest(str(details['input']), choices)}"
        case "missing":
            return "this key is required"
        case "model_type" | "dict_type":
            hint = next((_EXAMPLES[key] for key in path[-1:] if key in _EXAMPLES), _INDENT)
            return f"expected keys with values here{hint}"
        case "path_not_file" if isinstance(details["input"], str) and path[-1].endswith("schema"):
            return f"there is no file {details['input']} in the working folder"
        case "list_type":
            return "expected a list here, such as [a, b]"
        case "int_parsing":
            return f"{details['input']!r} is not a whole number"
        case _:
            return details["msg"].removeprefix("Value error, ").replace("Input should", "it should")


def _keys_at(annotation: Any, path: KeyPath) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        if not path:
            yield from fields
        elif path[0] in fields:
            yield from _keys_at(fields[path[0]].annotation, path[1:])
    elif get_origin(annotation) in (dict, list):
        yield from _keys_at(get_args(annotation)[-1], path[1:])
    else:
        for member in get_args(annotation):
            yield from _keys_at(member, path)

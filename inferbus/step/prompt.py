"""`prompt`: makes a chat request from templates, in place of an `input` expression."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from inferbus.config.prompt import ROLES, PromptSettings
from inferbus.config.source import read_text
from inferbus.errors import ConfigError, missing_extra
from inferbus.registry.schemas import Codec, Definition
from inferbus.step.expressions import Expression


class Prompt(Expression):
    def __init__(self, settings: PromptSettings, place: str, names: Collection[str]) -> None:
        """Reads its files, and raises ConfigError for a template or a schema that is wrong."""
        try:
            from inferbus.step.templates import Template
        except ImportError:
            raise missing_extra("`prompt`", "prompts") from None
        self.place = place
        self._templates = {}
        for role in ROLES:
            file = getattr(settings, f"{role}_file")
            if text := read_text(file) if file else getattr(settings, role):
                self._templates[role] = Template(text, f"{place}.{role}{'_file' if file else ''}", names)
        self.paths = {path for template in self._templates.values() for path in template.paths}
        if not self.paths:
            raise ConfigError(
                f"{place}: it reads nothing, so every request would get the same prompt; write a field as "
                "{{ request.text }}, and name a file with `user_file`"
            )
        self._parameters = settings.parameters
        if checked := answer_schema(settings, place):
            asked = {"name": "answer", "schema": checked[0], "strict": _is_strict(checked[0])}
            self._parameters = {"response_format": {"type": "json_schema", "json_schema": asked}} | self._parameters

    def value(self, known: dict[str, Any]) -> Any:
        messages = [{"role": role, "content": template.render(known)} for role, template in self._templates.items()]
        return {"messages": messages, **self._parameters}


def answer_schema(settings: PromptSettings, place: str = "prompt") -> tuple[dict[str, Any], Codec] | None:
    """Returns the schema, if there is one, and what checks a value against it. Raises ConfigError."""
    if not (given := settings.answer_schema):
        return None
    try:
        from inferbus.registry.json_schema import JsonSchema
    except ImportError:
        raise missing_extra("a prompt's `schema`", "prompts") from None
    try:
        schema = json.loads(read_text(given)) if isinstance(given, Path) else given
        if not isinstance(schema, dict):
            raise ValueError("it is not an object")
        return schema, JsonSchema(Definition("JSON", json.dumps(schema)))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{place}.schema is not a JSON Schema: {error!s:.300}") from None


def _is_strict(schema: dict[str, Any]) -> bool:
    """OpenAI enforces a schema only if asked to be strict, and refuses that unless each object is closed and whole."""

    def is_closed(part: Any) -> bool:
        if isinstance(part, list):
            return all(map(is_closed, part))
        if not isinstance(part, dict):
            return True
        if part.get("type") == "object" or isinstance(part.get("properties"), dict):
            required, fields = part.get("required", []), part.get("properties", {})
            if part.get("additionalProperties") is not False or any(name not in required for name in fields):
                return False
            return all(map(is_closed, [*fields.values(), part.get("$defs"), part.get("definitions")]))
        return not part.keys() & {"allOf", "oneOf", "not", "if"} and all(map(is_closed, part.values()))

    return schema.get("type") == "object" and is_closed(schema)

"""JSON Schema. What is read is plain JSON, and what is written is checked first."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft7Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7

from inferbus.payload import exact, jsontext
from inferbus.registry.schemas import Definition


class JsonSchema:
    def __init__(self, definition: Definition, message: str | None = None) -> None:
        schema = json.loads(definition.text)
        validator = validator_for(schema, Draft7Validator)
        try:
            validator.check_schema(schema)
        except SchemaError as error:
            raise ValueError(error.message) from None
        # A registry of our own, so that no `$ref` is fetched from the web.
        self._validator = validator(schema, registry=Registry().with_resources(_resources(definition)))

    def read(self, payload: bytes) -> Any:
        jsontext.check_depth(payload)
        return exact.loads(payload)

    def write(self, value: Any) -> bytes:
        text = jsontext.strict_line(exact.dumps(value))
        try:
            misfit = best_match(self._validator.iter_errors(jsontext.loads(text)))
        except Unresolvable as error:
            raise ValueError(f"the schema refers to {error.ref}, which the registry does not give") from None
        if misfit:
            place = ".".join(map(exact.name_in_message, misfit.absolute_path))
            raise ValueError(f"`{place}` {_words(misfit)}" if place else f"it {_words(misfit)}")
        return text


def _words(misfit: ValidationError) -> str:
    """Says which rule a value breaks. The validator's own message would quote the value."""
    rule, schema = misfit.validator, misfit.schema
    value: Any = misfit.instance
    wanted: Any = misfit.validator_value
    if rule == "required" and isinstance(wanted, list):
        return f"lacks the required field `{next(name for name in wanted if name not in value)}`"
    if rule == "additionalProperties" and isinstance(schema, dict) and "patternProperties" not in schema:
        name = next(name for name in value if name not in schema.get("properties", ()))
        return f"has the field `{exact.name_in_message(name)}`, which is not in the schema"
    return f"is {exact.kind_of(value)} that breaks the rule {json.dumps({rule: wanted} if rule else schema):.150}"


def _resources(definition: Definition) -> Iterator[tuple[str, Resource[Any]]]:
    for name, reference in definition.references.items():
        yield name, Resource.from_contents(json.loads(reference.text), DRAFT7)
        yield from _resources(reference)

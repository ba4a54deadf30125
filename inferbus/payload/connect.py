"""Kafka Connect's JSON with a schema, `{"schema": …, "payload": …}`, in which a decimal is written as base64."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

from inferbus.errors import InvalidRequest
from inferbus.payload import exact

DECIMAL = "org.apache.kafka.connect.data.Decimal"

Readers = Mapping[str, Callable[[Any], Any]]

_DECIMAL_IN_TEXT = DECIMAL.encode()


def has_decimals(text: bytes, value: Any) -> bool:
    return type(value) is dict and "schema" in value and "payload" in value and _DECIMAL_IN_TEXT in text


def with_numbers(envelope: dict[str, Any]) -> dict[str, Any]:
    """Returns it with each decimal as a number, which Connect reads too."""
    return envelope | {"payload": values_of(envelope["schema"], envelope["payload"], {})}


def values_of(schema: Any, payload: Any, readers: Readers) -> Any:
    """Returns the payload with each decimal as a number, and each type that `readers` names as that reads it."""
    try:
        return _read(schema, payload, readers)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InvalidRequest("its `payload` does not fit the decimals of its `schema`; check its producer") from None


def _read(schema: Any, value: Any, readers: Readers) -> Any:
    if schema.get("name") in readers:
        return readers[schema["name"]](value)
    if schema.get("name") == DECIMAL and type(value) is str:
        return exact.decimal(base64.b64decode(value, validate=True), int(schema["parameters"]["scale"]))
    match schema["type"], value:
        case "struct", dict():
            fields = {field["field"]: field for field in schema["fields"]}
            return {
                name: _read(fields[name], each, readers) if name in fields else each for name, each in value.items()
            }
        case "array", list():
            return [_read(schema["items"], each, readers) for each in value]
        case "map", dict():
            return {name: _read(schema["values"], each, readers) for name, each in value.items()}
        case "map", list():  # whose keys are not strings
            return [
                [_read(schema["keys"], key, readers), _read(schema["values"], each, readers)] for key, each in value
            ]
    return value

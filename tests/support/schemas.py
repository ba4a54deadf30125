"""Checks real records against the shipped schemas."""

import json
from functools import cache
from pathlib import Path

import jsonschema
import yaml

SCHEMAS = Path(__file__).parents[2] / "schemas"
CHANNELS = yaml.safe_load((SCHEMAS / "asyncapi.yaml").read_text())["channels"]


@cache
def validator(file):
    """Checking a schema takes far longer than checking a value against it, so it is done once."""
    schema = json.loads((SCHEMAS / file).read_text())
    (kind := jsonschema.validators.validator_for(schema)).check_schema(schema)
    return kind(schema)


def check_records(channel, records):
    """Through the AsyncAPI document, so that its references are checked too."""
    message = CHANNELS[channel]["messages"]["record"]
    assert records
    for record in records:
        if "$ref" in message["payload"]:
            validator(message["payload"]["$ref"]).validate(record.json)
        named = {name for name in record.headers if name.startswith("inferbus-")}
        assert (
            "headers" not in message
            or named - {"inferbus-arrival", "inferbus-deadline"} <= message["headers"]["properties"].keys()
        )

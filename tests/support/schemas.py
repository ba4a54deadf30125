"""Checks real records against the shipped schemas."""

import json
from pathlib import Path

import jsonschema
import yaml

SCHEMAS = Path(__file__).parents[2] / "schemas"
CHANNELS = yaml.safe_load((SCHEMAS / "asyncapi.yaml").read_text())["channels"]


def check_records(channel, records):
    """Through the AsyncAPI document, so that its references are checked too."""
    message = CHANNELS[channel]["messages"]["record"]
    assert records
    for record in records:
        if "$ref" in message["payload"]:
            jsonschema.validate(record.json, json.loads((SCHEMAS / message["payload"]["$ref"]).read_text()))
        named = {name for name in record.headers if name.startswith("inferbus-")}
        assert (
            "headers" not in message
            or named - {"inferbus-arrival", "inferbus-deadline"} <= message["headers"]["properties"].keys()
        )

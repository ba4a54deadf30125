"""Writes every file that is derived from the code: `make generate`. A test fails when one is stale."""

import json
from pathlib import Path

ROOT = Path(__file__).parent.parent


def as_json(value: object) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"

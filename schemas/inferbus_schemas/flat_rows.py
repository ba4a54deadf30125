"""An outcome as a flat row, for sinks that write tables. Format 1. It only gains optional columns."""

from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import fields


class FlatRow(Struct, gc=False):
    id: str
    status: str
    model: str
    request_key: str | None
    output: str | None  # as JSON text
    output_ref: str | None
    content_type: str | None
    error_code: str | None
    error_message: str | None
    error_stage: str | None
    http_status: int | None
    attempts: int
    arrival_ms: int
    finished_ms: int
    late: bool
    timings: str  # as JSON text


def _column(name: str, annotation: Any) -> dict[str, object]:
    kind, *optional = get_args(annotation) or (annotation,)
    return {"field": name, "type": {str: "string", int: "int64", bool: "boolean"}[kind], "optional": bool(optional)}


CONNECT_SCHEMA = {
    "type": "struct",
    "name": "inferbus.Row",
    "version": 1,
    "fields": [_column(field.name, field.type) for field in fields(FlatRow)],
}


class Envelope(Struct, gc=False):
    """The form that Kafka Connect's JsonConverter reads."""

    schema: Any
    payload: FlatRow

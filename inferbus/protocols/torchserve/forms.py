"""The three forms of a body, raw, V1 and V2, to and from a plain list of rows."""

import base64
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Raw

from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Reply, parse_request
from inferbus.transport.faults import Cause, Fault

Instance = Reply  # a body with its type, going in either direction


class Asked(NamedTuple):
    form: Literal["raw", "v1", "v2"]
    rows: list[Instance]
    id: str | None = None


def read(body: bytes, content_type: str, *, translate: bool) -> Asked:
    if media.kind_of(content_type) == "json":
        parse_request(body, jsontext.ANY)
        fields = jsontext.decode(body, jsontext.OBJECT) if translate and body.lstrip().startswith(b"{") else {}
        if bytes(fields.get("instances", b"")).startswith(b"["):
            return Asked("v1", [_json(row) for row in jsontext.ARRAY.decode(fields["instances"])])
        if b'"datatype"' in bytes(fields.get("inputs", b"")):
            return _read_v2(jsontext.loads(body))
    return Asked("raw", [Instance(body, content_type)])


def answer(asked: Asked, rows: list[Instance], model: str, method: str) -> Reply:
    if asked.form == "raw":
        return rows[0]
    if asked.form == "v1":
        field = "explanations" if method == "explain" else "predictions"
        return Reply(jsontext.encode({field: [as_json(row) for row in rows]}), media.JSON)
    identity = {"model_name": model} | ({} if asked.id is None else {"id": asked.id})
    return Reply(jsontext.dumps(identity | {"outputs": tensors_of(rows, "output-0")}), media.JSON)


def as_json(row: Instance) -> Any:
    match media.kind_of(media.type_in_result(row.body, row.content_type)):
        case "json":
            return Raw(jsontext.compact(row.body))
        case "text":
            return media.as_text(row.body, row.content_type) or row.body.decode(errors="replace")
        case "binary":
            return {"b64": base64.b64encode(row.body).decode()}


def for_handler(row: Instance) -> Instance:
    """Returns what a handler expects of one row: text and {"b64": …} as their own bytes, and all else as JSON."""
    if row.content_type != media.JSON or not (row.body.startswith(b'"') or b'"b64"' in row.body[:20]):
        return row
    try:
        match jsontext.loads(row.body):
            case str(text):
                return Instance(text.encode(), media.TEXT)
            case {"b64": str(encoded), **others} if not others:
                return Instance(base64.b64decode(encoded, validate=True), media.BINARY)
    except ValueError as error:
        raise Fault(Cause.REJECTED, f"an instance is not valid text or base64: {error}") from None
    return row


def tensors_of(rows: list[Instance], name: str) -> list[dict[str, Any]]:
    """Returns one V2 tensor, or one for each field if all rows are objects with the same fields."""
    values = [jsontext.loads(jsontext.encode(as_json(row))) for row in rows]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return [_tensor(field, [value[field] for value in values]) for field in values[0]]
    return [_tensor(name, values)]


def rows_of(tensors: list[dict[str, Any]], count: int) -> list[Instance]:
    """Returns the rows of tensors, which may have been flattened. Raises ValueError if they have no such rows."""
    columns = {}
    for tensor in tensors:
        cells = np.array(tensor["data"], object).reshape(tensor["shape"])
        if cells.shape[:1] != (count,):
            cells = cells.reshape(count, -1)
        if tensor["datatype"] == "BYTES" and cells.size == count:
            cells = cells.reshape(count)
        encoded = (tensor.get("parameters") or {}).get("content_type") == "base64"
        columns[tensor["name"]] = [{"b64": cell} if encoded else cell for cell in cells.tolist()]
    rows = zip(*columns.values(), strict=True)
    return [
        Instance(jsontext.dumps(row[0] if len(row) == 1 else dict(zip(columns, row, strict=True))), media.JSON)
        for row in rows
    ]


def _read_v2(request: dict[str, Any]) -> Asked:
    try:
        return Asked("v2", rows_of(request["inputs"], request["inputs"][0]["shape"][0]), request.get("id"))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InvalidRequest(f"each V2 input needs a name, and data that fills its shape: {error}") from None


def _tensor(name: str, values: list[Any]) -> dict[str, Any]:
    cells = np.array(values, object)
    kinds = set(map(type, cells.flat))
    if kinds not in ({bool}, {int}, {float}, {int, float}, {str}):
        return {
            "name": name,
            "shape": [len(values)],
            "datatype": "BYTES",
            "data": [jsontext.dumps(v).decode() for v in values],
        }
    datatype = "BYTES" if str in kinds else "FP64" if float in kinds else "BOOL" if bool in kinds else "INT64"
    return {"name": name, "shape": list(cells.shape), "datatype": datatype, "data": cells.ravel().tolist()}


def _json(row: Raw) -> Instance:
    return Instance(jsontext.unmask(bytes(row)), media.JSON)

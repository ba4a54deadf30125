"""Merging and splitting of Seldon messages in JSON. Only `data` has rows: as ndarray, tensor or tftensor."""

import base64
from collections.abc import Collection, Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.json import Decoder

from inferbus.payload import jsontext, media
from inferbus.protocols import rows
from inferbus.protocols.base import (
    Query,
    Reply,
    Target,
    Unsplittable,
    is_shared,
    not_shared,
    parse_reply,
    parse_request,
    share_out,
)

_SHAPE = Decoder(list[int])
_DEFINED_IN_META = "puid", "routing", "requestPath", "metrics"
_ITEM_BYTES = {"8": 1, "BOOL": 1, "16": 2, "HALF": 2, "32": 4, "FLOAT": 4, "64": 8, "DOUBLE": 8}


class _Table(NamedTuple):
    """The rows of a `data` field, whichever form they came in."""

    form: str
    rows: int
    row_shape: tuple[int, ...]
    values: Sequence[Any]  # flat, with the same number for each row
    dtype: str = ""  # of a tftensor
    field: str = ""  # of a tftensor, the one that holds the values


class _Parsed(NamedTuple):
    table: _Table
    data: dict[str, Raw]  # without the rows
    meta: dict[str, Raw]  # without the puid
    puid: Raw | None


def prepare(target: Target, body: bytes, *, mergeable: bool) -> Query:
    fields = parse_request(body, jsontext.OBJECT, 'a Seldon message such as {"data": {"ndarray": […]}}')
    query = Query(target, body, media.JSON)
    if not mergeable or target.method != "predict" or fields.keys() - {"meta"} != {"data"}:
        return query
    try:
        data, meta = jsontext.decode(fields["data"], jsontext.OBJECT), _meta(fields)
        table = _take_table(data)
    except (ValueError, LookupError, TypeError):
        return query
    puid = meta.pop("puid", None)
    kind: Hashable = table.form, table.row_shape, table.dtype, table.field
    if table.form != "tftensor":  # which alone names its type
        if rows.may_be_rounded(array := jsontext.encode(table.values)):
            return query
        kind = kind, rows.row_type(array, table.rows)
    query.group = kind, jsontext.encode([data, meta])
    query.rows, query.parsed = table.rows, _Parsed(table, data, meta, puid)
    return query


def merge(queries: Sequence[Query]) -> Query:
    first: _Parsed = queries[0].parsed
    parts = [query.parsed.table.values for query in queries]
    values = b"".join(parts) if isinstance(parts[0], bytes) else [value for part in parts for value in part]
    message = {"data": first.data | _render(first.table, sum(query.rows for query in queries), values)}
    return Query(queries[0].target, jsontext.encode(message | ({"meta": first.meta} if first.meta else {})), media.JSON)


def split(reply: Reply, queries: Sequence[Query], shared_fields: Collection[str] = ()) -> list[Reply]:
    fields = parse_reply(reply, jsontext.OBJECT)
    try:
        data, meta = jsontext.decode(fields["data"], jsontext.OBJECT), _meta(fields)
        table = _take_table(data)
    except (ValueError, LookupError, TypeError):
        raise Unsplittable("it has no `data` with rows") from None
    if table.rows != sum(query.rows for query in queries):
        raise Unsplittable(f"it has {table.rows} rows")
    for name, value in rows.members(meta.get("tags", b""), "meta.tags.").items():
        if b"[" in rows.skeleton(value) and not is_shared(name, shared_fields):
            raise not_shared(name, "holds a list, which may belong to the rows")
    replies = []
    for query, values in zip(queries, share_out(table.values, queries, len(table.values) // table.rows), strict=True):
        own: dict[str, object] = {**fields, "data": data | _render(table, query.rows, values)}
        if query.parsed.puid:
            own["meta"] = meta | {"puid": query.parsed.puid}
        replies.append(Reply(jsontext.encode(own), reply.content_type))
    return replies


def other_fields(reply: Reply) -> dict[str, bytes]:
    fields = rows.members(reply.body)
    data, meta = fields.pop("data", b""), rows.members(fields.pop("meta", b""), "meta.", _DEFINED_IN_META)
    tags = rows.members(meta.pop("meta.tags", b""), "meta.tags.")
    return fields | meta | tags | rows.members(data, "data.", ("names", "ndarray", "tensor", "tftensor"))


def _meta(fields: dict[str, Raw]) -> dict[str, Raw]:
    return jsontext.decode(fields["meta"], jsontext.OBJECT) if "meta" in fields else {}


def _take_table(data: dict[str, Raw]) -> _Table:
    if "ndarray" in data:
        items = jsontext.decode(data.pop("ndarray"), jsontext.ARRAY)
        # A flat list of numbers may be one row or many, and only the model knows which.
        if not bytes(items[0]).startswith((b"[", b'"', b"{")):
            raise ValueError("its ndarray is flat")
        return _Table("ndarray", len(items), (), items)
    if "tensor" in data:
        tensor = jsontext.decode(data.pop("tensor"), jsontext.OBJECT)
        shape, values = jsontext.decode(tensor["shape"], _SHAPE), jsontext.decode(tensor["values"], jsontext.ARRAY)
        return _checked(_Table("tensor", shape[0], tuple(shape[1:]), values), 1)
    tensor = jsontext.decode(data.pop("tftensor"), jsontext.OBJECT)
    shape = [int(dim["size"]) for dim in jsontext.loads(bytes(tensor.pop("tensorShape")))["dim"]]
    dtype = str(jsontext.loads(bytes(tensor.pop("dtype"))))
    ((field, content),) = tensor.items()
    table = _Table("tftensor", shape[0], tuple(shape[1:]), [], dtype, field)
    if field != "tensorContent":
        return _checked(table._replace(values=jsontext.decode(content, jsontext.ARRAY)), 1)
    item_bytes = next((size for ending, size in _ITEM_BYTES.items() if dtype.endswith(ending)), 0)
    return _checked(table._replace(values=base64.b64decode(jsontext.loads(bytes(content)))), item_bytes)


def _checked(table: _Table, per_cell: int) -> _Table:
    cells = table.rows * prod(table.row_shape)
    if min(table.rows, *table.row_shape, per_cell) < 1 or len(table.values) != cells * per_cell:
        raise ValueError("its values do not fill its shape")
    return table


def _render(like: _Table, count: int, values: Sequence[Any]) -> dict[str, Any]:
    shape = [count, *like.row_shape]
    if like.form == "ndarray":
        return {"ndarray": values}
    if like.form == "tensor":
        return {"tensor": {"shape": shape, "values": values}}
    dims = [{"size": str(size)} for size in shape]
    return {"tftensor": {"dtype": like.dtype, "tensorShape": {"dim": dims}, like.field: values}}  # bytes become base64

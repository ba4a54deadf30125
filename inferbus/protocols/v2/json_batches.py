"""Merging and splitting of V2 messages in JSON, without parsing their values."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from math import prod
from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from inferbus.payload import jsontext, media
from inferbus.protocols import rows
from inferbus.protocols.base import Query, Reply, Target, Unsplittable, parse_reply, parse_request, share_out

EXAMPLE = 'a V2 request such as {"inputs": [{"name", "shape", "datatype", "data"}]}'
SEQUENCE = "sequence_id"  # a request with this parameter changes the model's state, so it is never merged
# Those of a reply that the protocol's extensions define, and which say nothing of any request's content.
DEFINED_PARAMETERS = "content_type", SEQUENCE, "sequence_start", "sequence_end", "triton_final_response"


class _Tensor(Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    shape: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=32)]
    datatype: str
    data: Raw
    parameters: Raw = Raw()


class _Request(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A request that is understood well enough to merge. Any other goes alone, for the server to judge."""

    inputs: Annotated[list[_Tensor], Meta(min_length=1)]
    id: str | None = None
    parameters: Raw = Raw()
    outputs: Raw = Raw()


_REQUEST = Decoder(_Request)
_TENSORS = Decoder(list[dict[str, Raw]])
_SHAPE = Decoder(list[int])


def prepare_json(target: Target, body: bytes, *, mergeable: bool) -> Query:
    if mergeable:
        try:
            request = jsontext.decode(body, _REQUEST)
        except jsontext.NotJson:
            pass
        else:
            return Query(target, body, media.JSON, _group(target, request), request.inputs[0].shape[0], request)
    parse_request(body, jsontext.OBJECT, EXAMPLE)
    return Query(target, body, media.JSON)


def _group(target: Target, request: _Request) -> Hashable | None:
    if SEQUENCE.encode() in (parameters := bytes(request.parameters)):
        return None
    group: list[Hashable] = [target, parameters, bytes(request.outputs)]
    count = request.inputs[0].shape[0]
    for tensor in request.inputs:
        data = bytes(tensor.data)
        # Without this check, a short request and a long one would add up and shift each other's rows.
        if tensor.shape[0] != count or _count_values(data) != prod(tensor.shape) or rows.may_be_rounded(data):
            return None
        layout = (rows.skeleton(data).count(b"[") - 1) // count
        group += tensor.name, tensor.datatype, *tensor.shape[1:], bytes(tensor.parameters), layout
    return tuple(group)


def _count_values(data: bytes) -> int:
    if not data.startswith(b"[") or not data.strip(b"[] \t\r\n"):
        return 0
    return rows.skeleton(data).count(b",") + 1


def merge_json(queries: Sequence[Query]) -> Query:
    first: _Request = queries[0].parsed
    count = sum(query.rows for query in queries)
    inputs = [
        _Tensor(
            tensor.name,
            [count, *tensor.shape[1:]],
            tensor.datatype,
            rows.concatenate(bytes(query.parsed.inputs[index].data) for query in queries),
            tensor.parameters,
        )
        for index, tensor in enumerate(first.inputs)
    ]
    merged = _Request(inputs, None, first.parameters, first.outputs)
    return Query(queries[0].target, jsontext.encode(merged), media.JSON)


def split_json(reply: Reply, queries: Sequence[Query]) -> list[Reply]:
    fields = parse_reply(reply, jsontext.OBJECT)
    try:
        tensors = [_split_tensor(tensor, queries) for tensor in jsontext.decode(fields["outputs"], _TENSORS)]
    except (KeyError, jsontext.NotJson) as error:
        raise Unsplittable(f"it is not a V2 response: {error}") from None
    replies = []
    for index, query in enumerate(queries):
        own: dict[str, object] = {**fields, "outputs": [parts[index] for parts in tensors]}
        if query.parsed.id is not None:
            own["id"] = query.parsed.id
        replies.append(Reply(jsontext.encode(own), reply.content_type))
    return replies


def other_fields_of_json(body: bytes) -> dict[str, bytes]:
    fields = rows.members(body, but=("model_name", "model_version", "id"))
    outputs = fields.pop("outputs", b"[]")
    fields |= rows.members(fields.pop("parameters", b""), "parameters.", DEFINED_PARAMETERS)
    with suppress(jsontext.NotJson):
        for tensor in jsontext.decode(outputs, _TENSORS):
            prefix = f"outputs.{bytes(tensor.get('name', b'')).decode()[1:-1]}."
            fields |= rows.members(tensor.get("parameters", b""), f"{prefix}parameters.", DEFINED_PARAMETERS)
            fields |= {prefix + name: bytes(tensor[name]) for name in tensor.keys() - _Tensor.__struct_fields__}
    return fields


def _split_tensor(tensor: dict[str, Raw], queries: Sequence[Query]) -> list[dict[str, object]]:
    shape = jsontext.decode(tensor["shape"], _SHAPE)
    count = sum(query.rows for query in queries)
    if shape[:1] != [count]:
        raise Unsplittable(f"an output has shape {shape} for {count} rows")
    data = jsontext.decode(tensor["data"], jsontext.ARRAY)
    nested = bool(data) and bytes(data[0]).startswith(b"[")
    parts = share_out(data, queries, 1 if nested else prod(shape[1:]))
    return [
        {**tensor, "shape": [query.rows, *shape[1:]], "data": part} for query, part in zip(queries, parts, strict=True)
    ]

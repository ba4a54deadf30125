"""Merging and splitting of V2 messages in protobuf, with raw or typed contents."""

from collections.abc import Hashable, Sequence
from math import prod

from inferbus.protocols.base import Query, Unsplittable, share_out
from inferbus.protocols.v2 import tensors
from inferbus.protocols.v2.codec import Message, typed_values
from inferbus.protocols.v2.json_batches import SEQUENCE
from inferbus_schemas.protos.v2_pb2 import InferRequest, InferResponse, Tensor


def group_of(request: InferRequest) -> Hashable | None:
    """Returns everything about a request but its id and its rows, or None if its tensors do not line up."""
    if not request.tensors or len(request.raw) not in (0, len(request.tensors)) or SEQUENCE in request.parameters:
        return None
    count = request.tensors[0].shape[:1]
    outline = InferRequest(parameters=request.parameters, wanted=request.wanted)
    for index, tensor in enumerate(request.tensors):
        try:
            if tensor.shape[:1] != count or min(tensor.shape) < 1 or _count(request, index) != prod(tensor.shape):
                return None
        except ValueError:
            return None
        outline.tensors.append(_outline(tensor, 0))
    return outline.SerializeToString(deterministic=True), bool(request.raw)


def merge(queries: Sequence[Query]) -> InferRequest:
    requests: list[InferRequest] = [query.parsed for query in queries]
    first, count = requests[0], sum(query.rows for query in queries)
    merged = InferRequest(
        model_name=first.model_name, model_version=first.model_version, parameters=first.parameters, wanted=first.wanted
    )
    for index, tensor in enumerate(first.tensors):
        merged.tensors.append(_outline(tensor, count))
        if first.raw:
            merged.raw.append(b"".join([request.raw[index] for request in requests]))
        else:
            for request in requests:
                merged.tensors[index].contents.MergeFrom(request.tensors[index].contents)
    return merged


def split(response: InferResponse, queries: Sequence[Query]) -> list[InferResponse]:
    count = sum(query.rows for query in queries)
    parts = [
        InferResponse(
            model_name=response.model_name,
            model_version=response.model_version,
            id=query.parsed.id or response.id,
            parameters=response.parameters,
            tensors=[_outline(tensor, query.rows) for tensor in response.tensors],
        )
        for query in queries
    ]
    for index, tensor in enumerate(response.tensors):
        if tensor.shape[:1] != [count]:
            raise Unsplittable(f"an output has shape {list(tensor.shape)} for {count} rows")
        try:
            _share_tensor(response, index, parts, queries)
        except (ValueError, IndexError) as error:
            raise Unsplittable(str(error)) from None
    return parts


def _share_tensor(response: InferResponse, index: int, parts: list[InferResponse], queries: Sequence[Query]) -> None:
    tensor = response.tensors[index]
    per_row = prod(tensor.shape[1:])
    if not response.raw:
        field, values = typed_values(tensor)
        for part, share in zip(parts, share_out(values, queries, per_row), strict=True):
            getattr(part.tensors[index].contents, field).extend(share)
    elif tensor.datatype == "BYTES":
        for part, texts in zip(
            parts, share_out(tensors.split_bytes(response.raw[index]), queries, per_row), strict=True
        ):
            part.raw.append(tensors.join_bytes(texts))
    else:
        row_bytes = per_row * tensors.item_size(tensor.datatype)
        for part, raw in zip(parts, share_out(response.raw[index], queries, row_bytes), strict=True):
            part.raw.append(bytes(raw))


def _count(message: Message, index: int) -> int:
    tensor = message.tensors[index]
    return tensors.count_in(tensor.datatype, message.raw[index]) if message.raw else len(typed_values(tensor)[1])


def _outline(tensor: Tensor, rows: int) -> Tensor:
    shape = [rows, *tensor.shape[1:]]
    return Tensor(name=tensor.name, datatype=tensor.datatype, shape=shape, parameters=tensor.parameters)

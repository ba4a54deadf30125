"""The binary tensor extension: over HTTP, a JSON header and then each tensor's raw bytes."""

import base64
import re
from typing import Any

from inferbus.payload import jsontext, media
from inferbus.protocols.v2 import codec, tensors
from inferbus_schemas.protos.v2_pb2 import InferRequest, InferResponse, Tensor

_WHITE_SPACE = re.compile(rb"\s+")


def request_to_binary(request: InferRequest) -> tuple[bytes, int]:
    """Returns the body, and the length of its header. It asks for binary outputs, too."""
    fields = codec.request_fields(request)
    fields["parameters"] = {**fields.get("parameters", {}), "binary_data_output": True}
    with codec.blaming_the_request("a V2 request"):
        return _to_binary(request, fields, "inputs")


def response_to_binary(response: InferResponse) -> tuple[bytes, int]:
    return _to_binary(response, codec.response_fields(response), "outputs")


def _to_binary(message: codec.Message, fields: dict[str, Any], side: str) -> tuple[bytes, int]:
    raws = [codec.raw_of(message, index) for index in range(len(message.tensors))]
    sized = zip(message.tensors, raws, strict=True)
    header = jsontext.encode(
        fields | {side: [codec.outline_of(each, {codec.BINARY_SIZE: len(raw)}) for each, raw in sized]}
    )
    return b"".join([header, *raws]), len(header)


def has_binary_strings(request: InferRequest) -> bool:
    with codec.blaming_the_request("a V2 request"):
        texts = (index for index, tensor in enumerate(request.tensors) if tensor.datatype == "BYTES")
        return not all(media.is_utf8(each) for index in texts for each in codec.strings_of(request, index))


def has_base64(request: InferRequest) -> bool:
    return any(map(_is_base64, request.tensors))


def _is_base64(tensor: Tensor) -> bool:
    mark = tensor.parameters.get("content_type") if tensor.datatype == "BYTES" else None
    return mark is not None and mark.string_param == "base64"


def decode_base64(request: InferRequest) -> None:
    """Gives `BYTES` that are marked as base64 their own bytes back, for a server that ignores the mark."""
    for index, tensor in enumerate(request.tensors):
        if _is_base64(tensor):
            with codec.blaming_the_request(f"base64 in the tensor `{tensor.name[:80]}`"):
                values = [_WHITE_SPACE.sub(b"", value) for value in codec.strings_of(request, index)]
                values = [base64.b64decode(value, validate=True) for value in values]
            if request.raw:
                request.raw[index] = tensors.join_bytes(values)
            else:
                tensor.contents.bytes_contents[:] = values
            del tensor.parameters["content_type"]

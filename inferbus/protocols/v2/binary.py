"""The binary tensor extension: over HTTP, a JSON header and then each tensor's raw bytes."""

import base64
import re

from inferbus.payload import jsontext, media
from inferbus.protocols.v2 import codec, tensors
from inferbus_schemas.protos.v2_pb2 import InferRequest

_WHITE_SPACE = re.compile(rb"\s+")


def request_to_binary(request: InferRequest) -> tuple[bytes, int]:
    """The body, and the length of its header. It asks for binary outputs, too."""
    with codec.blaming_the_request("a V2 request"):
        raws = [codec.raw_of(request, index) for index in range(len(request.tensors))]
    inputs = [
        codec.outline_of(tensor, {codec.BINARY_SIZE: len(raw)})
        for tensor, raw in zip(request.tensors, raws, strict=True)
    ]
    fields = codec.request_fields(request)
    fields["parameters"] = {**fields.get("parameters", {}), "binary_data_output": True}
    header = jsontext.encode({**fields, "inputs": inputs})
    return b"".join([header, *raws]), len(header)


def has_binary_strings(request: InferRequest) -> bool:
    with codec.blaming_the_request("a V2 request"):
        texts = (index for index, tensor in enumerate(request.tensors) if tensor.datatype == "BYTES")
        return not all(media.is_utf8(each) for index in texts for each in codec.strings_of(request, index))


def decode_base64(request: InferRequest) -> None:
    """Gives `BYTES` that are marked as base64 their own bytes back, for a server that ignores the mark."""
    for index, tensor in enumerate(request.tensors):
        mark = tensor.parameters.get("content_type")
        if tensor.datatype == "BYTES" and mark and mark.string_param == "base64":
            with codec.blaming_the_request(f"base64 in the tensor `{tensor.name[:80]}`"):
                values = [_WHITE_SPACE.sub(b"", value) for value in codec.strings_of(request, index)]
                values = [base64.b64decode(value, validate=True) for value in values]
            if request.raw:
                request.raw[index] = tensors.join_bytes(values)
            else:
                tensor.contents.bytes_contents[:] = values
            del tensor.parameters["content_type"]

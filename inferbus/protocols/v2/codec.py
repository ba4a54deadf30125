"""V2 requests and responses, between JSON and protobuf."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from math import prod
from typing import Annotated, Any

from google.protobuf.message import DecodeError
from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.v2 import tensors
from inferbus.protocols.v2.json_batches import EXAMPLE
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.protos.v2_pb2 import InferRequest, InferResponse, Tensor

Message = InferRequest | InferResponse
Parameters = dict[str, bool | int | float | str | None] | None

MAX_RANK = 32
BINARY_SIZE = "binary_data_size"


class _Tensor(Struct):
    name: str
    datatype: str
    shape: Annotated[list[Annotated[int, Meta(ge=-1, le=2**62)]], Meta(max_length=MAX_RANK)]
    data: Raw = Raw()
    parameters: Parameters = None


class _Wanted(Struct):
    name: str
    parameters: Parameters = None


class _Request(Struct):
    inputs: list[_Tensor]
    id: str | None = None
    parameters: Parameters = None
    outputs: list[_Wanted] | None = None


class _Response(Struct):
    outputs: list[_Tensor]
    model_name: str | None = None
    model_version: str | None = None
    id: str | None = None
    parameters: Parameters = None


_REQUEST, _RESPONSE = Decoder(_Request), Decoder(_Response)


def parse_request(body: bytes) -> InferRequest:
    with blaming_the_request("a V2 request in protobuf"):
        request = InferRequest.FromString(body)
        if not request.tensors:
            raise ValueError("it has no inputs")
        if any(len(tensor.shape) > MAX_RANK for tensor in request.tensors):
            raise ValueError(f"a tensor has more than {MAX_RANK} dimensions")
        return request


def parse_response(body: bytes) -> InferResponse:
    with _blaming_the_model():
        return InferResponse.FromString(body)


def request_from_json(body: bytes, header_length: str | None = None) -> InferRequest:
    """Parses a request. Given a length, the JSON is a header, and binary tensors follow it."""
    with blaming_the_request(EXAMPLE):
        end = len(body) if header_length is None else int(header_length)
        given = jsontext.decode(body[:end], _REQUEST)
        request = InferRequest(id=given.id)
        _fill(request, given.inputs, given.parameters, BytesIO(body[end:]) if header_length else None)
        for output in given.outputs or ():
            _set_parameters(request.wanted.add(name=output.name).parameters, output.parameters)
        return request


def request_to_json(request: InferRequest) -> bytes:
    with blaming_the_request("a V2 request in protobuf"):
        return jsontext.encode({**request_fields(request), "inputs": _tensors_to_json(request)})


def response_from_json(body: bytes, header_length: str | None = None) -> InferResponse:
    """Parses a response. Given a length, the JSON is a header, and binary tensors follow it."""
    with _blaming_the_model():
        end = len(body) if header_length is None else int(header_length)
        given = jsontext.decode(body[:end], _RESPONSE)
        response = InferResponse(model_name=given.model_name, model_version=given.model_version, id=given.id)
        _fill(response, given.outputs, given.parameters, BytesIO(body[end:]))
        return response


def response_to_json(response: InferResponse) -> bytes:
    with _blaming_the_model():
        return jsontext.encode({**response_fields(response), "outputs": _tensors_to_json(response)})


def response_fields(response: InferResponse) -> dict[str, Any]:
    """Returns a response's JSON without its outputs."""
    names = _present(model_name=response.model_name, model_version=response.model_version, id=response.id)
    return names | _present(parameters=_parameters(response.parameters))


def response_as_request(response: InferResponse) -> bytes:
    """Returns a request whose inputs are the response's outputs."""
    return InferRequest(id=response.id, tensors=response.tensors, raw=response.raw).SerializeToString()


def typed_values(tensor: Tensor) -> tuple[str, Any]:
    """Returns the name and values of the one typed field that a tensor uses when it is not raw."""
    return next(((field.name, values) for field, values in tensor.contents.ListFields()), ("bytes_contents", []))


def request_fields(request: InferRequest) -> dict[str, Any]:
    """Returns a request's JSON without its inputs."""
    wanted = [_present(name=output.name, parameters=_parameters(output.parameters)) for output in request.wanted]
    return _present(id=request.id, parameters=_parameters(request.parameters), outputs=wanted)


def outline_of(tensor: Tensor, more_parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns a tensor's JSON without its data."""
    described = {"name": tensor.name, "shape": list(tensor.shape), "datatype": tensor.datatype}
    return described | _present(parameters=_parameters(tensor.parameters) | more_parameters)


def raw_of(message: Message, index: int) -> bytes:
    tensor = message.tensors[index]
    if message.raw:
        if len(message.raw) != len(message.tensors):
            raise ValueError(f"it has {len(message.tensors)} tensors, but raw contents for {len(message.raw)}")
        return message.raw[index]
    field, values = typed_values(tensor)
    if tensor.datatype == "BYTES":
        return tensors.join_bytes(tensor.contents.bytes_contents)
    return b"".join(values) if field == "bytes_contents" else tensors.raw_from_numbers(tensor.datatype, values)


def strings_of(message: Message, index: int) -> Sequence[bytes]:
    return tensors.split_bytes(raw_of(message, index))


def _fill(message: Message, given: list[_Tensor], parameters: Parameters, binary: BytesIO | None = None) -> None:
    _set_parameters(message.parameters, parameters)
    for tensor in given:
        try:
            if binary and tensor.parameters and type(size := tensor.parameters.pop(BINARY_SIZE, None)) is int:
                count = tensors.count_in(tensor.datatype, raw := binary.read(size))
            elif tensor.data:
                raw, count = tensors.raw_from_json(tensor.datatype, jsontext.unmask(bytes(tensor.data)))
            else:
                raise ValueError("it has no `data`")
            known = prod(size for size in tensor.shape if size != -1)
            shape = [count // max(known, 1) if size == -1 else size for size in tensor.shape]
            if count != prod(shape):
                raise ValueError(f"it has {count} values, but its shape {tensor.shape} needs {prod(shape)}")
        except ValueError as error:
            raise ValueError(f"tensor `{tensor.name[:80]}`: {error}") from None
        added = message.tensors.add(name=tensor.name, datatype=tensor.datatype, shape=shape)
        _set_parameters(added.parameters, tensor.parameters)
        message.raw.append(raw)


def _tensors_to_json(message: Message) -> list[dict[str, Any]]:
    converted = []
    for index, tensor in enumerate(message.tensors):
        marks = {}
        if tensor.datatype == "BYTES":
            values = strings_of(message, index)
            if not all(map(media.is_utf8, values)):  # JSON has no bytes; this is how MLServer marks them
                values, marks["content_type"] = [base64.b64encode(value) for value in values], "base64"
            data = jsontext.encode([value.decode() for value in values])
        else:
            data = tensors.numbers_to_json(tensors.numbers_from_raw(tensor.datatype, raw_of(message, index)))
        converted.append({**outline_of(tensor, marks), "data": Raw(data)})
    return converted


def _set_parameters(parameters: Any, given: Parameters) -> None:
    for name, value in (given or {}).items():
        match value:
            case bool():
                parameters[name].bool_param = value
            case int() if not -(2**63) <= value < 2**64:
                raise ValueError(f"the parameter `{name[:80]}` is a number that does not fit 64 bits")
            case int():
                setattr(parameters[name], "int64_param" if value < 2**63 else "uint64_param", value)
            case float():
                parameters[name].double_param = value
            case str():
                parameters[name].string_param = value


def _parameters(parameters: Any) -> dict[str, Any]:
    chosen = ((name, value, value.WhichOneof("choice")) for name, value in sorted(parameters.items()))
    return {name: getattr(value, field) for name, value, field in chosen if field}


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


@contextmanager
def blaming_the_request(expected: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, DecodeError) as error:
        raise InvalidRequest(f"the value is not {expected}: {error}") from None


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    try:
        yield
    except (ValueError, DecodeError) as error:
        raise Fault(Cause.FAILED, f"the model's reply is not a V2 response: {error}") from None

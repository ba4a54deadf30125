"""`seldon-v1`, Seldon Core 1's Kafka mode, and `seldon-v2`, Seldon Core 2's model gateway."""

from inferbus.config import ModelSettings
from inferbus.engine.request import Failure, Write
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.protocols.base import ModelProtocol, Query, parse_request
from inferbus.step.formats.format import Fields, Format, Inference, text_of
from inferbus.step.formats.native import Native, passed_on
from inferbus_schemas import headers as h

PROTO_NAME, PUID = "proto-name", "Seldon-Puid"
INFER_TYPE, REQUEST_ID, ERRORS = "seldon-infer-type", "x-request-id", "seldon-pipeline-errors"

_INFER_TYPES = {  # to whether it is JSON, and whether it is a response
    "json/inferModelRequest": (True, False),
    "json/inferModelResponse": (True, True),
    "proto/InferModelRequest": (False, False),
    "proto/InferModelResponse": (False, True),
}


def seldon_v1(native: Native, settings: ModelSettings, protocol: ModelProtocol) -> Format:
    def result(request: Inference) -> Write | None:
        if not isinstance(request.answer, media.Body):
            return None
        topic = request.reply_to or native.topics.results
        return Write(topic, request.record.key, request.answer.body, [(PUID, request.id)])

    return Format(result, native.result_json, _read_v1_headers, dead_letters=("error", "dropped"))


def seldon_v2(native: Native, settings: ModelSettings, protocol: ModelProtocol) -> Format:
    def result(request: Inference) -> Write:
        record, answer = request.record, request.answer
        # The type header would describe the request, and the next model would misread the reply by it.
        headers = passed_on(record.headers, CREDENTIAL_HEADERS | {INFER_TYPE})
        if isinstance(answer, media.Body):
            return Write(request.reply_to or native.topics.results, record.key, answer.body, headers, record.partition)
        assert isinstance(answer, Failure) and native.topics.errors
        headers.append((ERRORS, native.model.encode()))
        return Write(native.topics.errors, record.key, answer.message.encode(), headers, record.partition)

    return Format(result, native.result_json, _read_v2_headers, _unwrap_v2, dead_letters=("error", "dropped"))


def _read_v1_headers(request: Inference, fields: Fields) -> None:
    if fields.get(PUID):
        fields[h.ID] = fields[PUID]
    if fields.get(PROTO_NAME):
        fields[h.CONTENT_TYPE] = media.PROTOBUF.encode()


def _read_v2_headers(request: Inference, fields: Fields) -> None:
    if fields.get(REQUEST_ID):
        fields[h.ID] = fields[REQUEST_ID]


def _unwrap_v2(request: Inference, query: Query) -> None:
    given = text_of(dict(request.record.headers), INFER_TYPE)
    if given and given not in _INFER_TYPES:
        raise InvalidRequest(f"the {INFER_TYPE} header must be one of: {', '.join(_INFER_TYPES)}")
    is_json, is_response = _INFER_TYPES.get(given) or (query.body.lstrip().startswith(b"{"), None)
    if is_json:
        query.body, query.content_type = _json_request(query.body), media.JSON
    else:
        query.body, query.content_type = _protobuf_request(query.body, is_response), media.PROTOBUF


def _json_request(value: bytes) -> bytes:
    """Returns a V2 request as JSON. A response is taken too, and its outputs become the inputs."""
    fields = parse_request(value, jsontext.OBJECT, "a V2 request or response")
    if "inputs" in fields or "outputs" not in fields:
        return value
    return jsontext.encode({"inputs": fields["outputs"]} | {name: fields[name] for name in ("id",) if name in fields})


def _protobuf_request(value: bytes, is_response: bool | None) -> bytes:
    from google.protobuf.message import DecodeError  # protobuf is slow to import

    from inferbus.protocols.v2.codec import response_as_request
    from inferbus_schemas.protos.v2_pb2 import InferRequest, InferResponse

    try:
        response = InferResponse.FromString(value)
    except DecodeError:
        return value
    if is_response is None:
        # They differ in field 6, raw contents or wanted outputs. Only a response has no values without it.
        try:
            has_values = InferRequest.FromString(value).raw or any(t.HasField("contents") for t in response.tensors)
        except DecodeError:
            has_values = False
        is_response = not has_values
    return response_as_request(response) if is_response else value

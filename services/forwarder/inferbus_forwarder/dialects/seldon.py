"""`seldon-v1`, Seldon Core 1's Kafka mode, and `seldon-v2`, Seldon Core 2's model gateway."""

from inferbus.engine.request import Failure, Outcome, Request
from inferbus.errors import InvalidRequest
from inferbus.formats.decoder import Fields, text_of
from inferbus.formats.encoder import passed_on
from inferbus.kafka.records import Message
from inferbus.payload import jsontext, media
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.protocols.base import Query, Reply, Target, parse_request
from inferbus_forwarder.dialects.native import BareOutlet, NativeIntake
from inferbus_schemas import headers as h

PROTO_NAME, PUID = "proto-name", "Seldon-Puid"
INFER_TYPE, REQUEST_ID, ERRORS = "seldon-infer-type", "x-request-id", "seldon-pipeline-errors"

_INFER_TYPES = {  # to whether it is JSON, and whether it is a response
    "json/inferModelRequest": (True, False),
    "json/inferModelResponse": (True, True),
    "proto/InferModelRequest": (False, False),
    "proto/InferModelResponse": (False, True),
}


class SeldonV1Intake(NativeIntake):
    def fill(self, request: Request, fields: Fields, value: bytes | None) -> None:
        if fields.get(PUID):
            fields[h.ID] = fields[PUID]
        if fields.get(PROTO_NAME):
            fields[h.CONTENT_TYPE] = media.PROTOBUF.encode()
        super().fill(request, fields, value)


class SeldonV1Outlet(BareOutlet):
    def reply_message(self, request: Request, reply: Reply) -> Message:
        return Message(request.reply_to or self.topics.results, request.record.key, reply.body, [(PUID, request.id)])


class SeldonV2Intake(NativeIntake):
    def fill(self, request: Request, fields: Fields, value: bytes | None) -> None:
        if fields.get(REQUEST_ID):
            fields[h.ID] = fields[REQUEST_ID]
        super().fill(request, fields, value)

    def prepare(self, request: Request, target: Target, value: bytes, content_type: str) -> Query:
        given = text_of(dict(request.record.headers), INFER_TYPE)
        if given and given not in _INFER_TYPES:
            raise InvalidRequest(f"the {INFER_TYPE} header must be one of: {', '.join(_INFER_TYPES)}")
        is_json, is_response = _INFER_TYPES.get(given) or (value.lstrip().startswith(b"{"), None)
        if is_json:
            return self.protocol.prepare(target, _json_request(value), media.JSON)
        return self.protocol.prepare(target, _protobuf_request(value, is_response), media.PROTOBUF)


class SeldonV2Outlet(BareOutlet):
    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        failed = [self.result_message(outcome, now_ms)] if isinstance(outcome.answer, Failure) else []
        return [*failed, *super().messages(outcome, now_ms)]

    def result_message(self, outcome: Outcome, now_ms: int) -> Message:
        request, answer = outcome.request, outcome.answer
        record = request.record
        # The type header would describe the request, and the next model would misread the reply by it.
        headers = passed_on(record.headers, CREDENTIAL_HEADERS | {INFER_TYPE})
        if isinstance(answer, Reply):
            return Message(request.reply_to or self.topics.results, record.key, answer.body, headers, record.partition)
        headers.append((ERRORS, self.model.encode()))
        assert self.topics.errors
        return Message(self.topics.errors, record.key, answer.message.encode(), headers, record.partition)


def _json_request(value: bytes) -> bytes:
    """A response is taken too: its outputs become the inputs."""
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

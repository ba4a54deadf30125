"""V2 over gRPC. JSON requests travel as raw tensors, and protobuf ones as they came."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from grpc import StatusCode

from inferbus.config import StepSettings
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Description, Query, Readiness, Reply, Target
from inferbus.protocols.grpc import GrpcProtocol
from inferbus.protocols.v2 import binary, codec, proto_batches
from inferbus.protocols.v2.json_batches import other_fields_of_json
from inferbus.protocols.v2.metadata import Kind, Metadata
from inferbus.protocols.v2.rest import is_loading
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.grpc import Refusal
from inferbus_schemas.protos.v2_pb2 import (
    ConfigResponse,
    InferRequest,
    ModelMetadata,
    ReadyRequest,
    ReadyResponse,
    ServerMetadata,
)

_SERVICE = "/inference.GRPCInferenceService"
_QUESTIONS: dict[Kind, tuple[str, Any]] = {
    "server": ("ServerMetadata", ServerMetadata),
    "model": ("ModelMetadata", ModelMetadata),
    "config": ("ModelConfig", ConfigResponse),
}


class V2Grpc(GrpcProtocol):
    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self._metadata = Metadata(self._ask)

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        as_json = media.kind_of(content_type) == "json"
        request = codec.request_from_json(body) if as_json else codec.parse_request(body)
        if as_json or (request.model_name, request.model_version) != (target.model, target.version or ""):
            request.model_name, request.model_version = target.model, target.version or ""
            body = request.SerializeToString()
        # A query's content type is that of its answer.
        query = Query(target, body, media.JSON if as_json else media.PROTOBUF)
        if self.batching and (group := proto_batches.group_of(request)):
            query.group, query.rows, query.parsed = (target, group), request.tensors[0].shape[0], request
        elif binary.has_base64(request):
            query.parsed = request
        return query

    async def call(self, query: Query) -> Reply:
        sent = await self._decoded(query) if query.parsed and binary.has_base64(query.parsed) else query.body
        body = await self.unary(f"{_SERVICE}/ModelInfer", sent)
        response = codec.parse_response(body)
        if not (response.tensors or response.model_name):
            raise Fault(Cause.FAILED, "the server answered OK, but with no outputs")
        if query.content_type == media.PROTOBUF:
            return Reply(body, media.PROTOBUF)
        return Reply(codec.response_to_json(response), media.JSON)

    def at_version(self, query: Query, version: str) -> Query:
        aimed = super().at_version(query, version)
        aimed.body += InferRequest(model_version=version).SerializeToString()  # a field's last value counts
        return aimed

    def merge(self, queries: Sequence[Query]) -> Query:
        merged = proto_batches.merge(queries)
        return Query(queries[0].target, merged.SerializeToString(), media.PROTOBUF, parsed=merged)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        parts = proto_batches.split(codec.parse_response(reply.body), queries)
        return [
            Reply(
                codec.response_to_json(part) if query.content_type == media.JSON else part.SerializeToString(),
                query.content_type,
            )
            for query, part in zip(queries, parts, strict=True)
        ]

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        if reply.content_type == media.JSON:
            return other_fields_of_json(reply.body)
        response = codec.parse_response(reply.body)
        outputs = [codec.outline_of(tensor, {}) for tensor in response.tensors]
        return other_fields_of_json(jsontext.encode(codec.response_fields(response) | {"outputs": outputs}))

    async def describe(self, target: Target) -> Description:
        return await self._metadata.describe(target) if self.batching else Description()

    def cause(self, code: StatusCode, details: str) -> Cause:
        loading = code is StatusCode.INVALID_ARGUMENT and is_loading(details)
        return Cause.UNAVAILABLE if loading else super().cause(code, details)

    async def model_readiness(self) -> Readiness:
        request = ReadyRequest(name=self.target.model, version=self.target.version)
        response = ReadyResponse.FromString(await self.grpc.call(f"{_SERVICE}/ModelReady", request.SerializeToString()))
        return Readiness(response.ready, f"the server says that {self.target.model} is not ready")

    async def _decoded(self, query: Query) -> bytes:
        if not (await self._metadata.encodings.get(query.target)).speaks_binary:
            return query.body
        try:
            binary.decode_base64(request := codec.parse_request(query.body))
        except InvalidRequest as error:
            raise Fault(Cause.REJECTED, str(error)) from None
        return request.SerializeToString()

    async def _ask(self, kind: Kind, target: Target) -> Any:
        method, form = _QUESTIONS[kind]
        request = ReadyRequest() if kind == "server" else ReadyRequest(name=target.model, version=target.version)
        try:
            answer = form.FromString(await self.grpc.call(f"{_SERVICE}/{method}", request.SerializeToString()))
        except DecodeError:
            return None
        except Refusal as refusal:
            if refusal.code is StatusCode.UNAVAILABLE or is_loading(refusal.details):
                raise Fault(Cause.UNAVAILABLE, refusal.details) from None
            return None
        fields = MessageToDict(answer, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
        return fields.get("config") if kind == "config" else fields

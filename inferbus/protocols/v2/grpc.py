"""V2 over gRPC. JSON requests travel as raw tensors, and protobuf ones as they came."""

from collections.abc import Sequence

from grpc import StatusCode

from inferbus.payload import media
from inferbus.protocols.base import Query, Readiness, Reply, Target
from inferbus.protocols.grpc import GrpcProtocol
from inferbus.protocols.v2 import codec, proto_batches
from inferbus.protocols.v2.rest import is_loading
from inferbus.transport.faults import Cause
from inferbus_schemas.protos.v2_pb2 import ReadyRequest, ReadyResponse

_SERVICE = "/inference.GRPCInferenceService"


class V2Grpc(GrpcProtocol):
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
        return query

    async def call(self, query: Query) -> Reply:
        body = await self.unary(f"{_SERVICE}/ModelInfer", query.body)
        if query.content_type == media.PROTOBUF:
            return Reply(body, media.PROTOBUF)
        return Reply(codec.response_to_json(codec.parse_response(body)), media.JSON)

    def merge(self, queries: Sequence[Query]) -> Query:
        return Query(queries[0].target, proto_batches.merge(queries).SerializeToString(), media.PROTOBUF)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        parts = proto_batches.split(codec.parse_response(reply.body), queries)
        return [
            Reply(
                codec.response_to_json(part) if query.content_type == media.JSON else part.SerializeToString(),
                query.content_type,
            )
            for query, part in zip(queries, parts, strict=True)
        ]

    def cause(self, code: StatusCode, details: str) -> Cause:
        loading = code is StatusCode.INVALID_ARGUMENT and is_loading(details)
        return Cause.UNAVAILABLE if loading else super().cause(code, details)

    async def model_readiness(self) -> Readiness:
        request = ReadyRequest(name=self.target.model, version=self.target.version)
        response = ReadyResponse.FromString(await self.grpc.call(f"{_SERVICE}/ModelReady", request.SerializeToString()))
        return Readiness(response.ready, f"the server says that {self.target.model} is not ready")

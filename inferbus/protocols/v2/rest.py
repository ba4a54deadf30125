"""V2 over HTTP. Its codecs are imported only when a request needs them, since numpy and protobuf are slow to load."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from inferbus.config import StepSettings
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Description, Query, Readiness, Reply, Target
from inferbus.protocols.replies import Shape
from inferbus.protocols.rest import RestProtocol, readiness_of, segment
from inferbus.protocols.v2.json_batches import merge_json, other_fields_of_json, prepare_json, split_json
from inferbus.protocols.v2.metadata import Encodings, Kind, Metadata, is_restricted
from inferbus.transport.connection import Response
from inferbus.transport.faults import Cause, Fault

if TYPE_CHECKING:
    from inferbus_schemas.protos.v2_pb2 import InferRequest

ANSWER = Shape(("outputs",))

HEADER_LENGTH = "inference-header-content-length"
_MAY_NEED_BINARY = re.compile(rb'"(?:FP16|BF16|base64)"')


def is_loading(said: str) -> bool:
    """MLServer and Triton call it a bad request when their model is not loaded."""
    return "is not ready" in said or "unknown model" in said


class V2Rest(RestProtocol):
    shape = ANSWER

    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self._metadata = Metadata(self._ask)

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.is_protobuf(content_type):
            from inferbus.protocols.v2 import codec

            codec.parse_request(body)
        if media.kind_of(content_type) != "json":
            return Query(target, body, content_type)
        return prepare_json(target, body, mergeable=self.batching)

    async def call(self, query: Query) -> Reply:
        encodings = await self._metadata.encodings.get(query.target)
        try:
            if media.is_protobuf(query.content_type):
                return await self._call_with_protobuf(query, encodings)
            if encodings.speaks_binary and media.kind_of(query.content_type) == "json":
                return await self._call_with_json(query, encodings)
        except InvalidRequest as error:
            raise Fault(Cause.REJECTED, str(error)) from None
        return await super().call(query)

    def read(self, response: Response) -> Reply:
        """A reply with binary tensors becomes JSON."""
        if HEADER_LENGTH not in response.headers:
            return super().read(response)
        from inferbus.protocols.v2 import codec

        parsed = codec.response_from_json(response.body, response.headers[HEADER_LENGTH])
        return Reply(codec.response_to_json(parsed), media.JSON)

    def merge(self, queries: Sequence[Query]) -> Query:
        return merge_json(queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return split_json(reply, queries)

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        return other_fields_of_json(reply.body)

    async def describe(self, target: Target) -> Description:
        return await self._metadata.describe(target) if self.batching else Description()

    def path(self, target: Target) -> str:
        return f"{self._model_path(target)}/infer"

    def cause(self, status: int, body: bytes) -> Cause:
        loading = status == 400 and is_loading(body.decode(errors="replace"))
        return Cause.UNAVAILABLE if loading else super().cause(status, body)

    async def model_readiness(self) -> Readiness:
        # The model's route: the server's own stays 200 while a model is down.
        route = f"{self._model_path(self.target)}/ready"
        return readiness_of(route, await self.http.ask("GET", route))

    async def _call_with_json(self, query: Query, encodings: Encodings) -> Reply:
        """JSON goes as it is, unless it or its answer may hold what JSON cannot carry."""
        if not (encodings.has_binary_outputs or _MAY_NEED_BINARY.search(query.body)):
            return await super().call(query)
        from inferbus.protocols.v2 import binary, codec

        binary.decode_base64(request := codec.request_from_json(query.body))
        return self.read(await self._send_binary(query.target, request))

    async def _call_with_protobuf(self, query: Query, encodings: Encodings) -> Reply:
        from inferbus.protocols.v2 import binary, codec

        request = codec.parse_request(query.body)
        if encodings.speaks_binary:
            binary.decode_base64(request)
        # A server that knows neither way refuses the extension, but would read base64 as text.
        if encodings.speaks_binary or (not encodings.reads_base64 and binary.has_binary_strings(request)):
            response = await self._send_binary(query.target, request)
        else:
            response = await self.exchange(query.target, codec.request_to_json(request), media.JSON)
        length = response.headers.get(HEADER_LENGTH)
        parsed = codec.response_from_json(response.body if length else self.read(response).body, length)
        return Reply(parsed.SerializeToString(), media.PROTOBUF)

    async def _send_binary(self, target: Target, request: "InferRequest") -> Response:
        from inferbus.protocols.v2 import binary

        body, length = binary.request_to_binary(request)
        return await self.exchange(target, body, media.BINARY, {HEADER_LENGTH: str(length)})

    async def _ask(self, kind: Kind, target: Target) -> Any:
        model = self._model_path(target)
        route = {"server": f"{self.http.base_path}/v2", "model": model, "config": f"{model}/config"}[kind]
        response = await self.http.ask("GET", route, self.settings.timeout)
        if response.status == 200:
            with suppress(jsontext.NotJson):
                return jsontext.loads(response.body)
        fault = self.fault(response)
        if response.status in (429, 502, 503, 504) or is_loading(fault.message) or is_restricted(fault.message):
            raise fault
        return None

    def _model_path(self, target: Target) -> str:
        version = f"/versions/{segment(target.version)}" if target.version else ""
        return f"{self.http.base_path}/v2/models/{segment(target.model)}{version}"

"""V2 over HTTP."""

from collections.abc import Sequence

from inferbus.payload import media
from inferbus.protocols.base import Query, Readiness, Reply, Target
from inferbus.protocols.rest import RestProtocol, readiness_of, segment
from inferbus.protocols.v2.json_batches import merge_json, prepare_json, split_json
from inferbus.transport.faults import Cause


def is_loading(said: str) -> bool:
    """MLServer and Triton call it a bad request when their model is not loaded."""
    return "is not ready" in said or "unknown model" in said


class V2Rest(RestProtocol):
    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.is_protobuf(content_type):
            from inferbus.protocols.v2 import codec  # numpy and protobuf are slow to import

            body = codec.request_to_json(codec.parse_request(body))
            return Query(target, body, content_type)
        if media.kind_of(content_type) != "json":
            return Query(target, body, content_type)
        return prepare_json(target, body, mergeable=self.batching)

    async def call(self, query: Query) -> Reply:
        if not media.is_protobuf(query.content_type):
            return await super().call(query)
        from inferbus.protocols.v2 import codec

        reply = await self.post(query.target, query.body, media.JSON)
        return Reply(codec.response_from_json(reply.body).SerializeToString(), media.PROTOBUF)

    def merge(self, queries: Sequence[Query]) -> Query:
        return merge_json(queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return split_json(reply, queries)

    def path(self, target: Target) -> str:
        return f"{self._model_path(target)}/infer"

    def cause(self, status: int, body: bytes) -> Cause:
        loading = status == 400 and is_loading(body.decode(errors="replace"))
        return Cause.UNAVAILABLE if loading else super().cause(status, body)

    async def model_readiness(self) -> Readiness:
        # The model's route: the server's own stays 200 while a model is down.
        route = f"{self._model_path(self.target)}/ready"
        return readiness_of(route, await self.http.ask("GET", route))

    def _model_path(self, target: Target) -> str:
        version = f"/versions/{segment(target.version)}" if target.version else ""
        return f"{self.http.base_path}/v2/models/{segment(target.model)}{version}"

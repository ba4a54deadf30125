"""Seldon over gRPC. A gateway routes by the `seldon` and `namespace` entries of `headers`."""

from inferbus.payload import media
from inferbus.protocols.base import Query, Readiness, Reply
from inferbus.protocols.grpc import GrpcProtocol
from inferbus.protocols.seldon import messages
from inferbus.protocols.seldon.common import Seldon, converted


class SeldonGrpc(Seldon, GrpcProtocol):
    async def send(self, query: Query, *, as_json: bool) -> Reply:
        method = "SendFeedback" if query.target.method == "feedback" else "Predict"
        path = f"/seldon.protos.{self.settings.seldon.grpc_service}/{method}"
        body = await self.unary(path, converted(query) if as_json else query.body)
        return Reply(messages.to_json(body), media.JSON) if as_json else Reply(body, media.PROTOBUF)

    async def model_readiness(self) -> Readiness:
        """Seldon has no gRPC probe, so any answer to the standard one shows only that it is there."""
        await self.grpc.call("/grpc.health.v1.Health/Check", b"")
        return Readiness(None)

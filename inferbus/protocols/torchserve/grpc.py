"""TorchServe over gRPC, which has no explanations and carries no content types."""

from grpc import StatusCode

from inferbus.payload import media
from inferbus.protocols.base import Target
from inferbus.protocols.grpc import GrpcProtocol
from inferbus.protocols.torchserve.common import TorchServe, cause_in
from inferbus.protocols.torchserve.forms import Instance
from inferbus.transport.faults import Cause
from inferbus_schemas.protos.torchserve_pb2 import Request, Response

_PREDICTIONS = "/org.pytorch.serve.grpc.inference.InferenceAPIsService/Predictions"


class TorchServeGrpc(TorchServe, GrpcProtocol):
    async def send(self, target: Target, row: Instance) -> Instance:
        request = Request(model_name=target.model, model_version=target.version, input={"data": row.body})
        prediction = Response.FromString(await self.unary(_PREDICTIONS, request.SerializeToString())).prediction
        return Instance(prediction, media.sniff(prediction))

    def cause(self, code: StatusCode, details: str) -> Cause:
        return cause_in(details) or super().cause(code, details)

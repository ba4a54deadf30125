"""TorchServe over REST."""

from inferbus.protocols.base import Target
from inferbus.protocols.rest import RestProtocol, segment
from inferbus.protocols.torchserve.common import TorchServe, cause_in
from inferbus.protocols.torchserve.forms import Instance
from inferbus.transport.faults import Cause


class TorchServeRest(TorchServe, RestProtocol):
    methods = ("predict", "explain")

    async def send(self, target: Target, row: Instance) -> Instance:
        return await self.post(target, row.body, row.content_type)

    def path(self, target: Target) -> str:
        route = "explanations" if target.method == "explain" else "predictions"
        version = f"/{segment(target.version)}" if target.version else ""
        return f"{self.http.base_path}/{route}/{segment(target.model)}{version}"

    def cause(self, status: int, body: bytes) -> Cause:
        return cause_in(body.decode(errors="replace")) or super().cause(status, body)

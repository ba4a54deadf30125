"""Seldon over REST. Behind Istio or Ambassador, the URL ends in /seldon/NAMESPACE/DEPLOYMENT."""

import uuid

from inferbus.payload import media
from inferbus.protocols.base import Query, Readiness, Reply, Target
from inferbus.protocols.rest import RestProtocol, sign_of_life
from inferbus.protocols.seldon import messages
from inferbus.protocols.seldon.common import Seldon, converted


class SeldonRest(Seldon, RestProtocol):
    async def send(self, query: Query, *, as_json: bool) -> Reply:
        headers = {"seldon-puid": str(uuid.uuid4())} if self.http.base_path and query.target.method == "predict" else {}
        reply = await self.post(query.target, query.body if as_json else converted(query), media.JSON, headers)
        return reply if as_json else Reply(messages.to_protobuf(reply.body), media.PROTOBUF)

    def path(self, target: Target) -> str:
        return f"{self.http.base_path}/api/v1.0/{'feedback' if target.method == 'feedback' else 'predictions'}"

    async def model_readiness(self) -> Readiness:
        response = await self.http.ask("GET", f"{self.http.base_path}/health/ping")
        return Readiness(True) if response.status == 200 else sign_of_life(response)

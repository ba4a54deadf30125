"""`http`: a plain POST of the record's value to the URL."""

from urllib.parse import quote, urlsplit

from inferbus.config import StepSettings
from inferbus.config.protocols import BUILT_IN
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Query, Readiness, Target, parse_request
from inferbus.protocols.rest import RestProtocol, sign_of_life
from inferbus.transport.faults import Cause
from inferbus.transport.http import SAFE_IN_URL


class PlainHttp(RestProtocol):
    versioned = BUILT_IN["http"].versioned

    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self.methods = ("predict", *settings.routes)

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.kind_of(content_type) == "json":
            parse_request(body, jsontext.ANY)
        return Query(target, body, content_type)

    def path(self, target: Target) -> str:
        if target.method in self.settings.routes:
            return self.settings.routes[target.method]
        return quote(urlsplit(self.settings.url).path or "/", safe=SAFE_IN_URL)

    def cause(self, status: int, body: bytes) -> Cause:
        # With no model in the path, a 404 is the application's answer to this request.
        return Cause.REJECTED if status == 404 else super().cause(status, body)

    async def model_readiness(self) -> Readiness:
        return sign_of_life(await self.http.ask("OPTIONS", self.path(self.target)))

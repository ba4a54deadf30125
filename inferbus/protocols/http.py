"""`http`: a plain POST of the record's value to the URL."""

from urllib.parse import quote, urlsplit

from inferbus import jsontext, media
from inferbus.errors import InvalidRequest
from inferbus.protocols.base import Query, Readiness, Target, parse_request
from inferbus.protocols.rest import RestProtocol
from inferbus.transport.faults import Cause


class PlainHttp(RestProtocol):
    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if target.version:
            raise InvalidRequest("protocol `http` has no versions; leave out the inferbus-version header")
        if media.kind_of(content_type) == "json":
            parse_request(body, jsontext.ANY)
        return Query(target, body, content_type)

    def path(self, target: Target) -> str:
        url = urlsplit(self.settings.url)
        return quote((url.path or "/") + (url.query and f"?{url.query}"), safe="%/?&=:@!$'()*+,;")

    def cause(self, status: int, body: bytes) -> Cause:
        # With no model in the path, a 404 is the application's answer to this request.
        return Cause.REJECTED if status == 404 else super().cause(status, body)

    async def model_readiness(self) -> Readiness:
        """Any answer to OPTIONS shows that a server is there, unless it is a proxy's apology."""
        response = await self.http.ask("OPTIONS", self.path(self.target))
        return Readiness(False if response.status in (502, 503, 504) else None, f"it answered HTTP {response.status}")

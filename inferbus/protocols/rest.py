"""What the protocols have in common over HTTP: the usual meaning of a status, an error body and a probe."""

from abc import abstractmethod
from collections.abc import Coroutine, Mapping
from typing import Any
from urllib.parse import quote

from inferbus.config import StepSettings
from inferbus.payload import jsontext, media
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.http import HttpTransport, Response, redirect_words, retry_after
from inferbus_schemas.result import ErrorCode

_CAUSES = {
    **dict.fromkeys((301, 302, 303, 307, 308), Cause.UNAVAILABLE),  # to https, or to a login page
    401: Cause.DENIED,
    403: Cause.DENIED,
    404: Cause.UNAVAILABLE,  # a model that is not loaded yet
    407: Cause.DENIED,
    408: Cause.FAILED,
    429: Cause.OVERLOADED,
    501: Cause.REJECTED,
    502: Cause.UNAVAILABLE,
    503: Cause.UNAVAILABLE,
    504: Cause.UNAVAILABLE,
}
_CODES = {408: ErrorCode.TIMEOUT, 413: ErrorCode.TOO_LARGE, 504: ErrorCode.TIMEOUT}
_NO_SUCH_ROUTE = (404, 405, 501)


class RestProtocol(ModelProtocol):
    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self.http = HttpTransport(settings.url, settings, self.credentials)
        self._paths: dict[Target, str] = {}

    @abstractmethod
    def path(self, target: Target) -> str:
        """Where calls to the target go."""

    @abstractmethod
    async def model_readiness(self) -> Readiness:
        """The protocol's own probe, used unless `health` is set."""

    def cause(self, status: int, body: bytes) -> Cause:
        if status == 429 and b"insufficient_quota" in body:  # a billing stop, which fewer calls would not end
            return Cause.DENIED
        return _CAUSES.get(status, Cause.REJECTED if 400 <= status < 500 else Cause.FAILED)

    def call(self, query: Query) -> Coroutine[Any, Any, Reply]:
        return self.post(query.target, query.body, query.content_type)

    async def post(self, target: Target, body: bytes, content_type: str, headers: Mapping[str, str] = {}) -> Reply:
        path = self._paths.get(target)
        if path is None:
            path = self.path(target)
            if len(self._paths) < 1000:  # records choose versions, so there may be no end of targets
                self._paths[target] = path
        response = await self.http.post(path, body, content_type, headers)
        if not 200 <= response.status < 300:
            raise self.fault(response)
        return checked_reply(response.body, response.headers.get("content-type"))

    def fault(self, response: Response) -> Fault:
        said = redirect_words(response.status, response.headers) or server_words(response.body)
        return Fault(
            self.cause(response.status, response.body),
            said or f"the server answered HTTP {response.status}",
            code=_CODES.get(response.status),
            http_status=response.status,
            retry_after=retry_after(response.headers),
        )

    async def readiness(self) -> Readiness:
        if self.settings.health:
            return await ask_health(self.http, self.settings.health)
        return await self.model_readiness()

    async def close(self) -> None:
        await self.http.close()


async def ask_health(http: HttpTransport, route: str) -> Readiness:
    response = await http.ask("GET", route)
    return Readiness(200 <= response.status < 300, _answer_of(route, response))


def readiness_of(route: str, response: Response) -> Readiness:
    """A probe that is missing or forbidden says nothing, so calls must show how the model is."""
    silent = response.status in _NO_SUCH_ROUTE or _CAUSES.get(response.status) is Cause.DENIED
    return Readiness(None if silent else response.status == 200, _answer_of(route, response))


def _answer_of(route: str, response: Response) -> str:
    redirect = redirect_words(response.status, response.headers)
    return f"{route} answered HTTP {response.status}{f': {redirect}' if redirect else ''}"


def sign_of_life(response: Response) -> Readiness:
    """Any answer shows that a server is there, unless it is a proxy's apology."""
    return Readiness(False if response.status in (502, 503, 504) else None, f"it answered HTTP {response.status}")


def segment(text: str) -> str:
    return quote(text, safe="")


def checked_reply(body: bytes, content_type: str | None) -> Reply:
    is_plain_json = content_type == media.JSON
    if not content_type or not (is_plain_json or (content_type.isascii() and content_type.isprintable())):
        return Reply(body, media.sniff(body))
    match "json" if is_plain_json else media.kind_of(content_type):
        case "json" if not body:
            return Reply(body, media.TEXT)
        case "json":
            try:
                jsontext.check_depth(body)
                jsontext.decode(body, jsontext.ANY)
            except jsontext.NotJson as error:
                raise Fault(Cause.FAILED, f"the model's reply is not valid JSON: {error}") from None
        case "text" if not media.is_utf8(body):
            return Reply(body, media.BINARY)
    return Reply(body, content_type)


def server_words(body: bytes) -> str:
    """The message in an error body, which every server nests in its own way."""
    try:
        said = jsontext.loads(body)
    except jsontext.NotJson:
        return body.decode(errors="replace").strip()
    while isinstance(said, dict):
        inner = next(filter(None, map(said.get, ("error", "detail", "message", "info", "status"))), None)
        if not isinstance(inner, str | dict | list):
            break
        said = inner
    return said if isinstance(said, str) else jsontext.dumps(said).decode()

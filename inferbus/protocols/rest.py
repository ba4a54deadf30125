"""What the protocols have in common over HTTP: a call, its failure and a probe."""

from abc import abstractmethod
from collections.abc import Coroutine, Mapping
from typing import Any
from urllib.parse import quote

from inferbus.config import StepSettings
from inferbus.payload import media
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target
from inferbus.protocols.causes import cause_of
from inferbus.protocols.replies import Shape, as_answer, checked_reply, is_plain_answer, server_words
from inferbus.transport.connection import Response
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.http import HttpTransport, redirect_words, retry_after
from inferbus_schemas.result import ErrorCode

_CODES = {408: ErrorCode.TIMEOUT, 413: ErrorCode.TOO_LARGE, 504: ErrorCode.TIMEOUT}
_NO_SUCH_ROUTE = (404, 405, 501)


class RestProtocol(ModelProtocol):
    shape: Shape | None = None  # with none, every reply that says OK is an answer

    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self.http = HttpTransport(settings.url, settings, self.credentials)
        self._paths: dict[Target, str] = {}

    @abstractmethod
    def path(self, target: Target) -> str:
        """Returns where calls to the target go."""

    @abstractmethod
    async def model_readiness(self) -> Readiness:
        """Sends the protocol's own probe, unless `health` is set."""

    def cause(self, status: int, body: bytes) -> Cause:
        return cause_of(status, body)

    def call(self, query: Query) -> Coroutine[Any, Any, Reply]:
        return self.post(query.target, query.body, query.content_type)

    async def post(self, target: Target, body: bytes, content_type: str, headers: Mapping[str, str] = {}) -> Reply:
        return self.read(await self.exchange(target, body, content_type, headers))

    async def exchange(
        self, target: Target, body: bytes, content_type: str, headers: Mapping[str, str] = {}
    ) -> Response:
        """Raises Fault unless the response says OK."""
        path = self._paths.get(target)
        if path is None:
            path = self.path(target)
            if len(self._paths) < 1000:  # records choose versions, so there may be no end of targets
                self._paths[target] = path
        response = await self.http.post(path, body, content_type, headers)
        if not 200 <= response.status < 300:
            raise self.fault(response)
        return response

    def read(self, response: Response) -> Reply:
        content_type = response.headers.get("content-type")
        if self.shape and content_type == media.JSON and is_plain_answer(response.body, self.shape):
            return Reply(response.body, media.JSON)
        reply = checked_reply(response.body, content_type)
        return as_answer(reply, self.shape) if self.shape else reply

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
    """Reads a probe's response.

    A probe that is missing or forbidden says nothing, so calls must show how the model is.
    """
    silent = response.status in _NO_SUCH_ROUTE or cause_of(response.status) is Cause.DENIED
    return Readiness(None if silent else response.status == 200, _answer_of(route, response))


def _answer_of(route: str, response: Response) -> str:
    redirect = redirect_words(response.status, response.headers)
    return f"{route} answered HTTP {response.status}{f': {redirect}' if redirect else ''}"


def sign_of_life(response: Response) -> Readiness:
    """Reads the response of a server that has no readiness route.

    Any answer shows that a server is there, unless it is a proxy's apology.
    """
    return Readiness(False if response.status in (502, 503, 504) else None, f"it answered HTTP {response.status}")


def segment(text: str) -> str:
    return quote(text, safe="")

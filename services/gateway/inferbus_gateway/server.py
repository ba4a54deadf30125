"""Takes HTTP calls, checks who makes them, and hands each to its route."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import Counter

from inferbus.config.values import nearest
from inferbus.errors import BadUsage, InferbusError, InvalidRequest, TooLarge, TooManyCancels
from inferbus.kafka.errors import KafkaError, explain
from inferbus.payload.jsontext import NotJson
from inferbus.telemetry.metrics import RESPONSES
from inferbus_gateway import origins
from inferbus_gateway.call import Call, Room, answer
from inferbus_gateway.desk import Desk
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routing import Route, plain_error
from inferbus_gateway.shared import finish_background
from inferbus_gateway.tokens import ANYONE, Caller, Tokens

log = logging.getLogger(__name__)
# aiohttp would quote a line that it cannot parse, which may hold a token. Its sender gets a 400.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

DRAIN_TIMEOUT = 5.0  # for results to come, and then again for the last answers
KEEP_ALIVE = 75.0  # longer than a load balancer's usual 60 s


class Server:
    def __init__(self, desk: Desk, routes: Sequence[Route], room: Room, tokens: Tokens | None) -> None:
        self._desk, self._routes, self._room, self._tokens = desk, routes, room, tokens
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}  # connections that have yet to ask anything
        for route in routes:  # a series that first appears at 1 shows no rate
            _counter(f"{route.method} {route.path}", 503)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Gives its URL. At the end, calls under way get some time to finish."""
        settings, loop = self._desk.settings, asyncio.get_running_loop()
        server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, logger=log, keepalive_timeout=KEEP_ALIVE
        )

        def connect() -> web.RequestHandler:
            connection = server()
            self._silent[connection] = loop.call_later(settings.read_timeout, self._hang_up_on, connection)
            return connection

        try:
            listener = await loop.create_server(connect, settings.host, settings.port, backlog=4096)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise InferbusError(
                f"cannot listen on {settings.host}:{settings.port} ({reason}); stop what is there, such as an earlier "
                "`inferbus up`, or change `gateway.port` or --port"
            ) from None
        try:
            host, port, *_ = listener.sockets[0].getsockname()
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            listener.close()
            server.pre_shutdown()
            loop.call_later(DRAIN_TIMEOUT, self._desk.close)
            await server.shutdown(2 * DRAIN_TIMEOUT)
            await finish_background(DRAIN_TIMEOUT)

    def _hang_up_on(self, connection: web.RequestHandler) -> None:
        del self._silent[connection]
        connection.force_close()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        route, call, status = None, None, 499
        try:
            route, path = self._route_of(request)
            call = Call(request, self._desk, self._room, self._caller_of(request, route), path)
            for unknown in (
                set(request.query) - set(route.query) if route.family.is_strict and request.query_string else ()
            ):
                raise Refusal(
                    400, f"there is no parameter {unknown[:100]!r}; {nearest(unknown, route.query or ['none'])}"
                )
            response = await route.handler(call)
            status = response.status
        except Exception as error:
            response = _refused(_as_refusal(error), route)
            status = response.status
            if not request.content.is_eof():
                response.force_close()
        finally:
            _counter(f"{route.method} {route.path}" if route else "", status).inc()
            if call:
                call.release()
        return response

    def _route_of(self, request: web.BaseRequest) -> tuple[Route, dict[str, str]]:
        path, methods = request.rel_url.raw_path, []
        for route in self._routes:
            if match := route.pattern.fullmatch(path):
                if route.method == request.method:
                    return route, {
                        name: unquote(value, errors="surrogateescape") for name, value in match.groupdict().items()
                    }
                methods.append(route.method)
        if methods:
            raise Refusal(405, f"this route takes {' or '.join(methods)}")
        raise Refusal(404, "there is no such route; /openapi.json lists them")

    def _caller_of(self, request: web.BaseRequest, route: Route) -> Caller:
        headers, role = request.headers, route.family.role
        if role == "anyone":  # these hold no data, so another site may link to them
            return Caller("stranger")
        if origins.is_cross_site(headers):
            raise Refusal(403, "a page on another site may not call the gateway; call it from that site's server")
        if not self._tokens:
            if not origins.is_known_host(host := headers.get("Host", ""), self._desk.settings.host_names):
                raise Refusal(403, f"with no tokens, the name {host[:100]!r} must be in gateway.host_names")
            return ANYONE
        caller = self._tokens.caller_of(headers.get("Authorization", ""))
        if role == "operator" and not caller.operator:
            raise Refusal(403, "this is for operators; use a token that has `operator: true`")
        return caller


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InvalidRequest | BadUsage | NotJson):
        return Refusal(413 if isinstance(error, TooLarge) else 400, str(error))
    if isinstance(error, TooManyCancels):
        return Refusal(429, str(error))
    if isinstance(error, KafkaError):
        return Refusal(503, explain(error))
    if isinstance(error, InferbusError):
        return Refusal(503, str(error))
    log.error("a call failed", exc_info=error)
    return Refusal(500, "the gateway failed; its log says why")


def _refused(refusal: Refusal, route: Route | None) -> web.Response:
    headers = {"Retry_After": "1"} if refusal.status in (429, 503) else {}
    headers |= {"WWW_Authenticate": "Bearer"} if refusal.status == 401 else {}
    headers |= {"Inferbus_Id": refusal.request_id} if refusal.request_id else {}
    return answer((route.family.error if route else plain_error)(refusal), refusal.status, **headers)


@cache
def _counter(route: str, status: int) -> Counter:
    return RESPONSES.labels(route, str(status))

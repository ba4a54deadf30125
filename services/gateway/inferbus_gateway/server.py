"""Takes HTTP calls, checks who makes them, and hands each to its route."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import Counter

from inferbus.config.values import nearest
from inferbus.errors import BadUsage, InferbusError, InvalidRequest, TooLarge, TooManyCancels
from inferbus.kafka.errors import KafkaError, explain
from inferbus.payload.jsontext import NotJson
from inferbus.telemetry.metrics import RESPONSES
from inferbus_gateway import origins
from inferbus_gateway.allowance import Claim
from inferbus_gateway.answers import TINY, Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.gateway import Gateway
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
    def __init__(self, gateway: Gateway, routes: Sequence[Route], tokens: Tokens | None) -> None:
        self._gateway, self._tokens = gateway, tokens
        self._router = web.UrlDispatcher()  # without an application, whose layers would cost a tenth of a submit
        self._routes = {self._router.add_route(each.method, each.pattern, self._dispatch): each for each in routes}
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}  # connections that have yet to ask anything
        for route in routes:  # a series that first appears at 1 shows no rate
            _counter(route.title, 503)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Gives its URL. At the end, calls under way get some time to finish."""
        settings, loop = self._gateway.settings, asyncio.get_running_loop()
        server = web.Server(
            self._dispatch, handler_cancellation=True, access_log=None, logger=log, keepalive_timeout=KEEP_ALIVE
        )
        runner = web.ServerRunner(server, shutdown_timeout=2 * DRAIN_TIMEOUT)
        await runner.setup()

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
            loop.call_later(DRAIN_TIMEOUT, self._gateway.close)
            await runner.cleanup()
            await finish_background(DRAIN_TIMEOUT)

    def _hang_up_on(self, connection: web.RequestHandler) -> None:
        del self._silent[connection]
        connection.force_close()

    async def _dispatch(self, request: Any) -> web.StreamResponse:
        """Leaves `Expect: 100-continue` to `Call.body`, so that a caller who is refused sends no body."""
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        match = await self._router.resolve(request)
        if not (unrouted := match.http_exception):
            return await self._handle(self._routes[match.route], request, match)
        refusal = Refusal(404, "there is no such route; /openapi.json lists them")
        if isinstance(unrouted, web.HTTPMethodNotAllowed):
            refusal = Refusal(405, f"this route takes {' or '.join(sorted(unrouted.allowed_methods))}")
        _counter("", refusal.status).inc()
        await self._send(request, response := _refused(request, refusal, None))
        return response

    async def _handle(self, route: Route, request: web.BaseRequest, path: dict[str, str]) -> Answer:
        gateway, call, status = self._gateway, None, 499
        try:
            try:
                caller = self._caller_of(request, route)
                claims = Claim(gateway.seats, caller.name), Claim(gateway.memory, caller.name)
                call = Call(request, gateway, caller, path, *claims)
                response = await _answer_to(call, route)
            except Exception as error:
                response = _refused(request, _as_refusal(error), route)
            if await self._send(request, response):
                status = response.status
        finally:
            _counter(route.title, status).inc()
            if call:
                if call.at_end:
                    call.at_end()
                    call.seat.hold(0)
                call.memory.hold(0)
        return response

    async def _send(self, request: web.BaseRequest, response: Answer) -> bool:
        """Says whether all was sent. If not, the connection is cut, so that no caller takes a part for the whole."""
        try:
            await response.send(request, self._gateway.settings.read_timeout)
        except Exception as error:
            if isinstance(error, TimeoutError):
                log.warning("a caller has stopped reading its answer, and is dropped")
            elif not isinstance(error, ConnectionError):
                log.warning("an answer is cut short: %s", error)
            if request.transport:
                request.transport.abort()
            return False
        return True

    def _caller_of(self, request: web.BaseRequest, route: Route) -> Caller:
        headers, role = request.headers, route.family.role
        if role == "anyone":  # these hold no data, so another site may link to them
            return Caller("stranger")
        if origins.is_cross_site(headers):
            raise Refusal(403, "a page on another site may not call the gateway; call it from that site's server")
        if not self._tokens:
            if not origins.is_known_host(host := headers.get("Host", ""), self._gateway.settings.host_names):
                raise Refusal(403, f"with no tokens, the name {host[:100]!r} must be in gateway.host_names")
            return ANYONE
        caller = self._tokens.caller_of(headers.get("Authorization", ""))
        if role == "operator" and not caller.operator:
            raise Refusal(403, "this is for operators; use a token that has `operator: true`")
        return caller


async def _answer_to(call: Call, route: Route) -> Answer:
    if route.family.is_strict and call.request.query_string:
        _check_parameters(call.request, route)
    try:
        response = await route.handler(call)
    finally:
        if not call.at_end:
            call.seat.hold(0)
    if response.size > TINY:  # a smaller one is sent at once
        call.count_answer(response.size)
    return response


def _check_parameters(request: web.BaseRequest, route: Route) -> None:
    for name in request.query:
        if name not in route.query:
            raise Refusal(400, f"there is no parameter {name[:100]!r}; {nearest(name, route.query or ['none'])}")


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


def _refused(request: web.BaseRequest, refusal: Refusal, route: Route | None) -> Answer:
    headers = {"Retry_After": "1"} if refusal.status in (429, 503) else {}
    headers |= {"WWW_Authenticate": "Bearer"} if refusal.status == 401 else {}
    headers |= {"Inferbus_Id": refusal.request_id} if refusal.request_id else {}
    if refusal.is_final:
        headers["X_Should_Retry"] = "false"  # OpenAI's clients obey this
    response = answer((route.family.error if route else plain_error)(refusal), refusal.status, **headers)
    if not request.content.is_eof():
        response.force_close()
    return response


@cache
def _counter(route: str, status: int) -> Counter:
    return RESPONSES.labels(route, str(status))

"""A model server for injecting faults. It echoes V1 rows, unless `behaviour` answers first."""

import asyncio
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web

from inferbus.runtime.processes import free_port


@dataclass
class Call:
    path: str
    headers: dict
    body: bytes
    at: float
    hang_up: Callable | None = None
    request: object = None  # aiohttp's, for an answer that comes in pieces
    send_piece: Callable | None = None  # on `sim`, in its place

    @property
    def json(self):
        return json.loads(self.body)

    @cached_property
    def rows(self):
        return self.json["instances"]


def rows(*values):
    return {"instances": list(values)}


def adding(amount):
    return lambda call: web.json_response({"predictions": [row + amount for row in call.rows]})


def failure(status, message="no", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.json_response({"error": message}, status=status, headers=headers)


class ScriptedModel:
    def __init__(self):
        self.calls = []
        self.probes = 0
        self.probe_headers = {}  # of the last one
        self.running = self.most_running = 0
        self.ready_status = 200
        self.behaviour = None
        self._held = set()
        self._waiting = {}  # for each call, an event that a release sets, and the event's loop

    def hold(self, *values):
        """Calls with one of these rows get no answer until `release`."""
        self._held.update(values)

    def release(self, *values):
        self._held.difference_update(values or set(self._held))
        for released, loop in self._waiting.copy().items():
            loop.call_soon_threadsafe(released.set)

    def times_called(self, value):
        return sum(value in call.rows for call in list(self.calls))

    def readiness(self):
        self.probes += 1
        return web.json_response({"ready": self.ready_status == 200}, status=self.ready_status)

    async def answer(self, call):
        self.calls.append(call)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            if self._held:
                await self._wait_while_held(call)
            answer = self.behaviour and self.behaviour(call)
            if asyncio.iscoroutine(answer):
                answer = await answer
            return web.json_response({"predictions": call.rows}) if answer is None else answer
        finally:
            self.running -= 1

    async def _wait_while_held(self, call):
        self._waiting[released := asyncio.Event()] = asyncio.get_running_loop()
        try:
            while any(row in list(self._held) for row in call.rows):
                await released.wait()
                released.clear()
        finally:
            del self._waiting[released]


class StubModel(ScriptedModel):
    def __init__(self, host="127.0.0.1", port=None, tls=None):
        super().__init__()
        self.host, self.port, self._tls = host, port or free_port(), tls
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self._server = None
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def start(self):
        asyncio.run_coroutine_threadsafe(self.listen(), self._loop).result(30)

    def stop(self):
        asyncio.run_coroutine_threadsafe(self.crash(), self._loop).result(30)

    async def listen(self):
        self._handler = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._server = await self._loop.create_server(self._handler, self.host, self.port, ssl=self._tls, backlog=1024)

    async def crash(self):
        if self._server:
            self._server.close()
            self._server = None
            for connection in self._handler.connections:
                if connection.transport:
                    connection.transport.abort()

    async def _handle(self, request):
        if request.method != "POST":
            self.probe_headers = request.headers
            return self.readiness()
        body, hang_up = await request.content.read(), request.transport.abort
        return await self.answer(Call(request.raw_path, request.headers, body, time.monotonic(), hang_up, request))

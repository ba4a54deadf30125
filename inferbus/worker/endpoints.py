"""`/metrics`, `/healthz` and `/readyz`."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from inferbus.errors import InferbusError
from inferbus.telemetry.metrics import REGISTRY

log = logging.getLogger(__name__)


class Observable(Protocol):
    def why_not_ready(self) -> str | None: ...

    async def refresh_gauges(self) -> None: ...


class Answers(Protocol):
    async def metrics(self) -> bytes: ...

    async def problem(self, route: str) -> str | None:
        """Returns why `/healthz` or `/readyz` should fail."""


class OwnAnswers(Answers):
    """Of this process. The first part speaks for readiness."""

    def __init__(self, *parts: Observable) -> None:
        self._parts = parts

    async def metrics(self) -> bytes:
        await asyncio.gather(*(part.refresh_gauges() for part in self._parts))
        return generate_latest(REGISTRY) + generate_latest()  # the second has the process's own, and plugins'

    async def problem(self, route: str) -> str | None:
        # Answering at all shows that the loop turns. A restart would not mend a broker or a model.
        return self._parts[0].why_not_ready() if route == "/readyz" else None


@asynccontextmanager
async def serve_endpoints(answers: Answers, host: str, port: int) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await answers.metrics(), headers={"content-type": CONTENT_TYPE_LATEST})

    async def probe(request: web.Request) -> web.Response:
        problem = await answers.problem(request.path)
        fine = "ready" if request.path == "/readyz" else "ok"
        return web.Response(status=503 if problem else 200, text=f"{problem or fine}\n")

    disable_created_metrics()  # type: ignore[no-untyped-call]
    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", probe), web.get("/readyz", probe)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise InferbusError(f"cannot listen on {host}:{port} ({reason}); choose another --http-port") from None
        log.info("metrics and health are at http://%s:%d", host, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()

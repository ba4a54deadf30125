"""`/metrics`, `/healthz` and `/readyz`."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from inferbus.errors import InferbusError

log = logging.getLogger(__name__)


class Observable(Protocol):
    def why_not_ready(self) -> str | None: ...

    async def refresh_gauges(self) -> None: ...


@asynccontextmanager
async def serve_endpoints(parts: Sequence[Observable], host: str, port: int) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        await asyncio.gather(*(part.refresh_gauges() for part in parts))
        return web.Response(body=generate_latest(), headers={"content-type": CONTENT_TYPE_LATEST})

    async def healthz(_: web.Request) -> web.Response:
        # Answering shows that the loop turns. A restart would not mend a broker or a model.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        problem = parts[0].why_not_ready()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ready'}\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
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

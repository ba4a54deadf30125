"""Runs the reloader until it is told to stop."""

import asyncio
import logging
import tempfile
from contextlib import AsyncExitStack

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.kafka.connect import at_start, open_admin
from inferbus.runtime.loop import stop_on_signal
from inferbus.runtime.supervisor import say_started
from inferbus.transport.credentials import tls_context
from inferbus.worker.endpoints import OwnAnswers, serve_endpoints
from inferbus_reloader.app import Reloader
from inferbus_reloader.topics import FleetTopics

log = logging.getLogger(__name__)

STOP_TIMEOUT = 10


async def run_reloader(config: Config) -> None:
    settings = config.reloader
    if settings.use_tls:
        tls_context(settings.tls)  # only for its clear error
    async with open_admin(config.kafka) as admin:
        await at_start(config.kafka, lambda: FleetTopics(config.kafka).ensure_all(admin))
    stop = stop_on_signal()
    async with AsyncExitStack() as stack:
        data_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="inferbus-reloader-"))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        reloader = Reloader(config, tasks, data_dir)
        beating = tasks.create_task(reloader.heartbeats.run(lambda: not reloader.reconciler.why_not_ready()))
        stack.callback(beating.cancel)
        if settings.http_port is not None:
            await stack.enter_async_context(
                serve_endpoints(OwnAnswers(reloader.reconciler), settings.http_host, settings.http_port)
            )
        stack.push_async_callback(reloader.reconciler.suspend)
        say_started()
        starting = asyncio.ensure_future(reloader.app.start())
        while not stop.is_set():
            if failure := reloader.app.crash_reason or (starting.done() and starting.exception()):
                raise InferbusError(f"the reloader failed: {failure!r}")
            await asyncio.sleep(0.1)
        await reloader.reconciler.suspend()
        await asyncio.wait([asyncio.ensure_future(reloader.app.stop())], timeout=STOP_TIMEOUT)
    log.info("stopped")

"""Runs an engine as a service, from connecting to a clean stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from inferbus.config import Config, StepSettings
from inferbus.config.steps import Step
from inferbus.engine.engine import Engine
from inferbus.engine.route import Route
from inferbus.kafka.connect import open_clients
from inferbus.kafka.topics import ensure_topics
from inferbus.protocols.base import ModelProtocol

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_engine(config: Config, step: Step, protocol: ModelProtocol, route: Route) -> AsyncIterator[Engine]:
    if config.tracing.enabled:
        from inferbus.telemetry.tracing import start_exporting

        start_exporting(config.tracing, step.group)
    try:
        async with open_clients(config.kafka, step.group) as clients:
            await ensure_topics(clients.admin, config.kafka, [step.reads, *step.writes], step.topic_configs)
            await protocol.start()
            yield Engine(clients, config, step, protocol, route)
    finally:
        await protocol.close()


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    return stop


async def serve(settings: StepSettings, *engines: Engine) -> None:
    """Returns after SIGTERM or SIGINT, once all have drained. The first engine speaks for readiness."""
    stop = stop_on_signal()
    async with AsyncExitStack() as stack:
        if settings.http_port is not None:
            from inferbus.service.endpoints import OwnAnswers, serve_endpoints  # aiohttp's server is slow to import

            await stack.enter_async_context(
                serve_endpoints(OwnAnswers(*engines), settings.http_host, settings.http_port)
            )
        # Thousands of live records would set off a collection every few fetches, for no garbage.
        gc.freeze()
        gc.set_threshold(20_000)
        async with asyncio.TaskGroup() as tasks:
            for engine in engines:
                tasks.create_task(engine.run(stop))
    log.info("stopped")

"""Puts a forwarder together: one engine for the model, and one for each hook."""

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack

from inferbus.config import Config
from inferbus.config.steps import forwarder_step
from inferbus.worker.run import ALONE, Surroundings, serving, stop_on_signal
from inferbus.worker.wiring import step_parts

log = logging.getLogger(__name__)


async def run_forwarder(config: Config, name: str, surroundings: Surroundings = ALONE) -> None:
    settings, topics, step = config.models[name], config.topics(name), forwarder_step(config, name)
    protocols = surroundings.protocols_of(step)
    parts = step_parts(config, step, protocols)
    async with serving(config, step, parts, protocols, surroundings, calls_hooks=True, obeys=settings.control):
        log.info("%s → %s → %s", ", ".join(step.inputs), settings.answerer, ", ".join((topics.results, *topics.emits)))


async def run_forwarders(config: Config, names: Sequence[str]) -> None:
    """In one process, with one port for metrics and health."""
    from inferbus.worker.endpoints import serve_endpoints  # aiohttp's server is slow to import
    from inferbus.worker.host import Host

    host, settings = Host(names, stop_on_signal()), config.models[names[0]]
    async with AsyncExitStack() as stack:
        if settings.http_port is not None:
            await stack.enter_async_context(serve_endpoints(host, settings.http_host, settings.http_port))
        await host.run(lambda name, tenant: run_forwarder(config, name, Surroundings(tenant)))

"""Puts a forwarder together: one engine for the model, and one for each hook."""

import logging
from contextlib import AsyncExitStack

from inferbus.config import Config
from inferbus.config.forwarder import CALLBACK
from inferbus.config.steps import forwarder_step
from inferbus.protocols import make_protocol
from inferbus.service.run import open_engine, serve
from inferbus_forwarder.dialects import make_dialect
from inferbus_forwarder.hooks.callback import CallbackHook
from inferbus_forwarder.hooks.custom import CustomHook
from inferbus_forwarder.hooks.worker import Hook
from inferbus_forwarder.route import ForwarderRoute

log = logging.getLogger(__name__)


async def run_forwarder(config: Config, name: str) -> None:
    settings, topics = config.models[name], config.topics(name)
    protocol = make_protocol(name, settings)
    route = ForwarderRoute(*make_dialect(name, settings, topics, protocol))
    hooks: list[Hook] = [CustomHook(config, name, hook) for hook in settings.hooks.custom]
    if CALLBACK in route.owed.topics.values():
        hooks.append(CallbackHook(config, name))

    log.info("%s → %s (%s) → %s", topics.requests, settings.url, settings.protocol, topics.results)
    async with AsyncExitStack() as stack:
        engines = open_engine(config, forwarder_step(config, name), protocol, route), *map(Hook.open_engine, hooks)
        await serve(settings, *[await stack.enter_async_context(engine) for engine in engines])

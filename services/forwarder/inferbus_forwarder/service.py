"""Puts a forwarder together: one engine for the model, and one for each hook."""

import logging
from contextlib import AsyncExitStack

from inferbus.config import Config
from inferbus.kafka.connect import open_admin
from inferbus.kafka.topics import ensure_topics
from inferbus.metrics import StepMetrics
from inferbus.protocols import make_protocol
from inferbus.service.run import open_engine, serve
from inferbus_forwarder.dialects import make_dialect
from inferbus_forwarder.dialects.seldon import SeldonV2Outlet
from inferbus_forwarder.hooks.callback import CallbackHook
from inferbus_forwarder.hooks.custom import CustomHook
from inferbus_forwarder.hooks.owed import CALLBACK
from inferbus_forwarder.hooks.worker import Hook
from inferbus_forwarder.route import ForwarderRoute

log = logging.getLogger(__name__)

_ROOM_FOR_BOTH_BODIES = {"max.message.bytes": str(16 * 2**20)}


async def run_forwarder(config: Config, name: str) -> None:
    settings, topics, kafka = config.models[name], config.topics(name), config.kafka
    protocol = make_protocol(name, settings)
    route = ForwarderRoute(*make_dialect(name, settings, topics, protocol))
    hooks: list[Hook] = [CustomHook(config, name, hook) for hook in settings.hooks.custom]
    if CALLBACK in route.owed.topics.values():
        hooks.append(CallbackHook(config, name))
    writes = [*topics.all, *[topics.started] * settings.track_started]
    if isinstance(route.outlet, SeldonV2Outlet):
        writes.append(route.outlet.errors_topic)

    log.info("%s → %s (%s) → %s", topics.requests, settings.url, settings.protocol, topics.results)
    if route.owed.topics:
        async with open_admin(kafka) as admin:
            await ensure_topics(admin, kafka, route.owed.topics, _ROOM_FOR_BOTH_BODIES)
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(
            open_engine(
                config,
                protocol,
                route,
                StepMetrics(name, name),
                group=topics.group,
                reads=topics.requests,
                writes=writes,
            )
        )
        await serve(settings, engine, *[await stack.enter_async_context(hook.open_engine()) for hook in hooks])

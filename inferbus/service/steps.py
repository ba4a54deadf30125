"""Runs a forwarder or a stage: its own engine, and what its name's settings add to that."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from inferbus.config import Config
from inferbus.config.steps import Step
from inferbus.engine.ports import Writer
from inferbus.service.announcer import Announcer
from inferbus.service.hooks import add_hook, load_hooks
from inferbus.service.run import Service, open_service
from inferbus.service.source import starting_offsets
from inferbus.service.wiring import Parts

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    config: Config, step: Step, parts: Parts, *, calls_hooks: bool, obeys: bool = True
) -> AsyncIterator[tuple[Service, Writer]]:
    """The block may add to the service, which then runs until it is told to stop."""
    topics, hooks = config.topics(step.model), load_hooks(config, step.model) if calls_hooks else {}
    announcer = Announcer(step.model, topics.started)
    if config.owner(step.model).track_started:
        parts.observers.append(announcer)
    async with open_service(config) as service:
        if step.source:
            parts = parts._replace(starts=await starting_offsets(config.kafka, step.group, step.source))
        writer = (await service.add_engine(parts)).writer
        for protocol in parts.protocols:
            await service.add_protocol(protocol)
        service.add_task(announcer.run(writer))
        for name, hook in hooks.items():
            await add_hook(service, config, step.model, name, hook)
        yield service, writer
        await service.warn_if_offsets_expired(step)
        if obeys:
            service.add_control(topics, writer)
        await service.serve(step.settings)

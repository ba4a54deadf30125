"""Runs a forwarder or a stage: its own engine, and what its name's settings add to that."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from inferbus.config import Config
from inferbus.config.steps import Step
from inferbus.engine.ports import Writer
from inferbus.kafka.connect import at_start
from inferbus.protocols.base import ModelProtocol
from inferbus.service.hooks import add_hook, load_hooks
from inferbus.service.run import Service, open_service
from inferbus.service.source import offsets_reached, starting_offsets
from inferbus.service.wiring import Parts, shadows_parts

if TYPE_CHECKING:
    from inferbus.service.host import Tenant

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    config: Config,
    step: Step,
    parts: Parts,
    protocols: Mapping[str, ModelProtocol],
    *,
    calls_hooks: bool,
    obeys: bool = True,
    tenant: "Tenant | None" = None,
) -> AsyncIterator[tuple[Service, Writer]]:
    """The block may add to the service, which then runs until it is told to stop."""
    hooks = load_hooks(config, step.model) if calls_hooks else {}
    copies = config.topics(step.model) if obeys else None  # a private copy of a name has no control topic
    async with open_service(config, copies) as service:
        if source := step.source:
            starts = await at_start(config.kafka, lambda: starting_offsets(config.kafka, step.group, source, copies))
            parts = parts._replace(starts=starts)
        writer = (await service.add_engine(parts)).writer
        for protocol in protocols.values():
            await service.add_protocol(protocol)
        for name, hook in hooks.items():
            await add_hook(service, config, step.model, name, hook)
        for shadow in shadows_parts(config, step, protocols, parts):
            await _add_shadow(service, config, step, shadow, parts)
        yield service, writer
        await service.warn_if_offsets_expired(step)
        if obeys:
            service.add_control(step, writer)
        await service.serve(step.settings, tenant)


async def _add_shadow(service: Service, config: Config, step: Step, shadow: Parts, main: Parts) -> None:
    """Where it has no commit, it starts at its step's, and so copies no request that has been served already."""
    optional, otherwise = service.optional, f"running without the {shadow.label}"
    has_topic = await optional.offer(config.topics(step.model).shadow, {}, otherwise)
    if has_topic and await optional.may_join(step.reads, shadow.group, otherwise):
        starts = await at_start(config.kafka, lambda: offsets_reached(optional.admin, config, step))
        await service.add_engine(shadow._replace(starts={**main.starts, **starts}))

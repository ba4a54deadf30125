"""Puts a forwarder together: one engine for the model, and one for each hook."""

import logging

from inferbus.config import Config
from inferbus.config.steps import forwarder_step
from inferbus.protocols import make_protocol
from inferbus.protocols.base import ModelProtocol
from inferbus.service.steps import serving
from inferbus.service.wiring import Parts, step_parts

log = logging.getLogger(__name__)


def forwarder_parts(config: Config, name: str, protocol: ModelProtocol) -> Parts:
    return step_parts(config, forwarder_step(config, name), {name: protocol})


async def run_forwarder(config: Config, name: str) -> None:
    settings, topics, step = config.models[name], config.topics(name), forwarder_step(config, name)
    parts = forwarder_parts(config, name, make_protocol(name, settings))
    async with serving(config, step, parts, calls_hooks=True, obeys=settings.control):
        log.info("%s → %s → %s", ", ".join(parts.topics), settings.answerer, ", ".join((topics.results, *topics.emits)))

"""Puts a forwarder together: one engine for the model, and one for each hook."""

import logging

from inferbus.config import Config
from inferbus.config.steps import forwarder_step
from inferbus.worker.run import Surroundings, serving
from inferbus.worker.wiring import step_parts

log = logging.getLogger(__name__)


async def run_forwarder(config: Config, name: str, surroundings: Surroundings) -> None:
    settings, topics, step = config.models[name], config.topics(name), forwarder_step(config, name)
    protocols = surroundings.protocols_of(step)
    parts = step_parts(config, step, protocols)
    async with serving(config, step, parts, protocols, surroundings, calls_hooks=True, obeys=settings.control):
        log.info("%s → %s → %s", ", ".join(step.inputs), settings.answerer, ", ".join((topics.results, *topics.emits)))

"""Puts a forwarder together from the shared engine."""

import logging

from inferbus.config import Config, Topics
from inferbus.engine.intake import Intake
from inferbus.engine.outlet import Outlet
from inferbus.metrics import StepMetrics
from inferbus.protocols import make_protocol
from inferbus.protocols.base import ModelProtocol
from inferbus.service.run import open_engine, serve

log = logging.getLogger(__name__)


class NativeRoute:
    """Requests and results in inferbus's own format."""

    def __init__(self, name: str, protocol: ModelProtocol, topics: Topics) -> None:
        outlet = Outlet(name, name, topics, keep_partition=protocol.settings.ordering == "partition")
        self.read = Intake(protocol, topics).read
        self.messages = outlet.messages
        self.amend = outlet.amend


async def run_forwarder(config: Config, name: str) -> None:
    settings, topics = config.models[name], config.topics(name)
    protocol = make_protocol(name, settings)
    log.info("%s → %s (%s) → %s", topics.requests, settings.url, settings.protocol, topics.results)
    async with open_engine(
        config.kafka,
        protocol,
        NativeRoute(name, protocol, topics),
        StepMetrics(name, name),
        group=topics.group,
        reads=topics.requests,
        writes=topics.all,
    ) as engine:
        await serve(engine, settings)

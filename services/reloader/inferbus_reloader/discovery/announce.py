"""Publishes an event for each replica that has come or gone."""

import asyncio
import logging
from collections.abc import Sequence

import msgspec

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus_reloader.discovery.sources import Found, ReplicaSource
from inferbus_reloader.status import Fleets, open_fleets
from inferbus_schemas.fleets import DiscoveryEvent

log = logging.getLogger(__name__)


async def announce(kafka: KafkaSettings, sources: Sequence[ReplicaSource], interval: float | None) -> None:
    """Announces the replicas that come and go. With no interval, it looks once."""
    async with open_fleets(kafka) as fleets, asyncio.TaskGroup() as tasks:
        for source in sources:
            tasks.create_task(_follow(source, fleets, interval))


async def _follow(source: ReplicaSource, fleets: Fleets, interval: float | None) -> None:
    announced: Found = {}
    problem = None
    while True:
        try:
            found = await source.look_up()
            # At first, what the reloader knows: replicas may have gone while nothing was looking.
            known = {name: set(fleets.fleets[name].replicas) for name in found.keys() & fleets.fleets} | announced
            events = _changes(known, found, announced)
            await fleets.send(*events)
        except InferbusError as error:
            if interval is None:
                raise
            if str(error) != problem:
                log.warning("keeping the replicas that are known: %s", error)
            problem = str(error)
        else:
            for event in events:
                log.info("%s: %s is %s", event.fleet, event.address, event.state)
            announced, problem = found, None
        if interval is None:
            return
        await asyncio.sleep(interval)


def _changes(known: Found, found: Found, announced: Found) -> list[DiscoveryEvent]:
    ups = [(fleet, address, "up") for fleet in found for address in sorted(found[fleet] - announced.get(fleet, set()))]
    downs = [(fleet, address, "down") for fleet in known for address in sorted(known[fleet] - found.get(fleet, set()))]
    events = []
    for fleet, address, state in ups + downs:
        try:
            events.append(msgspec.convert({"fleet": fleet, "address": address, "state": state}, DiscoveryEvent))
        except msgspec.ValidationError:
            raise InferbusError(f"{fleet} {address} is not a fleet's name with a host:port") from None
    return events

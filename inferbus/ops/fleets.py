"""Reads the state of the reloader's fleets once, for a command or the console."""

from contextlib import suppress

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.fleets import SILENT_AFTER, FleetStates, heartbeats_in, heartbeats_topic, status_topic
from inferbus.kafka.reader import open_reader
from inferbus.kafka.topics import exists
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.fleets import ReloaderBeat

SILENT = (
    f"No reloader has been heard for {SILENT_AFTER:g}s, so nothing keeps the fleets in step and their states may be "
    "out of date. Start `inferbus reloader`."
)


async def read_fleets(admin: Admin, kafka: KafkaSettings) -> FleetStates:
    known = FleetStates()
    if await exists(admin, status_topic(kafka)):
        async with open_reader(admin, kafka, status_topic(kafka)) as reader:
            await known.catch_up(reader)
    return known


async def reloader_problem(admin: Admin, kafka: KafkaSettings) -> str | None:
    """Returns words for a reloader that has died. With no heartbeats topic, or no right to it, that cannot be told."""
    with suppress(MAY_NOT_USE_TOPIC):
        if await exists(admin, heartbeats_topic(kafka)):
            async with open_reader(admin, kafka, heartbeats_topic(kafka)) as reader:
                starts = await reader.offsets_at(epoch_ms() - int(1000 * SILENT_AFTER))
                recent = [
                    each async for records in reader.between(starts, await reader.end_offsets()) for each in records
                ]
            return None if any(isinstance(beat, ReloaderBeat) for beat in heartbeats_in(recent)) else SILENT
    return None

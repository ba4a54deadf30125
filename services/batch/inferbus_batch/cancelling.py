"""Stops a running job when it is cancelled."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from inferbus.config import Config
from inferbus.control.state import ControlState
from inferbus.control.topic import cancel
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.reader import open_reader
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.control import Cancel


@asynccontextmanager
async def watching_for_cancel(admin: Admin, config: Config, name: str, batch_id: str) -> AsyncIterator[asyncio.Event]:
    """If the event was set, it cancels the job again at the end, for what was sent while the news was on its way."""
    heard = asyncio.Event()
    listening = asyncio.create_task(_listen(admin, config, name, batch_id, heard))
    try:
        yield heard
    finally:
        listening.cancel()
        await asyncio.wait([listening])
        if heard.is_set():
            with suppress(KafkaError, InferbusError):
                await cancel(admin, config, name, [], batch_id)


async def _listen(admin: Admin, config: Config, name: str, batch_id: str, heard: asyncio.Event) -> None:
    """A job that may not read the control topic stops as any does that gets no results."""
    began_ms = epoch_ms()
    with suppress(KafkaError, InferbusError, TimeoutError):
        async with open_reader(admin, config.kafka, config.topics(name).control) as reader:
            async for records in reader.follow(await reader.offsets_at(began_ms)):
                if any(
                    isinstance(each, Cancel) and each.batch_id == batch_id for each in ControlState().apply(records)
                ):
                    heard.set()

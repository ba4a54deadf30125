"""Tells a running job that it has been cancelled or paused."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from inferbus.config import Config
from inferbus.control.state import ControlState
from inferbus.control.topic import cancels_of, write_control
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.reader import open_reader
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.control import DEFAULT_QUEUE, Cancel


@dataclass
class Commands:
    name: str
    batch_id: str
    queue: str | None
    is_cancelled: bool = False
    is_paused: bool = False


@asynccontextmanager
async def listening(admin: Admin, config: Config, commands: Commands) -> AsyncIterator[None]:
    """A job that was cancelled is cancelled again at the end, for what was sent while the news was on its way."""
    listener = asyncio.create_task(_listen(admin, config, commands))
    try:
        yield
    finally:
        listener.cancel()
        await asyncio.wait([listener])
        if commands.is_cancelled:
            with suppress(KafkaError, InferbusError):
                await write_control(admin, config, commands.name, *cancels_of([], commands.batch_id))


async def _listen(admin: Admin, config: Config, commands: Commands) -> None:
    """A job that may not read the control topic stops as any does that gets no results."""
    began_ms, state = epoch_ms(), ControlState()
    with suppress(KafkaError, InferbusError, TimeoutError):
        async with open_reader(admin, config.kafka, config.topics(commands.name).control) as reader:
            async for records in reader.follow(await reader.offsets_at(0)):
                jobs = [
                    each.batch_id for each in state.apply(records) if type(each) is Cancel and each.at_ms >= began_ms
                ]
                commands.is_cancelled |= commands.batch_id in jobs
                commands.is_paused = any(each.queue in (None, commands.queue or DEFAULT_QUEUE) for each in state.pauses)

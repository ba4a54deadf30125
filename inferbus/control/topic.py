"""Reads and writes a control topic, for commands."""

from contextlib import suppress

from inferbus.config import Config
from inferbus.config.steps import CONTROL_CONFIG
from inferbus.control.state import ControlState, message_for
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_producer
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.reader import open_reader
from inferbus.kafka.topics import ensure_topics, exists
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus_schemas.control import Entry


async def read_control(admin: Admin, config: Config, name: str) -> ControlState:
    """The state is empty if there is no control topic, or this user may not read it."""
    state, topic = ControlState(), config.topics(name).control
    if await exists(admin, topic):
        with suppress(MAY_NOT_USE_TOPIC):
            async with open_reader(admin, config.kafka, topic) as reader:
                async for records in await reader.stream(from_beginning=True, follow=False):
                    state.apply(records)
    return state


async def with_layout(admin: Admin, config: Config, name: str) -> Config:
    """A config that knows the name's topics, from its service if it does not hold the name itself."""
    return config if config.first_step(name) else config.knowing(name, (await read_control(admin, config, name)).layout)


async def write_control(admin: Admin, config: Config, name: str, entry: Entry) -> None:
    topic = config.topics(name).control
    await ensure_topics(admin, config.kafka, [topic], {topic: CONTROL_CONFIG})
    async with open_producer(config.kafka) as producer:
        if unwritten := await Writer(producer).write([message_for(topic, entry)]):
            raise InferbusError(explain_unwritten(*unwritten[0]))

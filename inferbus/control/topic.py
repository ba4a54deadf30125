"""Reads and writes a control topic, for commands."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex

from inferbus.config import Config, KafkaSettings
from inferbus.config.steps import CONTROL_CONFIG
from inferbus.control.state import MAX_CANCELS, ControlState, message_for
from inferbus.errors import InferbusError, TooManyCancels
from inferbus.kafka.connect import Admin, open_producer
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.reader import open_reader
from inferbus.kafka.topics import ensure_topics, exists
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import tries
from inferbus_schemas import headers as h
from inferbus_schemas.control import OPERATOR, Cancel, Entry

IDS_A_RECORD = 100
ROOM_PATIENCE = 4.0  # for the services to free the room of requests that have just ended


async def read_control(admin: Admin, config: Config, name: str) -> ControlState:
    """Reads a name's control topic. The state is empty if there is no control topic, or this user may not read it."""
    return await read_state(admin, config.kafka, config.topics(name).control)


async def read_state(admin: Admin, kafka: KafkaSettings, topic: str) -> ControlState:
    """Returns what a topic of control records holds, or nothing if it is missing or may not be read."""
    state = ControlState()
    if await exists(admin, topic):
        with suppress(MAY_NOT_USE_TOPIC):
            async with open_reader(admin, kafka, topic) as reader:
                async for records in await reader.stream(from_beginning=True, follow=False):
                    state.apply(records)
    return state


async def with_layout(admin: Admin, config: Config, name: str) -> Config:
    """Returns a config that knows the name's topics, from its service if it does not hold the name itself."""
    return config if config.first_step(name) else config.knowing(name, (await read_control(admin, config, name)).layout)


async def write_control(admin: Admin, config: Config, name: str, *entries: Entry, deletes: bool = False) -> None:
    topic = config.topics(name).control
    await ensure_topics(admin, config.kafka, [topic], {topic: CONTROL_CONFIG})
    async with open_producer(config.kafka) as producer:
        if unwritten := await Writer(producer).write([message_for(topic, each, deletes=deletes) for each in entries]):
            raise InferbusError(explain_unwritten(*unwritten[0]))


async def cancel(admin: Admin, config: Config, name: str, ids: Sequence[str], batch_id: str | None) -> None:
    """Cancels all that was named, or nothing. Whatever this host sends after it returns is not affected."""
    cancels = cancels_of(ids, batch_id)
    count = sum(each.size for each in cancels)
    async for is_last in tries(ROOM_PATIENCE, pause=1):
        room = (await read_control(admin, config, name)).room_for_cancels(OPERATOR)
        if count <= room:
            break
        if is_last:
            raise TooManyCancels(name, count, room)
    await write_control(admin, config, name, *cancels)
    await asyncio.sleep(0.002)  # into another millisecond


def cancels_of(ids: Sequence[str], batch_id: str | None = None) -> list[Cancel]:
    if not (ids or batch_id):
        raise InferbusError("give the ids to cancel, or a batch id")
    if not all(isinstance(each, str) for each in ids):
        raise TypeError("give each id as an argument of its own, as in cancel(name, *ids)")
    if len(ids) > MAX_CANCELS:
        raise InferbusError(f"at most {MAX_CANCELS:,} ids can be cancelled at a time; a batch job counts as one")
    ids = [h.as_text(each.encode(errors="surrogateescape")) for each in ids]  # as a result spells them
    if not all(0 < len(each) <= h.MAX_ID_BYTES for each in (*ids, *filter(None, [batch_id]))):
        raise InferbusError(f"an id has 1 to {h.MAX_ID_BYTES:,} characters")
    at_ms = epoch_ms()
    cancels = [Cancel(token_hex(8), at_ms, [*ids[at : at + IDS_A_RECORD]]) for at in range(0, len(ids), IDS_A_RECORD)]
    if batch_id:
        cancels.append(Cancel(token_hex(8), at_ms, [], batch_id))
    return cancels

"""Writes the cancels of one name's callers, within the room that their origin has."""

import asyncio
from math import inf
from time import monotonic

from msgspec.structs import replace

from inferbus.config import Config
from inferbus.config.steps import CONTROL_CONFIG
from inferbus.control.state import ControlState, message_for
from inferbus.control.topic import cancels_of, read_control
from inferbus.errors import TooManyCancels
from inferbus.kafka.topics import ensure_topics
from inferbus.requester.requester import Requester
from inferbus_gateway.shared import SingleFlight

STATE_KEPT = 2.0  # before the control topic is read again


class Canceller:
    def __init__(self, requester: Requester, config: Config, name: str, origin: str) -> None:
        self._admin, self._config, self._sender = requester.admin, config, requester.sender
        self._name, self._origin = name, origin
        self._state, self._read_at = ControlState(), -inf
        self._wanted: dict[str, int] = {}  # each id, with the time up to which its requests are meant
        self._writing = SingleFlight(self._write)

    async def cancel(self, request_id: str, at_ms: int) -> None:
        """Returns once Kafka has the cancel. Cancels that come together share a record."""
        self._wanted[request_id] = max(at_ms, self._wanted.get(request_id, 0))
        if request_id not in await self._writing.next():
            raise TooManyCancels(self._name, 1, 0)

    async def _write(self) -> set[str]:
        """Returns the ids that are cancelled."""
        wanted, self._wanted = self._wanted, {}
        topic = self._config.topics(self._name).control
        if monotonic() > self._read_at + STATE_KEPT:
            await ensure_topics(self._admin, self._config.kafka, [topic], {topic: CONTROL_CONFIG})
            self._state, self._read_at = await read_control(self._admin, self._config, self._name), monotonic()
        ids = list(wanted)[: self._state.room_for_cancels(self._origin)]
        if ids:
            cancels = [replace(each, at_ms=max(wanted.values()), origin=self._origin) for each in cancels_of(ids)]
            for cancel in cancels:
                self._state.add(cancel)
            await asyncio.gather(*(self._sender.send(message_for(topic, each)) for each in cancels))
        return set(ids)

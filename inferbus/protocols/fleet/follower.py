"""Keeps a service's fleets up to date from the reloader's status topic, and tells the reloader what they call."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

import msgspec

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_admin, open_producer
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.fleets import BEAT_INTERVAL, FleetStates, heartbeats_topic, status_topic
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message
from inferbus.kafka.topics import exists
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus.protocols.fleet.protocol import Fleet
from inferbus_schemas.fleets import Called, ServiceBeat

log = logging.getLogger(__name__)

LOOK_INTERVAL, RETRY_INTERVAL, FAREWELL_TIMEOUT = 0.2, 1.0, 2.0

_TROUBLE = KafkaError, InferbusError, TimeoutError


class FleetFollower:
    """If Kafka or the reloader is away, the fleets go on with what they last heard."""

    def __init__(self, config: Config, name: str, fleets: Sequence[Fleet]) -> None:
        self._kafka, self._allow_addresses = config.kafka, config.reloader.allow_addresses
        self._name, self._fleets = name, fleets
        self._id = secrets.token_hex(8)
        self._has_warned = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_listening())
            tasks.create_task(self._keep_telling())

    async def _keep_listening(self) -> None:
        while True:
            try:
                async with open_admin(self._kafka) as admin:
                    await self._listen(admin)
            except _TROUBLE as error:
                for fleet in self._fleets:
                    fleet.why_unknown = f"cannot read {status_topic(self._kafka)}: {_words(error)}"
                await asyncio.sleep(RETRY_INTERVAL)

    async def _listen(self, admin: Admin) -> None:
        states, topic = FleetStates(), status_topic(self._kafka)
        if not await exists(admin, topic):
            raise InferbusError("it does not exist; start `inferbus reloader`")
        async with open_reader(admin, self._kafka, topic) as reader:
            ends = await states.catch_up(reader)  # first, or calls would follow the labels of the past
            self._spread(states)
            async for records in reader.follow(ends, beat=2):
                if records:
                    states.read(records)
                    self._spread(states)

    def _spread(self, states: FleetStates) -> None:
        for fleet in self._fleets:
            fleet.hear(states, self._allow_addresses)

    async def _keep_telling(self) -> None:
        while True:
            try:
                async with open_producer(self._kafka, fail_fast=True) as producer:
                    await self._tell(Writer(producer))
            except _TROUBLE as error:
                if not self._has_warned:
                    log.warning("the reloader cannot be told which versions are in use: %s", _words(error))
                self._has_warned = True
                await asyncio.sleep(BEAT_INTERVAL)

    async def _tell(self, writer: Writer) -> None:
        told: list[Called] = []
        due = 0.0
        try:
            while True:
                calls = [each for fleet in self._fleets for each in fleet.called()]
                if calls != told or (calls and monotonic() >= due):
                    await self._write(writer, calls)
                    told, due = calls, monotonic() + BEAT_INTERVAL
                await asyncio.sleep(LOOK_INTERVAL)
        except asyncio.CancelledError:
            with suppress(*_TROUBLE):
                if told:  # so that no unload waits for a service that has stopped
                    await asyncio.wait_for(self._write(writer, []), FAREWELL_TIMEOUT)
            raise

    async def _write(self, writer: Writer, calls: list[Called]) -> None:
        beat = msgspec.json.encode(ServiceBeat(self._id, self._name, calls))
        if unwritten := await writer.write([Message(heartbeats_topic(self._kafka), self._id.encode(), beat, [])]):
            raise InferbusError(explain_unwritten(*unwritten[0]))


def _words(error: Exception) -> str:
    return explain(error) if isinstance(error, KafkaError) else str(error) or "Kafka does not answer"

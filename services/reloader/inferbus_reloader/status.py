"""Sends commands and follows what comes of them, from the status topic alone."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import TypeVar

import msgspec

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.connect import open_admin, open_producer
from inferbus.kafka.fleets import FleetStates
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Message, Record
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus_reloader.desired import on_trial
from inferbus_reloader.topics import FleetTopics
from inferbus_schemas.fleets import Command, DiscoveryEvent

T = TypeVar("T")


class Fleets(FleetStates):
    def __init__(self, topics: FleetTopics, writer: Writer) -> None:
        super().__init__()
        self._topics = topics
        self._writer = writer
        self._news: AsyncIterator[list[Record]]

    async def follow(self, reader: Reader) -> None:
        self._news = reader.follow(await self.catch_up(reader))

    async def send(self, *records: Command | DiscoveryEvent) -> None:
        topics = {Command: self._topics.commands, DiscoveryEvent: self._topics.discovery}
        messages = [Message(topics[type(each)], each.fleet.encode(), msgspec.json.encode(each), []) for each in records]
        if unwritten := await self._writer.write(messages):
            raise InferbusError(explain_unwritten(*unwritten[0]))

    async def wait(self, find: Callable[[], T | None], timeout: float) -> T | None:
        give_up_at = monotonic() + timeout
        while (found := find()) is None and monotonic() < give_up_at:
            self.read(await anext(self._news))
        return found

    def halts(self, name: str, since_revision: int) -> list[str]:
        return [
            f"{model} was halted and put back: {halt.reason}"
            for model, halt in self.fleets[name].halts.items()
            if halt.revision > since_revision
        ]

    def problems(self, name: str, since_revision: int, *, final: bool = False) -> list[str] | None:
        """Returns what went wrong with a rollout, or None while it goes on."""
        fleet, halts = self.fleets[name], self.halts(name, since_revision)
        if halts or not fleet.replicas:
            return halts or [f"{name} has no replicas; announce them with `inferbus discover`"]
        problems, unfinished = [], False
        for address in fleet.replicas:
            replica = self.replicas.get((name, address))
            if replica and replica.revision == fleet.revision and replica.state == "failed":
                problems.append(f"{address}: {replica.reason}")
            elif not replica or replica.revision != fleet.revision or replica.state == "updating" or on_trial(fleet):
                problems.append(f"{address}: it has not finished")
                unfinished = True
        return None if unfinished and not final else problems


@asynccontextmanager
async def open_fleets(kafka: KafkaSettings) -> AsyncIterator[Fleets]:
    topics = FleetTopics(kafka)
    async with open_admin(kafka) as admin, open_producer(kafka) as producer:
        await topics.ensure_public(admin)
        async with open_reader(admin, kafka, topics.status) as reader:
            fleets = Fleets(topics, Writer(producer))
            await fleets.follow(reader)
            yield fleets

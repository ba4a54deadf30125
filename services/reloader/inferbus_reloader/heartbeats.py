"""Says on the heartbeats topic that the reloader is alive, and hears there which versions services still call."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

import msgspec

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.connect import open_admin, open_producer
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError
from inferbus.kafka.fleets import BEAT_INTERVAL, SILENT_AFTER, heartbeats_in, heartbeats_topic
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message, Record
from inferbus.kafka.topics import ensure_topics
from inferbus.kafka.writer import Writer
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.fleets import ReloaderBeat, ServiceBeat

log = logging.getLogger(__name__)

_CONFIG = {"retention.ms": "3600000", "segment.ms": "3600000"}
_BEAT = msgspec.json.encode(ReloaderBeat())


class Heartbeats:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._topic = heartbeats_topic(kafka)
        self._services: dict[str, tuple[ServiceBeat, float]] = {}  # by id, with when each was last heard
        self._is_behind = True
        self._has_warned = False

    def callers(self, fleet: str, address: str, versions: set[tuple[str, int]]) -> set[str]:
        """Returns the names that still call any of those versions on that replica."""
        if self._is_behind:
            return {"any service that it has yet to hear from"}
        return {
            beat.name
            for beat, _ in self._services.values()
            for each in beat.calls
            if each.fleet == fleet and (each.model, each.version) in versions and address in each.replicas
        }

    async def run(self, is_working: Callable[[], bool]) -> None:
        while True:
            try:
                await self._follow(is_working)
            except (KafkaError, InferbusError, TimeoutError) as error:
                # With no topic to be had, nobody can ask it to wait.
                self._is_behind = self._is_behind and not isinstance(error, (InferbusError, MAY_NOT_USE_TOPIC))
                if not self._has_warned:
                    log.warning("without %s, it cannot tell which versions services call: %s", self._topic, error)
                self._has_warned = True
                await asyncio.sleep(BEAT_INTERVAL)

    async def _follow(self, is_working: Callable[[], bool]) -> None:
        kafka, topic, beat_at = self._kafka, self._topic, 0.0
        async with open_admin(kafka) as admin, open_producer(kafka) as producer:
            await ensure_topics(admin, kafka.model_copy(update={"partitions": 1}), [topic], {topic: _CONFIG})
            async with open_reader(admin, kafka, topic) as reader:
                self._is_behind, writer = True, Writer(producer)
                starts = await reader.offsets_at(epoch_ms() - int(1000 * SILENT_AFTER))
                async for records in reader.between(starts, ends := await reader.end_offsets()):
                    self._hear(records)
                self._is_behind = False
                async for records in reader.follow(ends):
                    self._hear(records)
                    if is_working() and monotonic() >= beat_at:
                        beat_at = monotonic() + BEAT_INTERVAL
                        for _, error in await writer.write([Message(topic, b"reloader", _BEAT, [])]):
                            raise InferbusError(str(error))

    def _hear(self, records: list[Record]) -> None:
        now = monotonic()
        self._services |= {beat.id: (beat, now) for beat in heartbeats_in(records) if isinstance(beat, ServiceBeat)}
        self._services = {id: heard for id, heard in self._services.items() if now - heard[1] < SILENT_AFTER}

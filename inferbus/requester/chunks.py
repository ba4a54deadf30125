"""Keeps reading the chunks topics that streams have been asked of."""

import asyncio
import logging
from math import inf
from time import monotonic

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.kafka.reader import open_reader
from inferbus.kafka.topics import exists
from inferbus.requester.streams import Streams

log = logging.getLogger(__name__)

START_PATIENCE = 2.0
AFTER_FAILURE, AFTER_REFUSAL = 1.0, 30.0  # the waits before a topic is tried again


class ChunkReaders:
    def __init__(self, admin: Admin, kafka: KafkaSettings) -> None:
        self._admin, self._kafka = admin, kafka
        self._streams: dict[str, Streams] = {}
        self._reading: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}  # the event says that it has started
        self._retry_at: dict[str, float] = {}
        self._refused: set[str] = set()

    async def streams_of(self, topic: str) -> Streams:
        """Returns streams that hear every chunk from now on, or none if the topic is missing or may not be read."""
        streams = self._streams.setdefault(topic, Streams())
        if topic not in self._reading and monotonic() >= self._retry_at.get(topic, -inf):
            started = asyncio.Event()
            self._reading[topic] = asyncio.create_task(self._read(topic, streams, started)), started
        if topic in self._reading:
            await self._reading[topic][1].wait()
        return streams

    async def close(self) -> None:
        if tasks := [task for task, _ in self._reading.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=2)

    async def _read(self, topic: str, streams: Streams, started: asyncio.Event) -> None:
        timer, wait = asyncio.get_running_loop().call_later(START_PATIENCE, started.set), AFTER_FAILURE
        try:
            if await exists(self._admin, topic):
                async with open_reader(self._admin, self._kafka, topic) as reader:
                    chunks = await reader.stream(from_beginning=False, follow=True)
                    started.set()
                    await streams.follow(chunks)
        except MAY_NOT_USE_TOPIC as error:
            if topic not in self._refused:
                log.warning("answers come whole, and not as a stream: %s", explain(error))
            self._refused.add(topic)
            wait = AFTER_REFUSAL
        except (KafkaError, InferbusError, TimeoutError) as error:
            log.debug("cannot read %s: %r", topic, error)
        finally:
            timer.cancel()
            started.set()
            del self._reading[topic]
            self._retry_at[topic] = monotonic() + wait

"""Reads and writes the topics on which gateways and batch workers meet."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf
from time import monotonic

import msgspec

from inferbus.config import KafkaSettings
from inferbus.jobs.catalog import Catalog
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Message
from inferbus.kafka.topics import ensure_topics
from inferbus.requester.requester import Requester
from inferbus.requester.sender import Sender
from inferbus_schemas.batches import Order, State

_COMPACTED = {"cleanup.policy": "compact", "segment.ms": "600000"}


def topic_configs(kafka: KafkaSettings) -> dict[str, dict[str, str]]:
    """Returns the topic of orders and that of state, whose one partition gives all readers one order of events."""
    stem = f"{kafka.prefix}.batches"
    return {f"{stem}.jobs": _COMPACTED, f"{stem}.state": _COMPACTED | {"partitions": "1"}}


def group_of(kafka: KafkaSettings) -> str:
    return f"{kafka.prefix}.batches.workers"


class BatchTopics:
    def __init__(self, kafka: KafkaSettings, reader: Reader, sender: Sender) -> None:
        self.jobs, self._state = topic_configs(kafka)
        self.catalog = Catalog()
        self._reader, self._sender = reader, sender
        self._reading = asyncio.Lock()
        self._read_at = -inf

    async def read(self, fresh: float = 0.0) -> Catalog:
        """Returns the catalog, with all that was written until `fresh` seconds before this call."""
        wanted = monotonic() - fresh
        if self._read_at < wanted:
            async with self._reading:
                if self._read_at < wanted:
                    began = monotonic()
                    await self._reader.take_up_new_partitions()
                    async for records in self._reader.onward(await self._reader.end_offsets()):
                        self.catalog.apply(records)
                    self._read_at = began
        return self.catalog

    async def write(self, entry: Order | State) -> None:
        await self._send(entry.key, msgspec.json.encode(entry))

    async def delete(self, *keys: str) -> None:
        await asyncio.gather(*(self._send(key, None) for key in keys))

    async def _send(self, key: str, value: bytes | None) -> None:
        topic = self.jobs if key.startswith("order/") else self._state
        await self._sender.send(Message(topic, key.encode(), value, [], None if topic == self.jobs else 0))


@asynccontextmanager
async def open_batch_topics(kafka: KafkaSettings, requester: Requester) -> AsyncIterator[BatchTopics]:
    configs = topic_configs(kafka)
    await ensure_topics(requester.admin, kafka, configs, configs, must_compact=True)
    async with open_reader(requester.admin, kafka, *configs) as reader:
        yield BatchTopics(kafka, reader, requester.sender)

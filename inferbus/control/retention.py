"""Holds a name's own topics and stored payloads to its `retention`.

A payload goes once it is older than that and no record on those topics refers to it. Its age alone would not do, since
a dead letter or a replayed request is younger than its payload.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Collection, Mapping
from math import inf

from inferbus.config import Config
from inferbus.config.own import OWN_TOPICS
from inferbus.control.belongings import Belongings
from inferbus.errors import InferbusError
from inferbus.kafka.batches import SIEVE
from inferbus.kafka.changes import alter_topic
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Record, TopicPartition
from inferbus.kafka.topic_ids import topic_ids
from inferbus.kafka.topics import topic_config
from inferbus.payload.store import PayloadStore, open_store
from inferbus.runtime.waits import until
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)

SHORTEST_INTERVAL, RETRY_INTERVAL, LONGEST_INTERVAL = 1.0, 30.0, 600.0
SHORTEST_SEGMENT = 600.0  # which managed Kafkas still take


def settings_for(retention: float, kind: str, present: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that a topic lacks. Kafka deletes whole segments, so those must be short too."""
    usual, milliseconds = OWN_TOPICS[kind].config, round(retention * 1000)
    wanted = {"retention.ms": str(min(milliseconds, int(usual.get("retention.ms", milliseconds))))}
    segment_ms = round(max(retention / 10, min(retention, SHORTEST_SEGMENT)) * 1000)
    if int(present.get("segment.ms", segment_ms + 1)) > segment_ms:
        wanted["segment.ms"] = str(segment_ms)
    if present.get("cleanup.policy") == "compact":
        wanted["cleanup.policy"] = "compact,delete"
    return {name: value for name, value in wanted.items() if present.get(name) != value}


class RetentionKeeper:
    def __init__(self, admin: Admin, config: Config, name: str, retention: float) -> None:
        self._admin, self._config, self._name, self._retention = admin, config, name, retention
        self._store = open_store(config.payloads)
        self._read_to: dict[TopicPartition, int] = {}
        self._last_use: dict[TopicPartition, dict[str, int]] = {}  # each payload's file name, with an offset
        self._topic_ids: Mapping[str, str] = {}
        self.problem: str | None = None

    async def run(self, is_its_turn: Callable[[], bool]) -> None:
        """Keeps the name's topics and payloads within its `retention`.

        One replica does this for all. It goes on for ever, since topics come later and settings are changed.
        """
        while True:
            await until(is_its_turn, inf, pause=0.2)
            try:
                await self._keep()
                self.problem = None
            except (KafkaError, InferbusError, TimeoutError) as error:
                words = explain(error) if isinstance(error, KafkaError) else str(error) or "Kafka does not answer"
                if self.problem != (problem := f"`retention` is not kept: {words}"):
                    log.warning("%s", problem)
                self.problem = problem
            longest = RETRY_INTERVAL if self.problem else LONGEST_INTERVAL
            await asyncio.sleep(min(max(self._retention / 10, SHORTEST_INTERVAL), longest))

    async def _keep(self) -> None:
        belongings = Belongings(self._config, self._name, set(await self._admin.list_topics()))
        kinds = {topic: kind for topic, kind in belongings.topics().items() if OWN_TOPICS[kind].holds_copies}
        refusals = []
        for topic, kind in kinds.items():
            try:
                await self._set(topic, kind)
            except InferbusError as error:
                refusals.append(error)
        if self._store:
            await self._sweep(self._store, {*kinds, *self._config.topics(self._name).all})
        if refusals:
            raise refusals[0]

    async def _set(self, topic: str, kind: str) -> None:
        if settings := settings_for(self._retention, kind, present := await topic_config(self._admin, topic)):
            segment = {"segment.ms": settings.pop("segment.ms")} if "segment.ms" in settings else {}
            for some in filter(None, (settings, segment)):  # a broker that refuses the second still takes the first
                await alter_topic(self._admin, topic, some)
            if present:
                log.info("the topic %s now keeps records for at most %gs", topic, self._retention)

    async def _sweep(self, store: PayloadStore, topics: Collection[str]) -> None:
        stored = await store.stored_for(self._name, before=time.time() - self._retention)
        if not stored:
            return
        await asyncio.create_task(self._read_new(topics))  # a task of its own, for its sieve
        used = set[str]().union(*self._last_use.values())
        if unused := [reference for reference in stored if reference.rpartition("/")[2] not in used]:
            await store.delete(unused)
            log.info("deleted %s payloads that were past `retention`", f"{len(unused):,}")

    async def _read_new(self, topics: Collection[str]) -> None:
        """Notes the payloads that new records refer to, and forgets those whose records Kafka has deleted."""
        ids, folder = await topic_ids(self._admin, topics), f"/{self._name}/".encode()
        same = {topic for topic, id in ids.items() if self._topic_ids.get(topic) == id}
        self._topic_ids, self._read_to = ids, {at: end for at, end in self._read_to.items() if at.topic in same}
        SIEVE.set(lambda batch: folder in batch)
        async with open_reader(self._admin, self._config.kafka, *topics) as reader:
            # In this order, a record that is written too late to be read comes of one that is still counted.
            firsts, ends = await reader.first_offsets(), await reader.end_offsets()
            self._last_use = {
                at: {file: offset for file, offset in self._last_use[at].items() if offset >= first}
                if at in self._read_to
                else {}
                for at, first in firsts.items()
            }
            starts = {at: max(first, self._read_to.get(at, 0)) for at, first in firsts.items()}
            async for records in reader.between(starts, ends):
                for record in records:
                    uses = self._last_use[TopicPartition(record.topic, record.partition)]
                    uses |= dict.fromkeys(_payloads_in(record, folder), record.offset)
            self._read_to = ends


def _payloads_in(record: Record, folder: bytes) -> list[str]:
    """Returns the payloads that a record refers to.

    A result has its reference in its value, and so has whatever quotes a request or a result.
    """
    pattern, texts = re.escape(folder) + rb"([0-9a-f]{32})", (h.find(record.headers, h.PAYLOAD), record.value)
    return [file.decode() for text in texts for file in re.findall(pattern, text or b"")]

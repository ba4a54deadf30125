"""Which emitted records each key of a source has now, read from the emitted topics into a temporary file."""

import logging
import sqlite3
from collections.abc import AsyncGenerator, Collection

from inferbus.backends.table.index import in_slices
from inferbus.engine.ports import Logs
from inferbus.kafka.records import Record, TopicPartition
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)


class EmittedIndex:
    """A record belongs to the source key that wrote it last, so a key that has passed to another row is left alone."""

    def __init__(self, logs: Logs, topics: Collection[str]) -> None:
        self._logs = logs
        self._topics = topics
        self._positions: dict[TopicPartition, int] = {}
        self._tail: AsyncGenerator[list[Record]] | None = None
        self._file = sqlite3.connect("")
        self._file.execute("create table emitted (topic, key, owner, primary key (topic, key)) without rowid")
        self._file.execute("create index by_owner on emitted (owner)")

    async def catch_up(self) -> None:
        """Reads all that has been written so far, by any replica."""
        tail, self._tail = self._tail, None  # one that fails is not used again
        if not tail:
            log.info("reading %s, to know which records each key has", ", ".join(self._topics))
            tail = self._logs.tail(self._topics, self._positions)
        try:
            while records := await anext(tail):
                async for some in in_slices(records):
                    self._note(some)
            self._tail = tail
        finally:
            if not self._tail:
                await tail.aclose()

    def owned_by(self, owner: bytes) -> list[tuple[str, bytes]]:
        """Returns the topic and the key of each record whose `inferbus-source-key` is that."""
        return self._file.execute("select topic, key from emitted where owner = ?", (owner,)).fetchall()

    async def close(self) -> None:
        self._file.close()
        if self._tail:
            await self._tail.aclose()

    def _note(self, records: list[Record]) -> None:
        for record in records:
            place = record.topic, record.key or b""
            if record.value is not None and (owner := h.find(record.headers, h.SOURCE_KEY)):
                self._file.execute("replace into emitted values (?, ?, ?)", (*place, owner))
            else:
                self._file.execute("delete from emitted where topic = ? and key = ?", place)
            self._positions[TopicPartition(record.topic, record.partition)] = record.offset + 1

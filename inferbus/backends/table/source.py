"""A source as a server: it finds out whether it is a table, and whether a replayed event is still its key's newest."""

import asyncio
import logging
from typing import cast

from inferbus.backends.table.index import Change, ChangeIndex
from inferbus.config import Topics
from inferbus.config.forwarder import NameSettings
from inferbus.engine.ports import Logs
from inferbus.engine.request import Batch, Call
from inferbus.errors import InferbusError
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.protocols.base import Readiness
from inferbus.step.emitter import SourceKind
from inferbus.step.formats.format import Inference
from inferbus.step.handler import IS_SUPERSEDED
from inferbus.transport.faults import Cause, Fault

log = logging.getLogger(__name__)

# A tombstone outlives the dead letters of the changes before it, so that a replay can still see it.
TABLE_CONFIG = {"cleanup.policy": "compact", "delete.retention.ms": str(14 * 86_400_000)}

_IS_NEWEST = Body(b"", media.BINARY)


class SourceTable:
    def __init__(self, owner: NameSettings, topics: Topics) -> None:
        assert owner.source
        self.topic = owner.source.topic
        self.group = topics.group
        self.kind = SourceKind()
        self._is_declared = owner.source.table
        self._emits = topics.emits
        self._tables = owner.emitted_tables
        self._same_keys = [*{emit.topic for emit in owner.emit if emit.keeps_key_bytes}]
        self._looking = asyncio.Lock()
        self._has_warned = False

    def connect(self, logs: Logs) -> None:
        self.logs = logs
        self.index = ChangeIndex(logs, self.topic, self._same_keys)

    async def look(self, *, must_emit: bool = False) -> None:
        """Finds out whether the source is a table, once it exists, and then creates the emitted topics to match."""
        async with self._looking:
            if self.kind.is_table is not None:
                return
            if (is_table := self._is_declared) is None:
                if (policy := await self.logs.cleanup_policy(self.topic)) is None and not must_emit:
                    return
                if policy == "":
                    log.warning("this user may not see whether %s is compacted; set source.table", self.topic)
                is_table = None if policy is None else "compact" in policy
            for topic in self._emits:
                is_compacted = is_table and topic in self._tables
                await self.logs.create(topic, TABLE_CONFIG if is_compacted else {})
                if is_compacted and await self.logs.cleanup_policy(topic) == "delete":
                    log.warning("%s is a table, but %s loses rows by age; make it compacted", self.topic, topic)
            self.kind.is_table = is_table

    async def superseded(self, changes: list[Change]) -> dict[Change, int | None]:
        """As the index has it. An upgrade needs no new rights, so without them no change counts as superseded."""
        try:
            return await self.index.superseded(changes) if changes else {}
        except MAY_NOT_USE_TOPIC as error:
            if not self._has_warned:
                log.warning("cannot tell whether a replayed event is its key's newest: %s", explain(error))
            self._has_warned = True
            return {}

    async def call(self, batch: Batch) -> list[Body]:
        try:
            await self.look(must_emit=True)
            requests = cast(list[Inference], [attempt.request for attempt in batch])
            changes = [Change.of(r.id, r.record.key, self.topic) if self.kind.guards(r) else None for r in requests]
            superseded = await self.superseded([change for change in changes if change])
        except (KafkaError, InferbusError, TimeoutError) as error:
            raise Fault(Cause.UNREACHABLE, str(error) or "Kafka does not answer") from None
        return [IS_SUPERSEDED if change in superseded else _IS_NEWEST for change in changes]

    async def readiness(self) -> Readiness:
        return Readiness(None)

    def has_begun(self, call: Call) -> bool:
        return True  # or a long reading of the source would be begun again for each late request

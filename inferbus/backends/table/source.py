"""Answers questions about a source: is it a table, is a change its key's newest, and what was emitted for a key."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import cast

import msgspec

from inferbus.backends.table.emitted import EmittedIndex
from inferbus.backends.table.index import Change, ChangeIndex
from inferbus.config import Topics
from inferbus.config.forwarder import NameSettings
from inferbus.engine.ports import Logs
from inferbus.engine.request import Batch, Call, Failure
from inferbus.errors import InferbusError
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.protocols.base import Readiness
from inferbus.step.emitter import owner_of
from inferbus.step.flow import Flow
from inferbus.step.formats.format import Inference
from inferbus.step.handler import IS_SUPERSEDED
from inferbus.step.turns import KeyTurns, SourceKind
from inferbus.transport.faults import Cause, Fault

log = logging.getLogger(__name__)

# A tombstone outlives the dead letters of the changes before it, so that a replay can still see it.
TABLE_CONFIG = {"cleanup.policy": "compact", "delete.retention.ms": str(14 * 86_400_000)}

_NOTHING = Body(b"", media.BINARY)


class SourceTable:
    def __init__(self, owner: NameSettings, topics: Topics, flow: Flow, *, is_first: bool, emits: bool) -> None:
        """`is_first` says whether the step reads the source, and `emits` whether a key's records are written by it."""
        assert owner.source
        self.topic = owner.source.topic
        self.group = topics.group
        self.kind = SourceKind(in_order_queue=None if is_first else topics.source_queue)
        self._recalled = {
            on_table: {rule.settings.topic for rule in flow.rules if emits and rule.recalls(on_table=on_table)}
            for on_table in (True, False)
        }
        self.turns = KeyTurns(self.kind, bool(self._recalled[True]), bool(self._recalled[False]))
        self._name = topics.stem
        self._emitted: EmittedIndex | None = None
        self._is_declared = owner.source.table
        self._emits = topics.emits
        self._tables = owner.emitted_tables
        self._same_keys = [*{emit.topic for emit in owner.emit if emit.keeps_key_bytes}]
        self._looking = asyncio.Lock()
        self._has_warned = self._may_not_recall = False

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
        """Returns the changes that the index shows to be superseded.

        Without the right to read the source, there are none.
        """
        try:
            return await self.index.superseded(changes) if changes else {}
        except MAY_NOT_USE_TOPIC as error:
            if not self._has_warned:
                log.warning("cannot tell whether a replayed event is its key's newest: %s", explain(error))
            self._has_warned = True
            return {}

    async def check(self, requests: list[Inference]) -> list[Body]:
        """Says of each request whether its key has a newer change."""
        await self.look(must_emit=True)
        changes = [Change.of(r.id, r.record.key, self.topic) if self.kind.guards(r) else None for r in requests]
        superseded = await self.superseded([change for change in changes if change])
        return [IS_SUPERSEDED if change in superseded else _NOTHING for change in changes]

    async def recall(self, requests: list[Inference]) -> list[Body]:
        """Returns the topics and keys of the records that each request's key has now, in MessagePack."""
        topics = self._recalled[bool(self.kind.is_table)]
        if not topics or self._may_not_recall or all(type(request.answer) is Failure for request in requests):
            return [_NOTHING] * len(requests)
        index = self._emitted = self._emitted or EmittedIndex(self.logs, topics)
        try:
            await index.catch_up()
        except MAY_NOT_USE_TOPIC as error:  # an upgrade needs no new rights
            log.warning("a key's old records are not deleted, until a restart with the right: %s", explain(error))
            self._may_not_recall = True
        owned = [index.owned_by(owner_of(self._name, request.record.key or b"")) for request in requests]
        return [Body(msgspec.msgpack.encode(each), media.BINARY) for each in owned]

    async def aclose(self) -> None:
        if self._emitted:
            await self._emitted.close()


class TableServer:
    """One of a table's questions, as a server that a backend can call."""

    def __init__(self, ask: Callable[[list[Inference]], Awaitable[list[Body]]]) -> None:
        self._ask = ask

    async def call(self, batch: Batch) -> list[Body]:
        try:
            return await self._ask(cast(list[Inference], [attempt.request for attempt in batch]))
        except (KafkaError, InferbusError, TimeoutError) as error:
            raise Fault(Cause.UNREACHABLE, str(error) or "Kafka does not answer") from None

    async def readiness(self) -> Readiness:
        return Readiness(None)

    def has_begun(self, call: Call) -> bool:
        return True  # or a long reading of a topic would be begun again for each late request

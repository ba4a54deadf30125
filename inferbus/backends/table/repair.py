"""Serves a key's newest change again if an older one may have been written after it.

That can happen in two ways. A replica that has lost a partition, as behind a cut network, may still get its last writes
through, since only a transaction fences it. And a new change may be served between a replay's check and its write.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import aclosing
from itertools import groupby
from operator import attrgetter
from time import monotonic
from typing import cast

from inferbus.backends.table.index import Change
from inferbus.backends.table.source import SourceTable
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.ports import Observer, Writer
from inferbus.engine.request import Request
from inferbus.errors import InferbusError
from inferbus.kafka.errors import REFUSED, KafkaError
from inferbus.kafka.records import Message, Record, TopicPartition, position_of, without
from inferbus.kafka.writer import explain_unwritten
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.step.formats.format import Inference
from inferbus_schemas import headers as h

log = logging.getLogger(__name__)

INTERVAL = 0.5
RESCORED_KEPT = 5.0  # a replica whose late writes get through learns within this that its partition is gone

_PARTITION = attrgetter("partition")


class Repairs(Observer):
    def __init__(self, table: SourceTable, requests: str, *, is_fenced: bool) -> None:
        """A repair is sent to the topic `requests`."""
        self._table = table
        self._requests = requests
        self._is_fenced = is_fenced
        # Events that have been written, though no commit has yet shown that their partition was still ours.
        self._unconfirmed: defaultdict[PartitionOffsets, list[tuple[int, bytes, bytes | None]]] = defaultdict(list)
        self._doubtful: dict[Change, int | None] = {}  # each with its key's newest offset, once that is known
        # A rescore's commits do not show that a partition is still ours, so its last writes are kept for a while.
        self._rescored: deque[tuple[float, PartitionOffsets, bytes, bytes]] = deque()

    def finished(self, requests: Sequence[Request]) -> None:
        events = [
            each for each in cast(Sequence[Inference], requests) if each.event and (each.emitted or each.next_topic)
        ]
        for partition, some in groupby(events, _PARTITION) if not self._is_fenced else ():
            if not partition.rereads:
                self._unconfirmed[partition] += [(each.record.offset, each.id, each.record.key) for each in some]
        for request in [each for each in events if each.replay]:
            if (key := request.record.key) is None:
                continue
            if live := request.partition.rereads:
                if self._table.kind.is_table:
                    self._rescored.append((monotonic(), live, request.id, key))
                continue
            if request.emitted and self._table.kind.is_out_of_order(request) and self._table.kind.guards(request):
                self._doubt(request.id, key)

    async def run(self, writer: Writer) -> None:
        async with aclosing(self._table):
            await self._keep_repairing(writer)

    async def _keep_repairing(self, writer: Writer) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            self._confirm()
            self._table.index.close_if_idle()
            changes = list(self._doubtful)
            try:
                await self._table.look()
                if changes:
                    await self._settle(changes, writer)
            except (KafkaError, InferbusError, TimeoutError) as error:
                log.debug("cannot read %s yet: %r", self._table.topic, error)

    def _confirm(self) -> None:
        while self._rescored and (self._rescored[0][1].revoked or self._rescored[0][0] < monotonic() - RESCORED_KEPT):
            _, live, request_id, key = self._rescored.popleft()
            if live.revoked:
                self._doubt(request_id, key)
        for partition, written in list(self._unconfirmed.items()):
            is_committed = partition.committed_test()
            first = partition.committed[0] if partition.committed else 0
            written[:] = [each for each in written if each[0] >= first and not is_committed(each[0])]
            for _, event_id, event_key in written if partition.revoked else ():
                self._doubt(event_id, event_key)
            if partition.revoked or not written:
                del self._unconfirmed[partition]

    def _doubt(self, request_id: bytes, key: bytes | None) -> None:
        if change := Change.of(request_id, key, self._table.topic):
            self._doubtful[change] = None

    async def _settle(self, changes: list[Change], writer: Writer) -> None:
        """Repairs the keys whose last write may be stale.

        A newest change is sent again only once the group has passed it, so that it overtakes none that waits.
        """
        superseded, due = await self._table.superseded(changes), defaultdict[int, dict[Change, int]](dict)
        for change in changes:
            newest = superseded.get(change)
            if newest is None or self._doubtful[change] not in (None, newest):  # then a change came after our write
                del self._doubtful[change]
            else:
                self._doubtful[change] = due[change.position.partition][change] = newest
        for partition, offsets in due.items():
            at = TopicPartition(self._table.topic, partition)
            committed = await self._table.logs.committed(self._table.group, at)
            passed = {change: offset for change, offset in offsets.items() if offset < committed}
            if passed and await self._send_again(at, set(passed.values()), writer):
                for change in passed:
                    del self._doubtful[change]

    async def _send_again(self, at: TopicPartition, offsets: set[int], writer: Writer) -> bool:
        """Says whether it is done."""
        log.info("serving %d changes of %s again, since older answers may have followed theirs", len(offsets), at.topic)
        async for records in self._table.logs.read(at, range(min(offsets), max(offsets) + 1)):
            for message, error in await writer.write([self._again(r) for r in records if r.offset in offsets]):
                if not isinstance(error, REFUSED):
                    return False
                log.error("an older answer may stand for %r: %s", message.origin, explain_unwritten(message, error))
        return True

    def _again(self, event: Record) -> Message:
        ours = [(h.ID, position_of(event).encode()), (h.EVENT, event.topic.encode()), (h.REPLAY, h.AS_REPAIR)]
        headers = [*without(event.headers, CREDENTIAL_HEADERS), *ours]
        return Message(self._requests, event.key, event.value, headers, origin=position_of(event))

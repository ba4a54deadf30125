"""Deletes the cancels whose requests have ended, which frees their room.

A cancel is needed while some step has an unfinished record with its id. The steps are read in the order in which a
request passes them, and each commits only after it has written to the next. So no request slips between two reads.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from inferbus.config import Config
from inferbus.config.topics import in_queue
from inferbus.control.state import MAX_CANCELS, ControlState, message_for
from inferbus.engine.decide.cancels import WaitingCancels
from inferbus.engine.ports import Writer
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_client
from inferbus.kafka.errors import FORBIDDEN, MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import size_of
from inferbus.kafka.topics import exists
from inferbus.runtime.waits import to_next_tick
from inferbus_schemas import commit
from inferbus_schemas.control import Cancel

log = logging.getLogger(__name__)

INTERVAL, LONGEST_INTERVAL = 1.0, 600.0
BYTES_A_SECOND = 10**6  # on average, so that reading a long backlog takes little from serving it


class _Group(NamedTuple):
    name: str
    topics: list[str]
    is_shadow: bool = False


class CancelSweeper:
    def __init__(self, admin: Admin, config: Config, name: str, writer: Writer) -> None:
        self._admin = admin
        self._config = config
        self._name = name
        self._topics = config.topics(name)
        self._writer = writer
        self._bytes_read = 0
        self._has_warned = False

    async def run(self, state: Callable[[], ControlState], is_ours: Callable[[], bool]) -> None:
        """Sweeps for ever. `is_ours` says whether this replica is the one of its step that does so."""
        while True:
            earlier = {cancel.token for cancel in state().cancels}
            pause = INTERVAL if earlier else to_next_tick(INTERVAL)
            await asyncio.sleep(min(pause + self._bytes_read / BYTES_A_SECOND, LONGEST_INTERVAL))
            self._bytes_read = 0
            # The request of a cancel that has only just come may still be on its way to Kafka.
            cancels = [cancel for cancel in state().cancels if cancel.token in earlier]
            if not (cancels and is_ours()):
                continue
            try:
                await self._sweep(cancels, state())
            except (MAY_NOT_USE_TOPIC, *FORBIDDEN) as error:
                if not self._has_warned:
                    log.warning("cancels keep their room after their requests have ended: %s", explain(error))
                self._has_warned = True
            except (KafkaError, InferbusError, TimeoutError) as error:
                log.debug("cannot tell yet which cancels are still needed: %r", error)

    async def _sweep(self, cancels: Sequence[Cancel], state: ControlState) -> None:
        waiting = WaitingCancels(cancels, has_ids=self._topics.dialect in ("native", "llm-engine"))
        has_room = all(state.room_for_cancels(origin) > MAX_CANCELS // 2 for origin in {c.origin for c in cancels})
        async with open_client(self._config.kafka) as client:
            for group in self._groups(state):
                # A shadow that has fallen behind obeys cancels, but must not get a new one refused.
                if not waiting.are_all_found and (has_room or not group.is_shadow):
                    await self._read_unfinished(group, Probe(client), waiting)
        changes = []
        for cancel in cancels:
            rest = waiting.rest_of(cancel)
            if rest != cancel:
                changes.append(message_for(self._topics.control, rest or cancel, deletes=rest is None))
        if changes:
            await self._writer.write(changes)  # what is not written is found again by the next sweep

    def _groups(self, state: ControlState) -> Iterator[_Group]:
        """Yields the name's consumer groups, in the order in which a request passes them."""
        topics, pipeline = self._topics, self._config.pipelines.get(self._name)
        # During a rolling restart, another replica may know a queue that this one does not.
        queues = {*topics.queues, *(state.layout.queues if state.layout else ())}
        for index, stage in enumerate([each.name for each in pipeline.stages] if pipeline else [self._name]):
            topic, group = topics.of_stage(stage if index else None)
            inputs = [in_queue(topic, queue) for queue in queues]
            if topics.source and not index:
                inputs.append(topics.source)
            yield _Group(group, inputs)
            for variant in topics.variants:
                if variant.role == "shadow" and variant.stage == stage:
                    yield _Group(topics.shadow_group(variant.name), inputs, is_shadow=True)

    async def _read_unfinished(self, group: _Group, probe: Probe, waiting: WaitingCancels) -> None:
        topics = [topic for topic in group.topics if await exists(self._admin, topic)]
        if not topics:
            return
        async with open_reader(self._admin, self._config.kafka, *topics) as reader:
            commits = await committed_offsets(self._admin, group.name, reader.partitions)
            finished = {at: commit.decode(*checkpoint) for at, checkpoint in commits.items()}
            starts = {
                at: max(first, commits[at][0]) if at in commits else first
                for at, first in (await reader.first_offsets()).items()
                if at in commits or not group.is_shadow
            }
            # A record that an earlier step has committed may lie behind a transaction that is still open.
            ends = await probe.high_watermarks(reader.partitions)
            async with aclosing(reader.between(starts, ends)) as batches:
                async for records in batches:
                    for record in records:
                        self._bytes_read += size_of(record)
                        if not any(record.offset in run for run in finished.get((record.topic, record.partition), ())):
                            waiting.note(record)
                    if waiting.are_all_found:
                        return
                    await asyncio.sleep(0)

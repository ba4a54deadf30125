"""Keeps a copy of each group's commits, since Kafka forgets a group that has had no member for a week.

- A copy is never ahead of what was committed, and holds only for the topic whose id it has.
- A copy counts only where Kafka has no commit, so a reset of the group's offsets wins over it.
- The control topic gets a copy now and then, and at a stop. After a crash that one may be behind.
- So each transaction of exactly-once also holds a copy, on a topic of its own. On the control topic, twenty
  a second would slow every command, and a dead replica's open transaction would hide a pause from the others.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from math import inf
from operator import itemgetter
from time import monotonic
from typing import Any

from inferbus.config import KafkaSettings, Topics
from inferbus.control.state import ControlState, message_for
from inferbus.control.topic import read_state
from inferbus.engine.ports import Writer
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, OF_ONE_TOPIC, KafkaError
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.records import Checkpoint, Message, TopicPartition
from inferbus.kafka.topic_ids import topic_ids
from inferbus.kafka.transactor import Transactor
from inferbus.kafka.writer import explain_unwritten
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import to_next_tick
from inferbus_schemas.control import SavedCommit

log = logging.getLogger(__name__)

CHECK_INTERVAL = 2.0
SECONDS_A_COPY, BURST = 10.0, 20  # on average for one replica of one group, and how many may come at once
LONGEST_WAIT = 300.0  # for a replica with many partitions
SAVE_TIMEOUT = 3.0
LONGEST_TRANSACTION_MS = 120_000  # the broker aborts one after a minute
REFUSAL_KEPT = 60.0  # trying a topic that refuses writes costs an aborted transaction
MAY_REPEAT = "outcomes may be repeated if a replica crashes and none runs until Kafka has forgotten the group"

Commits = Mapping[TopicPartition, Checkpoint]


async def recall(
    admin: Admin, kafka: KafkaSettings, topics: Topics, group: str, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, Checkpoint]:
    """Returns the newest copy of each partition's commit, if its topic is still the same one."""
    copies = []
    # A transaction's copy is stamped before it commits, so the commit before it may yet be saved under a later time.
    for topic, lead_ms in ((topics.control, 0), (topics.checkpoints, LONGEST_TRANSACTION_MS)):
        state = await read_state(admin, kafka, topic)
        copies += [(copy.saved_ms + lead_ms, at, copy) for at in partitions if (copy := state.saved_commit(group, at))]
    ids = await topic_ids(admin, (at.topic for _, at, _ in copies)) if copies else {}
    return {
        at: (copy.offset, copy.metadata)
        for _, at, copy in sorted(copies, key=itemgetter(0))
        if copy.topic_id == ids.get(at.topic)
    }


async def last_commits(
    admin: Admin, kafka: KafkaSettings, topics: Topics | None, group: str, partitions: list[TopicPartition]
) -> dict[TopicPartition, Checkpoint]:
    """Returns the group's commits, with a copy from among the name's `topics` for each that Kafka has forgotten."""
    commits = await committed_offsets(admin, group, partitions)
    if topics and (missing := [at for at in partitions if at not in commits]):
        commits |= await recall(admin, kafka, topics, group, missing)
    return commits


class CommitSaver:
    """Copies one engine's commits to the control topic."""

    def __init__(self, admin: Admin, topic: str, group: str, writer: Writer, own: Callable[[], Commits]) -> None:
        """`own` returns the last commit of each partition that the engine has now."""
        self._admin = admin
        self._topic = topic
        self._group = group
        self._writer = writer
        self._own = own
        self._held: set[TopicPartition] = set()  # at any time since the last save

    async def run(self, state: Callable[[], ControlState | None]) -> None:
        """Saves for ever. `state` returns what the control topic holds, if that is known."""
        allowance = float(BURST)
        while True:
            await asyncio.sleep(to_next_tick(CHECK_INTERVAL))
            allowance = min(BURST, allowance + CHECK_INTERVAL / SECONDS_A_COPY)
            self._held.update(self._own())
            if allowance > 0:
                allowance = max(allowance - await self.save(state()), -LONGEST_WAIT / SECONDS_A_COPY)

    async def save(self, state: ControlState | None) -> int:
        """Copies the commits that the control topic lacks, and returns how many. A failure is left for next time."""
        own = self._own()
        if state is None:
            return 0
        given_up = self._held - own.keys()  # their next owner may stop before it saves them
        due = [*given_up, *(at for at in own if own[at] != self._saved(state, at))]
        if due:
            with suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(SAVE_TIMEOUT):
                    if not await self._writer.write(await self._copies(due, own)):
                        self._held -= given_up
        return len(due)

    def _saved(self, state: ControlState, at: TopicPartition) -> Checkpoint | None:
        copy = state.saved_commit(self._group, at)
        return (copy.offset, copy.metadata) if copy else None

    async def _copies(self, due: Sequence[TopicPartition], own: Commits) -> list[Message]:
        now_ms = epoch_ms()
        # Kafka deletes a topic's commits with it. So a commit that is found after an id is not of an earlier topic.
        ids = await topic_ids(self._admin, (at.topic for at in due))
        found = await committed_offsets(self._admin, self._group, [at for at in due if at.topic in ids])
        return [
            # Kafka's answer may be a transaction behind what this replica knows.
            _copy(self._topic, self._group, at, ids[at.topic], own.get(at, checkpoint), now_ms)
            for at, checkpoint in found.items()
        ]


class ExactCopies:
    """The topic that a service's transactions write their copies to, while it takes them."""

    def __init__(self, admin: Admin, topic: str) -> None:
        self.admin = admin
        self.topic = topic
        self._refused_until = -inf

    @property
    def are_taken(self) -> bool:
        return monotonic() >= self._refused_until

    def note_refusal(self, message: Message, error: Exception) -> None:
        if self._refused_until == -inf:
            log.warning("%s: %s", MAY_REPEAT, explain_unwritten(message, error))
        self._refused_until = inf if isinstance(error, MAY_NOT_USE_TOPIC) else monotonic() + REFUSAL_KEPT


class CopyingTransactor(Transactor):
    """Commits a copy of the checkpoint in the same transaction, so that the two never differ."""

    def __init__(self, copies: ExactCopies, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._copies = copies
        self._topic_id: str | None = None

    async def open(self) -> None:
        await super().open()
        topic = self._partition.topic
        self._topic_id = (await topic_ids(self._copies.admin, [topic])).get(topic)

    async def send_offset(self, checkpoint: Checkpoint) -> None:
        if not (self._topic_id and self._copies.are_taken):
            await super().send_offset(checkpoint)
            return
        copy = _copy(self._copies.topic, self._group, self._partition, self._topic_id, checkpoint, epoch_ms())
        written, sent = await asyncio.gather(
            self.write([copy]), super().send_offset(checkpoint), return_exceptions=True
        )
        if isinstance(written, BaseException):
            raise written
        for message, error in written:
            if isinstance(error, OF_ONE_TOPIC):  # which must not hold up the outcomes
                self._copies.note_refusal(message, error)
                raise InferbusError(explain_unwritten(message, error))
        for failure in (sent, *(error for _, error in written)):
            if failure:
                raise failure


def _copy(topic: str, group: str, at: TopicPartition, topic_id: str, checkpoint: Checkpoint, now_ms: int) -> Message:
    return message_for(topic, SavedCommit(SavedCommit.step_of(group, *at), topic_id, *checkpoint, now_ms))

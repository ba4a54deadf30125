"""Exactly once: each input partition has a queue, and a round is a transaction with its outcomes and its checkpoint.

- A checkpoint names every finished offset, so calls may still finish in any order.
- A transactor is used only after it has fenced all earlier ones and then read the partition's stable commit.
  That alone keeps outcomes single, whatever the consumer group believes at the time.
- After any failure it is opened anew, and the commit tells what became of the transaction.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from time import monotonic

from inferbus.config import KafkaSettings
from inferbus.config.step import Ordering
from inferbus.engine.decide.holdback import in_waves, nameable, oldest_within, writable
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.delivery.commits import Round, write_all
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Transactor
from inferbus.engine.request import Write
from inferbus.errors import InferbusError
from inferbus.kafka import errors
from inferbus.kafka.records import Checkpoint
from inferbus.kafka.writer import explain_unwritten
from inferbus_schemas.commit import MAX_LENGTH

FENCED_WAIT = 2.0  # two heartbeats, to hear of a rebalance before fencing the new owner in turn
REFUSAL_KEPT = 2.0  # trying a topic that refuses writes costs the other outcomes an aborted transaction


@dataclass(slots=True)
class _Session:
    transactor: Transactor
    is_open: bool = False
    max_bytes: int | None = None  # of a transaction, since one ran out of time, as it may under a quota
    # Of the last transaction, until its fate is known.
    checkpoint: Checkpoint | None = None
    writes: list[Write] = field(default_factory=list)


class _Rerouted(InferbusError):
    """A refused write has been replaced, and the replacement may have overtaken others of its lane."""


class ExactlyOnce:
    finishes_all = True  # or finished offsets could outgrow the checkpoint, and push out ones that it must name
    queue_of: Callable[[Write], Hashable] = attrgetter("origin.partition")

    def __init__(
        self,
        source: Source,
        transactor_for: Callable[[PartitionOffsets], Transactor],
        ordering: Ordering,
        kafka: KafkaSettings,
        forks: bool = False,
    ) -> None:
        """`forks` says that outcomes differ in the topics that they pass through."""
        self._forks = forks
        self.interval = kafka.transaction_interval
        self._timeout = 3 * kafka.request_timeout
        self._source = source
        self._transactor_for = transactor_for
        self._ordering = ordering
        self._sessions: dict[PartitionOffsets, _Session] = {}
        self._refusals: dict[str, tuple[Exception, float]] = {}  # by topic, with the time to try it again
        self._max_metadata = MAX_LENGTH

    async def deliver(self, partition: PartitionOffsets, writes: list[Write]) -> Round:
        if partition.revoked:
            if session := self._sessions.pop(partition, None):
                await session.transactor.close()
            return Round([], writes)
        if partition not in self._sessions:
            self._sessions[partition] = _Session(self._transactor_for(partition))
        session, problem, began = self._sessions[partition], None, monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                if not session.is_open and self._source.is_assigned:
                    await self._take_over(session, partition)
                if session.is_open and not session.writes and not partition.revoked:
                    problem = await self._transact(session, partition, writes)
        except (*errors.FORBIDDEN, errors.MAY_NOT_USE_TOPIC):  # the latter is about the request topic
            raise
        except (*errors.PRODUCER_FAILURES, InferbusError) as error:
            if session.is_open and monotonic() - began > self._timeout / 2:
                session.max_bytes = sum(write.origin.write_bytes for write in session.writes) // 4
            session.is_open = False
            await session.transactor.close()
            return Round([], writes, await self._recover_from(error, partition))
        if not session.is_open:
            return Round([], writes)
        written, session.writes = session.writes, []
        if session.max_bytes is not None and written and monotonic() - began < self._timeout / 8:
            session.max_bytes = 2 * session.max_bytes + 1 if len(written) < len(writes) else None
        for write in written:
            write.then = ()  # those were in the transaction too
        done = set(written) if len(written) < len(writes) else None
        return Round(written, [write for write in writes if write not in done] if done is not None else [], problem)

    async def commit(self) -> Iterable[Hashable]:
        """Returns the partitions whose offsets need a transaction.

        Even an offset that only passes a gap must go through a transaction, or it could undo one.
        """
        await self._source.pass_trailing_gaps()
        partitions = {*self._source.readings, *self._sessions}
        return [partition for partition in partitions if partition.revoked or self._needs_round(partition)]

    async def close(self) -> None:
        await asyncio.gather(*(session.transactor.close() for session in self._sessions.values()))

    def _needs_round(self, partition: PartitionOffsets) -> bool:
        session = self._sessions.get(partition)
        return not (session and session.is_open) or (
            not partition.pending and partition.checkpoint() != partition.committed
        )

    async def _take_over(self, session: _Session, partition: PartitionOffsets) -> None:
        """Leaves the last transaction's writes in the session only if it was committed."""
        await session.transactor.open()
        found = await self._source.read_commit(partition)
        if found not in (None, partition.committed, session.checkpoint):
            partition.revoked = True  # another owner has been here, so the source starts again from its commit
        if found is None or found != session.checkpoint:
            session.writes = []
        partition.committed, session.is_open = found, True

    async def _transact(self, session: _Session, partition: PartitionOffsets, writes: list[Write]) -> str | None:
        """Commits the writes that may go now, and leaves them in the session. Says why any other is refused."""
        now, refused = monotonic(), None
        self._refusals = {topic: each for topic, each in self._refusals.items() if now < each[1]}
        if self._refusals:
            refusals = {topic: error for topic, (error, _) in self._refusals.items()}
            writes, refused = writable(writes, refusals, self._ordering)
        if session.max_bytes is not None:
            writes = oldest_within(writes, session.max_bytes)
        writes = nameable(partition, writes, self._max_metadata)
        checkpoint = partition.checkpoint(finishing={write.origin.record.offset for write in writes})
        if checkpoint and checkpoint != partition.committed:
            session.checkpoint, session.writes = checkpoint, writes
            await session.transactor.begin()
            for wave in in_waves(writes, self._ordering) if self._forks else [writes]:
                while wave:
                    await self._write(session.transactor, wave)
                    wave = [following for write in wave for following in write.then]
            await session.transactor.commit(checkpoint)
            partition.committed = checkpoint
        return explain_unwritten(*refused) if refused else None

    async def _write(self, transactor: Transactor, writes: list[Write]) -> None:
        """Raises if one is not written. Only a refusal is sure to have written nothing, so only it falls back."""
        ways = [(write.topic, write.then) for write in writes] if self._forks and self._ordering != "none" else None
        unwritten = await write_all(transactor, writes, errors.REFUSED)
        if not (failures := [each for each in unwritten if not isinstance(each[1], errors.NotTried)]):
            if ways and ways != [(write.topic, write.then) for write in writes]:
                raise _Rerouted
            return
        of_a_topic = [each for each in failures if isinstance(each[1], errors.OF_ONE_TOPIC)]
        self._refusals |= {write.topic: (error, monotonic() + REFUSAL_KEPT) for write, error in of_a_topic}
        write, error = (of_a_topic or failures)[0]  # one topic's refusal fails the other writes too
        raise error if isinstance(error, errors.ProducerFenced) else InferbusError(explain_unwritten(write, error))

    async def _recover_from(self, error: Exception, partition: PartitionOffsets) -> str | None:
        """Says what went wrong."""
        if isinstance(error, _Rerouted):
            return None
        if isinstance(error, errors.ProducerFenced):
            await asyncio.sleep(FENCED_WAIT)
            return f"the producer for partition {partition.at.partition} was fenced"
        cause = errors.cause_of(error)
        if isinstance(cause, errors.OffsetMetadataTooLargeError):
            self._max_metadata //= 2
            partition.revoked = True
            return None
        return f"a transaction failed: {str(cause) or 'Kafka does not answer'}"

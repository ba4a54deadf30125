"""Exactly once: a round is one transaction for each partition, with its outcomes and its checkpoint.

- A checkpoint names every finished offset, so calls may still finish in any order.
- A producer is used only after it has fenced all earlier ones and then read the partition's commit.
  That alone keeps outcomes single, whatever the consumer group believes at the time.
- After any failure the producer is opened anew, and the commit tells what became of the transaction.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from time import monotonic

from aiokafka.errors import IllegalOperation, KafkaError, OffsetMetadataTooLargeError, ProducerFenced

from inferbus.config import KafkaSettings
from inferbus.engine.decide.offsets import Checkpoint, PartitionOffsets
from inferbus.engine.delivery.sink import Parts, Publisher
from inferbus.engine.request import Outcome
from inferbus.errors import InferbusError
from inferbus.kafka.connect import REQUEST_TIMEOUT, open_producer
from inferbus.kafka.errors import FORBIDDEN, REFUSED
from inferbus.kafka.records import Message
from inferbus.kafka.security.options import security_options
from inferbus.kafka.transactor import Transactor
from inferbus.kafka.writer import NotTried, Writer, explain_unwritten
from inferbus.runtime.clock import epoch_ms

ATTEMPT_TIMEOUT = 3 * REQUEST_TIMEOUT
FENCED_WAIT = 2.0  # two heartbeats, to hear of a rebalance before fencing the new owner in turn


class TransactionalPublisher(Publisher):
    def __init__(self, parts: Parts, after_round: Callable[[], None], kafka: KafkaSettings) -> None:
        super().__init__(parts, after_round)
        self._interval = kafka.transaction_interval
        # One TLS context and one token serve the producers of all partitions.
        self._open_producer = partial(open_producer, kafka, security=security_options(kafka))
        self._transactors: dict[PartitionOffsets, Transactor] = {}

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            await asyncio.gather(*(transactor.close() for transactor in self._transactors.values()))

    async def commit(self) -> None:
        """Even an offset that only passes a gap must go through a transaction, or it could undo one."""
        await self._source.pass_trailing_gaps()
        self._wake_up.set()

    async def _publish(self, outcomes: list[Outcome], announcements: list[Message]) -> None:
        began = monotonic()
        shares: defaultdict[PartitionOffsets, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            shares[outcome.request.ledger].append(outcome)
        await asyncio.gather(*(self._transactors.pop(each).close() for each in list(self._transactors) if each.revoked))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write(announcements))
            for ledger in self._source.ledgers.values():
                if ledger in shares or ledger not in self._transactors or self._has_moved(ledger):
                    tasks.create_task(self._transact(ledger, shares[ledger]))
        if outcomes:
            self._after_round()
            await asyncio.sleep(began + self._interval - monotonic())

    def _has_moved(self, ledger: PartitionOffsets) -> bool:
        return not ledger.pending and ledger.checkpoint() != ledger.committed

    async def _transact(self, ledger: PartitionOffsets, outcomes: list[Outcome]) -> None:
        outcomes = self._hold_back_excess(ledger, outcomes)
        messages = await self._compose(outcomes, now_ms := epoch_ms())
        checkpoint = ledger.checkpoint(finishing={outcome.request.record.offset for outcome in outcomes})
        if ledger not in self._transactors:
            at, in_order = self._source.place_of(ledger), self._writer.in_order
            self._transactors[ledger] = Transactor(self._open_producer, self._source.group, at, in_order=in_order)
        transactor = self._transactors[ledger]
        # Made once the outcomes are final, and then kept, so that the next attempt has their amendments.
        follow_ups = cache(lambda: self._route.follow_ups(outcomes, now_ms))
        while not ledger.revoked:
            try:
                async with asyncio.timeout(ATTEMPT_TIMEOUT):
                    if not transactor.is_open:
                        await self._take_over(transactor, ledger, checkpoint)
                    if checkpoint and checkpoint != ledger.committed and not ledger.revoked:
                        await transactor.begin()
                        await self._write_or_abort(transactor.writer, messages)
                        await self._write_or_abort(transactor.writer, follow_ups())
                        await transactor.commit(checkpoint)
                        ledger.committed = checkpoint
            except FORBIDDEN:
                raise
            # aiokafka asserts when it is called after its sender has failed.
            except (KafkaError, IllegalOperation, TimeoutError, InferbusError, AssertionError) as error:
                await transactor.close()
                await self._recover_from(error, ledger)
            else:
                if not ledger.revoked:
                    self._finish(outcomes)
                return

    def _hold_back_excess(self, ledger: PartitionOffsets, outcomes: list[Outcome]) -> list[Outcome]:
        offsets = ledger.committable([outcome.request.record.offset for outcome in outcomes], self._max_metadata)
        if len(offsets) == len(outcomes):
            return outcomes
        # In front, since later outcomes of the same keys may be waiting by now.
        self._waiting[:0] = [outcome for outcome in outcomes if outcome.request.record.offset not in offsets]
        self._wake_up.set()
        return [outcome for outcome in outcomes if outcome.request.record.offset in offsets]

    async def _take_over(self, transactor: Transactor, ledger: PartitionOffsets, attempted: Checkpoint | None) -> None:
        await transactor.open()
        found = await self._source.read_commit(ledger)
        if found not in (None, ledger.committed, attempted):
            ledger.revoked = True  # another owner has been here, so the source starts again from its commit
        ledger.committed = found

    async def _write_or_abort(self, writer: Writer, messages: list[Message]) -> None:
        """Amendments are made in the list too, for the next attempt."""
        left = messages
        while left and (unwritten := await writer.write(left)):
            left, failures = [], []
            for message, error in unwritten:
                replacements = self._amend(message, error) if isinstance(error, (*REFUSED, NotTried)) else None
                if replacements is None:
                    failures.append((message, error))
                    continue
                if not isinstance(error, NotTried):
                    index = messages.index(message)
                    messages[index : index + 1] = replacements
                left += replacements
            if failures:
                # One topic's refusal spoils the whole transaction, so that is the cause to name.
                message, error = max(failures, key=lambda failure: isinstance(failure[1], REFUSED))
                raise error if isinstance(error, ProducerFenced) else InferbusError(explain_unwritten(message, error))

    async def _recover_from(self, error: Exception, ledger: PartitionOffsets) -> None:
        if isinstance(error, ProducerFenced):
            await self._wait_out(f"the producer for partition {ledger.partition} was fenced", FENCED_WAIT)
        elif isinstance(error.__cause__, OffsetMetadataTooLargeError):
            self._max_metadata //= 2
            ledger.revoked = True
        else:
            await self._wait_out(f"a transaction failed: {str(error) or 'Kafka does not answer'}")
        while not (self._source.assigned or ledger.revoked):
            await asyncio.sleep(0.05)

"""The one owner of outcomes. It alone writes them, and it alone commits their offsets.

Outcomes go out in rounds. A round ends when the broker has acknowledged all of it, so whatever
gathers meanwhile makes the next round, and order is kept.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from aiokafka.errors import OffsetMetadataTooLargeError

from inferbus.engine.delivery.source import Source
from inferbus.engine.request import Failure, Outcome
from inferbus.engine.route import Route
from inferbus.kafka.records import Message
from inferbus.kafka.writer import NotTried, Writer, explain_unwritten
from inferbus.payload.store import PayloadStore, StoreUnavailable
from inferbus.protocols.base import Reply
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.telemetry.metrics import StepMetrics
from inferbus_schemas.commit import MAX_LENGTH
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

RETRY_INTERVAL = 0.5


class Parts(NamedTuple):
    """What either publisher works with."""

    writer: Writer
    source: Source
    route: Route
    store: PayloadStore | None
    metrics: StepMetrics
    max_bytes: int  # of replies that wait to be written


class Publisher:
    """At least once: outcomes are written first, and their offsets committed a little later."""

    def __init__(self, parts: Parts, after_round: Callable[[], None]) -> None:
        self._writer, self._source, self._route, store, self._metrics, self._max_bytes = parts
        self._store = store if self._route.outlet.writes_references else None
        self._after_round = after_round
        self._waiting: list[Outcome] = []
        self._waiting_bytes = 0
        self._announcements: list[Message] = []
        self._wake_up = WakeUp()
        self._round = asyncio.Lock()
        self._held = False
        self._max_metadata = MAX_LENGTH
        self.problem: str | None = None

    @property
    def congested(self) -> bool:
        return self._waiting_bytes >= self._max_bytes

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._round.locked()

    def add(self, outcomes: list[Outcome]) -> None:
        if not self._waiting:
            self._wake_up.set()
        self._waiting += outcomes
        for outcome in outcomes:
            if type(answer := outcome.answer) is Reply:
                self._waiting_bytes += len(answer.body)

    def announce(self, messages: list[Message]) -> None:
        """These get one try, with the next round. No offset waits for them."""
        self._announcements += messages
        self._wake_up.set()

    async def run(self) -> None:
        while True:
            await self._wake_up.sleep()
            if not self._held:
                async with self._round:
                    await self._publish(*self._take())
                self.problem = None
                self._after_round()

    async def commit(self) -> None:
        await self._source.pass_trailing_gaps()
        try:
            await self._source.commit(
                {each: each.checkpoint(self._max_metadata) for each in self._source.ledgers.values()}
            )
        except OffsetMetadataTooLargeError:
            self._max_metadata //= 2

    async def hold(self, timeout: float) -> None:
        """Starts no more rounds and waits for the current one, so that a commit covers all that was written."""
        self._held = True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), self._round:
                pass

    def resume(self) -> None:
        self._held = False
        self._wake_up.set()

    def _take(self) -> tuple[list[Outcome], list[Message]]:
        taken = [outcome for outcome in self._waiting if not outcome.request.ledger.revoked], self._announcements
        self._waiting, self._waiting_bytes, self._announcements = [], 0, []
        return taken

    async def _publish(self, outcomes: list[Outcome], announcements: list[Message]) -> None:
        now_ms = epoch_ms()
        await self._write(announcements + await self._compose(outcomes, now_ms))
        await self._write(self._route.follow_ups(outcomes, now_ms))
        self._finish(outcomes)

    async def _compose(self, outcomes: list[Outcome], now_ms: int) -> list[Message]:
        messages, store = [], self._store
        for outcome in outcomes:
            try:
                own = self._route.messages(outcome, now_ms)
            except Exception:
                log.exception("cannot write out the reply to request %r", outcome.request.id)
                outcome.answer = Failure(ErrorCode.MODEL_ERROR, "the reply could not be written out; the log says why")
                own = self._route.messages(outcome, now_ms)
            for message in own:
                if store and isinstance(outcome.answer, Reply) and store.is_needed_for(message.value):
                    reference = await self._put(store, outcome.answer.body)
                    message = self._route.outlet.by_reference(outcome, message, reference, now_ms)
                message.origin = outcome
                messages.append(message)
        return messages

    async def _put(self, store: PayloadStore, body: bytes) -> str:
        while True:
            try:
                return await store.put(body)
            except StoreUnavailable as error:
                await self._wait_out(str(error))

    async def _write(self, messages: list[Message]) -> None:
        """Never gives up on a partition that is still ours: carrying on would lose an outcome."""
        while messages and (unwritten := await self._writer.write(messages)):
            messages, problem = [], None
            for message, error in unwritten:
                if message.origin is None or message.origin.request.ledger.revoked:
                    continue
                replacements = self._amend(message, error)
                if replacements is None:
                    replacements, problem = [message], explain_unwritten(message, error)
                messages += replacements
            if problem:
                await self._wait_out(problem)

    def _amend(self, message: Message, error: Exception) -> list[Message] | None:
        if isinstance(error, NotTried):
            return [message]
        replacements = self._route.amend(message.origin, message, error, epoch_ms())
        for replacement in replacements or ():
            replacement.origin = message.origin
        return replacements

    def _finish(self, outcomes: list[Outcome]) -> None:
        ok = 0
        for outcome in outcomes:
            request, answer = outcome.request, outcome.answer
            request.ledger.finish(request.record.offset)
            if type(answer) is Failure:
                self._metrics.count_failure(answer.status, answer.code)
            else:
                ok += 1
        self._metrics.ok.inc(ok)

    async def _wait_out(self, problem: str, seconds: float = RETRY_INTERVAL) -> None:
        if problem != self.problem:
            log.warning("%s; trying again until it works", problem)
        self.problem = problem
        await asyncio.sleep(seconds)

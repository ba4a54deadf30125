"""The handler of a hook's engine. Each record is one call, and a success is written nowhere."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from msgspec.structs import replace

from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.ports import Server
from inferbus.engine.request import MODEL, NOTHING, Attempt, Batch, Failure, Plan, Request, Write
from inferbus.kafka.errors import REFUSED
from inferbus.kafka.records import Record, position_of
from inferbus.kafka.writer import explain_unwritten
from inferbus.payload import media
from inferbus.payload.echoes import without_echoes
from inferbus.protocols.base import Query, Target
from inferbus.step.formats.native import letter_headers
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

DONE = [media.Body(b"", media.TEXT)]  # a hook's reply to its one request
SET_ASIDE = Failure(ErrorCode.OVERLOADED, "its host has stalled")
_GAVE_UP = Failure(ErrorCode.DEADLINE_EXCEEDED, "its endpoint was still down after hooks.give_up_after")


class Hook(Server, Protocol):
    def host_of(self, event: bytes) -> str:
        """Returns where the event goes. It never raises."""

    def holds_secrets(self, event: bytes) -> bool: ...

    async def close(self) -> None: ...


class GiveUp(Deadlines):
    """Drops a late event only during an outage, so a backlog that is merely old is still sent."""

    def __init__(self, is_down: Callable[[], bool]) -> None:
        self._is_down = is_down

    def is_hopeless(self, attempt: Attempt, now_ms: int) -> bool:
        return attempt.is_late(now_ms) and self._is_down()


class HookHandler:
    def __init__(
        self,
        name: str,
        hook: Hook,
        patience: float,
        *,
        kept: str | None,
        waiting: str | None,
        by_reference: bool = False,
    ) -> None:
        """An event that fails goes to the topic `kept`, whole or `by_reference`. One set aside goes to `waiting`."""
        self._by_reference = by_reference
        self._name = name
        self._hook = hook
        self._patience_ms = round(patience * 1000)
        self._kept = kept
        self._waiting = waiting

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        return Plan({MODEL: [self._attempt(partition, record, now_ms) for record in records]})

    def finish(self, backend: Hashable, attempts: Batch, now_ms: int) -> Plan:
        requests = [attempt.request for attempt in attempts]
        for attempt in attempts:
            attempt.request.answer = None if attempt.answer is SET_ASIDE else attempt.answer
        return Plan(ended=requests, writes=[write for request in requests if (write := self._write(request))])

    def _attempt(self, partition: PartitionOffsets, record: Record, now_ms: int) -> Attempt:
        request_id, body = h.find(record.headers, h.ID) or position_of(record).encode(), record.value or b""
        query = Query(Target(self._hook.host_of(body), None, "predict"), body, media.JSON)
        arrival_ms = record.timestamp if record.timestamp > 0 else now_ms
        return Attempt(
            Request(record, partition, request_id, arrival_ms), partition, query, arrival_ms + self._patience_ms
        )

    def _write(self, request: Request) -> Write | None:
        record, answer = request.record, request.answer
        if answer is None and self._waiting:
            return Write(
                self._waiting, record.key, record.value, [(h.ID, request.id)], None, request, self._keep_instead
            )
        if not (isinstance(answer, Failure) and self._kept):
            return None
        if answer.code is ErrorCode.DEADLINE_EXCEEDED:
            request.answer = answer = _GAVE_UP
        if self._by_reference:
            request.answer = answer = replace(answer, message=without_echoes(answer.message, [record.value]))
        headers, value = letter_headers(request, answer, self._name), record.value
        if self._by_reference or self._hook.holds_secrets(value or b""):  # replay can fetch it from where it came
            headers, value = [*headers, (h.OMITTED, b"true")], None
        return Write(self._kept, record.key, value, headers, origin=request, fallback=self._instead)

    def _keep_instead(self, write: Write, error: Exception) -> Write | None:
        if not (isinstance(error, REFUSED) and self._kept):
            return None
        write.origin.answer = Failure(ErrorCode.OVERLOADED, f"its host is down, and {explain_unwritten(write, error)}")
        return self._write(write.origin)

    def _instead(self, write: Write, error: Exception) -> Write | None:
        if not isinstance(error, REFUSED):
            return None
        request_id = h.as_text(write.origin.id)
        log.error("hook %s cannot keep its event for %r: %s", self._name, request_id, explain_unwritten(write, error))
        return NOTHING

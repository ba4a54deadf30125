"""The handler of one stage. A forwarder is a pipeline of one stage, and uses it too."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, cast

import msgspec

from inferbus.engine.decide.deadlines import missed
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import MODEL, Attempt, Batch, Failure, Plan, Write
from inferbus.errors import InvalidRequest
from inferbus.kafka.records import Record
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus.registry.schemas import SchemaId, SchemaNeeded
from inferbus.step.flow import Flow
from inferbus.step.formats.decoder import Decoder
from inferbus.step.formats.encoder import Encoder
from inferbus.step.formats.format import Errand, Inference
from inferbus.step.turns import KeyTurns
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

LateAnswers = Literal["deliver", "mark", "drop"]  # what becomes of an answer that comes after its deadline

IS_SUPERSEDED = Body(b"superseded", media.TEXT)  # the table's answer for an event that is not its key's newest
SUPERSEDED = Failure(ErrorCode.SUPERSEDED, "the source has a newer change of its key, so it is not served again")

_PLACES = msgspec.msgpack.Decoder(list[tuple[str, bytes]])


class StageHandler:
    def __init__(
        self,
        decoder: Decoder,
        encoder: Encoder,
        flow: Flow,
        index: int,
        *,
        late_answers: LateAnswers,
        must_store: Callable[[bytes | None], bool] | None,
        turns: KeyTurns | None = None,
    ) -> None:
        """`must_store` says whether a value belongs in the store. `turns` is given if the name has a source."""
        self.decoder = decoder
        self._encoder = encoder
        self._flow = flow
        self._index = index
        self._late_answers = late_answers
        self._must_store = must_store
        self._turns = turns
        self._keeps_deadlines = late_answers != "mark"
        self._passes_on_as_is = late_answers == "deliver" and flow.ends_as_is(index)

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        requests = self.decoder.decode(partition, records, now_ms)
        if self._turns:
            self._turns.enter(requests)
        return self._plan(requests, now_ms)

    def finish(self, backend: Hashable, attempts: Batch, now_ms: int) -> Plan:
        requests = cast(list[Inference], [attempt.request for attempt in attempts])
        is_plain = backend == MODEL and self._passes_on_as_is and not (self._turns and self._turns.lines)
        writes = self._encoder.encode_plain(attempts, now_ms) if is_plain else None
        if writes and not (self._must_store and any([self._must_store(each.value) for each in writes])):  # noqa: C419
            return Plan({}, [*requests], writes)
        for request, attempt in zip(requests, attempts, strict=True):
            if backend == MODEL:
                self._take_answer(request, attempt, now_ms)
            else:
                self._take_errand(request, backend, attempt.answer)
        return self._plan(requests, now_ms)

    def _plan(self, requests: list[Inference], now_ms: int) -> Plan:
        """Sends each request to the backend that it needs next, or ends it."""
        plan, calls, source = Plan(), Batch(), self._turns and self._turns.source
        for request in requests:
            if source and request.needs is None and source.must_check(request):
                request.needs = Errand.CHECK
            if request.is_in_line and request.needs is None:
                self._seek_turn(request)
            if request.needs is None and (request.answer or request.skipped_as):
                self._end(request, plan, now_ms)
            elif request.needs is None:
                deadline_ms = request.deadline_ms if self._keeps_deadlines else None
                calls.append(Attempt(request, request.partition, request.query, deadline_ms, request.known))
            else:
                self._send_on_errand(request, plan, now_ms)
        if calls:
            plan.attempts[MODEL] = calls
        return plan

    def _seek_turn(self, request: Inference) -> None:
        """Has an outcome wait for its key's turn, unless a newer change has made it void."""
        assert self._turns
        if request.is_overtaken and self._turns.source.guards(request):
            self._supersede(request)
        elif request.has_turn or not (request.answer or request.skipped_as):
            return
        elif self._turns.recalls or not self._turns.take(request):
            request.needs = Errand.TURN

    def _supersede(self, request: Inference) -> None:
        """Ends an event whose key has a newer change. Only a replay gets a result, since somebody is waiting for it."""
        request.is_overtaken = False
        if request.replay == h.AS_REPLAY:
            self._encoder.fail(request, SUPERSEDED)
        else:
            request.answer, request.skipped_as, request.is_relayed = None, "superseded", False

    def _send_on_errand(self, request: Inference, plan: Plan, now_ms: int, body: bytes | None = None) -> None:
        needs, answer = request.needs, request.answer
        # An outcome that is in hand is given up at its deadline only if it was not late already.
        is_owed = request.skipped_as or type(answer) is Failure or (answer and request.is_late(now_ms))
        deadline_ms = request.deadline_ms if self._keeps_deadlines and not (is_owed or needs is Errand.TURN) else None
        body = body or (answer.body if type(answer) is Body else b"")
        attempt = Attempt(request, request.partition, Query(request.query.target, body, "", needs), deadline_ms)
        plan.attempts.setdefault(Errand.SCHEMA if isinstance(needs, SchemaId) else needs, []).append(attempt)

    def _take_answer(self, request: Inference, attempt: Attempt, now_ms: int) -> None:
        request.answer, request.known, request.is_checked = attempt.answer, attempt.known, False
        request.timings = [*request.timings, *attempt.timings_at(self._flow.names[self._index], now_ms)]
        request.is_timed = True
        request.calls += attempt.counted_calls

    def _take_errand(self, request: Inference, errand: Hashable, answer: Body | Failure | None) -> None:
        request.needs = None
        request.is_checked |= errand is Errand.CHECK
        if answer is IS_SUPERSEDED:
            self._supersede(request)
        elif not isinstance(answer, Body):
            assert answer
            self._encoder.fail(request, answer)
        elif errand is Errand.TURN:
            request.emitted_before = _PLACES.decode(answer.body) if answer.body else ()
        elif errand is Errand.MEASURE:
            request.needs, request.stored_size = Errand.LOAD, int(answer.body)
        elif errand is Errand.LOAD:
            self.decoder.decode_loaded(request, answer.body)
        elif errand is Errand.SAVE:
            request.stored_at = answer.body.decode()
        elif errand is Errand.SCHEMA and not (request.answer or request.skipped_as):
            self.decoder.decode_event(request)

    def _end(self, request: Inference, plan: Plan, now_ms: int) -> None:
        request.finished_ms = now_ms
        if request.stored_size is not None:  # the store loads no more until this is let go
            request.stored_size, request.stored_body, request.query = None, None, Query(request.query.target, b"", "")
        try:
            write = self._write(request)
        except SchemaNeeded as needed:
            request.needs = needed.which
            self._send_on_errand(request, plan, now_ms)
            return
        if self._must_store and (payload := self._for_the_store(request, write)) is not None:
            request.needs = Errand.SAVE
            self._send_on_errand(request, plan, now_ms, payload)
        else:
            plan.ended.append(request)
            if write:
                plan.writes.append(write)

    def _for_the_store(self, request: Inference, write: Write | None) -> bytes | None:
        """Returns the answer, if its record would be too large. What a hop carries goes with it, if that is large."""
        assert self._must_store
        if request.stored_at or request.is_relayed or not write:
            return None
        body = request.answer.body if type(request.answer) is Body else b""
        carried = (request.next_topic and h.find(write.headers, h.CARRIED)) or b""
        request.carried_bytes = len(carried) if self._must_store(carried) else 0
        if request.carried_bytes:
            return carried + body
        return body if body and self._must_store(carried + (self._encoder.outcome_in(write) or b"")) else None

    def _write(self, request: Inference) -> Write | None:
        try:
            if not (self._passes_on_as_is or request.has_left) and type(request.answer) is Body:
                self._leave(request, request.answer)
            return self._encoder.encode(request)
        except SchemaNeeded:
            raise
        except InvalidRequest as error:
            failure = Failure.refusing(error)
        except Exception:
            log.exception("cannot write out the reply to request %r", h.as_text(request.id))
            failure = Failure(ErrorCode.MODEL_ERROR, "the reply could not be written out; the log says why")
        self._encoder.fail(request, failure)
        return self._encoder.encode(request)

    def _leave(self, request: Inference, answer: Body) -> None:
        """Decides where an answered request goes next, and with what body."""
        is_late, request.has_left = request.is_late(request.finished_ms), True
        if is_late and self._late_answers == "drop":
            self._encoder.fail(request, missed(request, request.finished_ms))
            return
        stage, request.answer, request.known = self._flow.leave(
            self._index, request.known, answer, skipped=request.skips_stage
        )
        request.next_stage = None if stage is None else self._flow.names[stage]
        request.late = is_late and self._late_answers == "mark"

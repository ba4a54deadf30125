"""The handler of one stage. A forwarder is a pipeline of one stage, and uses it too."""

import logging
from collections.abc import Callable, Sequence
from typing import Literal

from inferbus.engine.decide.deadlines import missed
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import LOAD, MODEL, REGISTRY, SAVE, Failure, Plan, Write
from inferbus.errors import InvalidRequest
from inferbus.flow.flow import Flow
from inferbus.formats.decoder import Decoder
from inferbus.formats.encoder import Encoder
from inferbus.formats.format import Inference, Trail
from inferbus.kafka.records import Record
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus.registry.schemas import SchemaNeeded
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

LateAnswers = Literal["deliver", "mark", "drop"]  # what becomes of an answer that comes after its deadline


class StageHandler:
    def __init__(
        self,
        decoder: Decoder,
        encoder: Encoder,
        flow: Flow,
        index: int,
        *,
        topic_of: Callable[[str, str], str],
        late_answers: LateAnswers,
        must_store: Callable[[bytes | None], bool] | None,
    ) -> None:
        """`topic_of` names a stage's topic for a queue. `must_store` says whether a value belongs in the store."""
        self.decoder = decoder
        self._encoder = encoder
        self._flow = flow
        self._index = index
        self._topic_of = topic_of
        self._late_answers = late_answers
        self._must_store = must_store
        self._passes_on_as_is = late_answers == "deliver" and flow.ends_as_is(index)

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        return self._dispatch(self.decoder.decode(partition, records, now_ms), now_ms)

    def finish(self, backend: str, requests: list[Inference], now_ms: int) -> Plan:
        if backend == LOAD:
            self.decoder.decode_loaded(requests)
            return self._dispatch(requests, now_ms)
        if backend == REGISTRY:
            for request in requests:
                request.needs = None
                if request.answer is None:
                    self.decoder.decode_event(request)
            return self._dispatch(requests, now_ms)
        return self._end(requests, now_ms)

    def _dispatch(self, requests: list[Inference], now_ms: int) -> Plan:
        """Sends each request to the backend that it needs, unless it has its answer already."""
        plain = [r for r in requests if r.answer is None and not (r.stored_at or r.skipped_as) and r.needs is None]
        if len(plain) == len(requests):
            return Plan({MODEL: [*plain]})
        plan = self._end([request for request in requests if request.answer is not None], now_ms)
        plan.calls[MODEL] = [*plain]
        plan.skipped = [request for request in requests if request.skipped_as]
        for request in requests:
            if request.answer is None and (request.stored_at or request.needs is not None):
                plan.calls.setdefault(LOAD if request.stored_at else REGISTRY, []).append(request)
        return plan

    def _end(self, requests: list[Inference], now_ms: int) -> Plan:
        writes = self._encoder.encode_plain(requests, now_ms) if self._passes_on_as_is else None
        if writes and not (self._must_store and any([self._must_store(each.value) for each in writes])):  # noqa: C419
            return Plan({}, [*requests], writes)
        plan = Plan()
        for request in requests:
            request.finished_ms = now_ms
            if request.stored_body is not None:  # the store loads no more until this is let go
                request.stored_body, request.query = None, Query(request.query.target, b"", "")
            try:
                write = self._write(request)
            except SchemaNeeded as needed:
                request.needs = needed.which
                plan.calls.setdefault(REGISTRY, []).append(request)
                continue
            if self._must_store and (payload := self._for_the_store(request, write)) is not None:
                request.stored_body = payload
                plan.calls.setdefault(SAVE, []).append(request)
            else:
                plan.ended.append(request)
                if write:
                    plan.writes.append(write)
        return plan

    def _for_the_store(self, request: Inference, write: Write | None) -> bytes | None:
        """The answer, if its record would be too large. What a hop carries goes with it, if that is large too."""
        assert self._must_store
        if request.stored_at or type(request.answer) is not Body:
            return None
        value = self._encoder.outcome_in(write) or b""
        carried = (write and request.next_topic and h.find(write.headers, h.CARRIED)) or b""
        if request.trail:
            request.trail.stored_bytes = len(carried) if self._must_store(carried) else 0
            if request.trail.stored_bytes:
                return carried + request.answer.body
        return request.answer.body if self._must_store(carried + value) else None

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
        trail = request.trail = request.trail or Trail()
        stage, request.answer, trail.carried = self._flow.leave(
            self._index, trail.carried, answer, skipped=trail.skipped
        )
        request.next_topic = (
            None if stage is None else self._topic_of(self._flow.names[stage], request.partition.queue.name)
        )
        request.late = is_late and self._late_answers == "mark"

"""The handler of one stage. A forwarder is a pipeline of one stage, and uses it too."""

import logging
from collections.abc import Callable, Sequence
from typing import Literal

from inferbus.engine.decide.deadlines import missed
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import LOAD, MODEL, SAVE, Failure, Plan, Write
from inferbus.errors import InvalidRequest
from inferbus.flow.flow import Flow
from inferbus.formats.decoder import Decoder
from inferbus.formats.encoder import Encoder
from inferbus.formats.format import Inference, Reshape, Trail
from inferbus.kafka.records import Record
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

LateAnswers = Literal["deliver", "mark", "drop"]  # what becomes of an answer that comes after its deadline


def entering(flow: Flow) -> Reshape:
    """Maps a request to the input of the flow's first stage, or answers it if that stage is skipped."""

    def enter(request: Inference, query: Query) -> None:
        given = Body(query.body, query.content_type)
        body, carried = flow.enter(given)
        request.trail = Trail(carried=carried, skipped=body is None)
        if body is None:
            request.answer = given
        else:
            query.body, query.content_type = body.body, body.content_type

    return enter


class StageHandler:
    def __init__(
        self,
        decoder: Decoder,
        encoder: Encoder,
        flow: Flow,
        index: int,
        *,
        topic_of: Callable[[str], str],
        late_answers: LateAnswers,
        must_store: Callable[[bytes | None], bool] | None,
    ) -> None:
        """`topic_of` names a stage's topic, and `must_store` says whether a value belongs in the payload store."""
        self._decoder = decoder
        self._encoder = encoder
        self._flow = flow
        self._index = index
        self._topic_of = topic_of
        self._late_answers = late_answers
        self._must_store = must_store
        self._passes_on_as_is = late_answers == "deliver" and flow.ends_as_is(index)

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        return self._dispatch(self._decoder.decode(partition, records, now_ms), now_ms)

    def finish(self, backend: str, requests: list[Inference], now_ms: int) -> Plan:
        if backend == LOAD:
            self._decoder.decode_loaded(requests)
            return self._dispatch(requests, now_ms)
        return self._end(requests, now_ms, is_stored=backend == SAVE)

    def _dispatch(self, requests: list[Inference], now_ms: int) -> Plan:
        """Sends each request to the model or to the payload store, unless it has its answer already."""
        plain = [request for request in requests if request.answer is None and request.stored_at is None]
        if len(plain) == len(requests):
            return Plan({MODEL: [*plain]})
        plan = self._end([request for request in requests if request.answer is not None], now_ms)
        plan.calls[MODEL] = [*plain]
        if stored := [request for request in requests if request.answer is None and request.stored_at is not None]:
            plan.calls[LOAD] = [*stored]
        return plan

    def _end(self, requests: list[Inference], now_ms: int, *, is_stored: bool = False) -> Plan:
        plan, leave = Plan(), not (is_stored or self._passes_on_as_is)
        for request in requests:
            request.finished_ms = now_ms
            if request.stored_body is not None:  # the store loads no more until this is let go
                request.stored_body, request.query = None, Query(request.query.target, b"", "")
            write = self._write(request, leave)
            if self._must_store and not is_stored and type(request.answer) is Body and self._must_store(write.value):
                request.stored_body = request.answer.body
                plan.calls.setdefault(SAVE, []).append(request)
            else:
                plan.ended.append(request)
                plan.writes.append(write)
        return plan

    def _write(self, request: Inference, leave: bool) -> Write:
        try:
            if leave and type(request.answer) is Body:
                self._leave(request, request.answer)
            return self._encoder.encode(request)
        except InvalidRequest as error:
            failure = Failure.refusing(error)
        except Exception:
            log.exception("cannot write out the reply to request %r", h.as_text(request.id))
            failure = Failure(ErrorCode.MODEL_ERROR, "the reply could not be written out; the log says why")
        self._encoder.fail(request, failure)
        return self._encoder.encode(request)

    def _leave(self, request: Inference, answer: Body) -> None:
        """Decides where an answered request goes next, and with what body."""
        is_late = request.is_late(request.finished_ms)
        if is_late and self._late_answers == "drop":
            self._encoder.fail(request, missed(request, request.finished_ms))
            return
        trail = request.trail = request.trail or Trail()
        stage, request.answer, trail.carried = self._flow.leave(
            self._index, trail.carried, answer, skipped=trail.skipped
        )
        request.next_topic = None if stage is None else self._topic_of(self._flow.names[stage])
        request.late = is_late and self._late_answers == "mark"

"""The records between a pipeline's stages, format 1.

A hop is an ordinary request for the next stage's model, with headers that say what has happened to it so far. Where a
key's order must hold, every record of that key visits every stage. One that is not for the next stage's model has the
header `inferbus-pass`, and is handed on until it reaches the stage that it names, or else the last one.
"""

from collections.abc import Callable

import msgspec

from inferbus.engine.request import Failure, Known, Write
from inferbus.errors import InvalidRequest
from inferbus.kafka.records import request_by_reference, without
from inferbus.payload import exact, media
from inferbus.payload.media import Body
from inferbus.step.formats.format import PASSING, TOMBSTONE, Fields, Inference
from inferbus.step.formats.native import NOT_PASSED_ON, Native
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode, Timing
from inferbus_schemas.stages import Pass

_NOT_IN_HOPS = NOT_PASSED_ON | {h.ARRIVAL, h.DEADLINE}
_TIMINGS, _PASS = msgspec.json.Decoder(list[Timing]), msgspec.json.Decoder(Pass)
_encode = msgspec.json.Encoder().encode
# A stage that does not know `inferbus-pass` refuses this count, and so never calls its model with the wrong body.
_COUNTED_IN_PASS = b"-"


class Hops:
    def __init__(
        self, native: Native, following: str | None, *, in_order: bool, carry_to_end: Callable[[Known], Known]
    ) -> None:
        """`following` is the next stage, if there is one. `carry_to_end` keeps what the last stage reads."""
        self._native = native
        self._following = following
        self._in_order = in_order and following is not None
        self._carry_to_end = carry_to_end

    def topic_for(self, request: Inference) -> str | None:
        """Returns the topic of the later stage that the request goes to. With none, this stage writes its outcome."""
        has_lane = self._in_order and (request.record.key is not None or self._native.keeps_partition)
        stage = self._following if has_lane or request.is_relayed else request.next_stage
        return stage and self._topic_of(stage, request)

    def write(self, request: Inference, topic: str) -> Write:
        record, answer, partition = request.record, request.answer, self._native.kept_partition(request)
        if request.is_relayed:
            return Write(topic, record.key, record.value, list(record.headers), partition)
        headers = [
            *without(record.headers, _NOT_IN_HOPS),
            (h.ID, request.id),
            (h.ARRIVAL, b"%d" % request.arrival_ms),
            (h.TIMINGS, _encode(self._native.timings(request))),
        ]
        if request.next_stage and topic == self._topic_of(request.next_stage, request):
            headers.append((h.ATTEMPTS, b"%d" % request.calls))
        else:
            error = self._native.error(request) if type(answer) is Failure else None
            note = Pass(request.next_stage, request.calls, error, deletes=answer is None, late=request.late)
            headers += [(h.ATTEMPTS, _COUNTED_IN_PASS), (h.PASS, _encode(note))]
        if request.deadline_ms is not None:
            headers.append((h.DEADLINE, b"%d" % request.deadline_ms))
        body = answer if type(answer) is Body else Body(b"", media.JSON)
        if body.content_type != media.JSON:
            headers.append((h.CONTENT_TYPE, body.content_type.encode()))
        if known := request.known if request.next_stage else answer and self._carry_to_end(request.known):
            is_stored = request.stored_at and request.carried_bytes
            headers.append((h.CARRIED, b"%d" % request.carried_bytes if is_stored else exact.dumps(known)))
        headers += [(name, value) for name, value in ((h.EVENT, request.event), (h.REPLAY, request.replay)) if value]
        write = Write(topic, record.key, body.body, headers, partition)
        return request_by_reference(write, request.stored_at) if request.stored_at else write

    def read(self, request: Inference, fields: Fields) -> None:
        """Reads the headers of a hop, at any stage but the first."""
        request.entered_ms = request.record.timestamp
        request.event, request.replay = fields.get(h.EVENT), fields.get(h.REPLAY)
        # These were for the first stage's model. They travel on only to reach the result.
        fields.pop(h.METHOD, None)
        fields.pop(h.VERSION, None)
        try:
            note = _PASS.decode(fields[h.PASS] or b"") if h.PASS in fields else None
            request.timings = _TIMINGS.decode(fields.get(h.TIMINGS) or b"[]")
            request.calls = note.attempts if note else int(fields.get(h.ATTEMPTS) or 0)
            text = fields.get(h.CARRIED) or b""
            request.carried_bytes = size = int(text) if text.isdigit() else 0
            request.known = {**exact.loads(((request.stored_body or b"")[:size] if size else text) or b"{}")}
            if note and note.stage != self._native.stage:
                self._read_passing(request, note)
        except (ValueError, TypeError, RecursionError):
            names = f"{h.TIMINGS}, {h.ATTEMPTS}, {h.PASS} or {h.CARRIED}"
            raise InvalidRequest(f"the {names} header is malformed") from None

    def _topic_of(self, stage: str, request: Inference) -> str:
        return self._native.topics.stage(stage, request.partition.queue.name)

    def _read_passing(self, request: Inference, note: Pass) -> None:
        if self._following:
            request.skipped_as, request.is_relayed = PASSING, True
            return
        if note.stage:
            raise ValueError("no later stage has that name")
        request.skipped_as = TOMBSTONE if note.deletes else PASSING
        request.has_left, request.is_timed, request.late = True, True, note.late
        if error := note.error:
            request.answer = Failure(ErrorCode(error.code), error.message, error.http_status)
            request.failed_at = error.stage

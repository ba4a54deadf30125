"""A stage's records: reading what earlier stages wrote, and writing the next hop or the result."""

import msgspec

from inferbus.config import Topics
from inferbus.config.pipeline import PipelineSettings
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Failure, Outcome, Request
from inferbus.errors import InvalidRequest
from inferbus.flow.flow import Flow, Hop, Known
from inferbus.formats.decoder import Fields, Intake
from inferbus.formats.encoder import NOT_IN_RESULTS, Outlet
from inferbus.kafka.records import Message, Record, request_by_reference, without
from inferbus.payload import jsontext, media
from inferbus.protocols.base import ModelProtocol, Query, Reply, Target
from inferbus.telemetry import metrics
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode, Result, Timing
from inferbus_stage.clocks import ClockWatch
from inferbus_stage.policy import Late

_TIMINGS = msgspec.json.Decoder(list[Timing])
_REWRITTEN = NOT_IN_RESULTS | {h.ARRIVAL, h.DEADLINE}


class Trail(msgspec.Struct, gc=False):
    """A request's `context`: what it brings from earlier stages."""

    timings: list[Timing]
    carried: Known
    attempts: int = 0
    skipped: bool = False


class StageIntake(Intake):
    def __init__(
        self,
        protocol: ModelProtocol,
        topics: Topics,
        pipeline: PipelineSettings,
        index: int,
        flow: Flow,
        clocks: ClockWatch,
    ) -> None:
        super().__init__(protocol, topics, pipeline.deadline)
        self._first = index == 0
        self._flow = flow
        self._clocks = clocks

    def read(self, record: Record, ledger: PartitionOffsets) -> tuple[Request, Reply | Failure | None]:
        self._clocks.saw(record.timestamp)
        request, answer = super().read(record, ledger)
        request.entered_ms = request.arrival_ms if self._first else record.timestamp
        if answer is None and request.context.skipped:
            answer = Reply(request.query.body, request.query.content_type)
        return request, answer

    def fill(self, request: Request, fields: Fields, value: bytes | None) -> None:
        trail = Trail([], {}) if self._first else _read_trail(fields)
        request.context = trail or Trail([], {})
        if not self._first:
            # These were for the first stage's model. They travel on only to reach the result.
            fields.pop(h.METHOD, None)
            fields.pop(h.VERSION, None)
        super().fill(request, fields, value)
        if not trail:
            raise InvalidRequest(f"the {h.TIMINGS}, {h.ATTEMPTS} or {h.CARRIED} header is malformed")

    def prepare(self, request: Request, target: Target, value: bytes, content_type: str) -> Query:
        if self._first:
            body, request.context.carried = self._flow.enter(Reply(value, content_type))
            if body is None:
                request.context.skipped = True
                return Query(target, value, content_type)
            value, content_type = body.body, body.content_type
        return self.protocol.prepare(target, value, content_type)


class StageOutlet(Outlet):
    def __init__(
        self, name: str, topics: Topics, pipeline: PipelineSettings, index: int, flow: Flow, policy: Late
    ) -> None:
        stage = pipeline.stages[index]
        super().__init__(name, stage.name, topics, keep_partition=stage.ordering == "partition")
        self._index = index
        self._flow = flow
        self._policy = policy
        self._drops = (stage.drop or pipeline.drop) != "never"
        self._stage_topics = [topics.stage(each.name) for each in pipeline.stages]
        self._wasted = metrics.WASTED.labels(name, stage.name)

    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        request, answer, outcome.handed_on = outcome.request, outcome.answer, False
        if isinstance(answer, Reply):
            if self._drops and request.is_late(now_ms):
                outcome.answer = Failure(ErrorCode.DEADLINE_EXCEEDED, self._policy.reason(request, now_ms))
            else:
                try:
                    hop = self._flow.leave(
                        self._index, request.context.carried, answer, skipped=request.context.skipped
                    )
                except InvalidRequest as error:
                    outcome.answer = Failure(ErrorCode.INVALID_REQUEST, str(error))
                else:
                    outcome.answer = hop.body
                    if hop.stage is not None:
                        outcome.handed_on = True
                        return [self._hop_message(request, hop, self._stage_topics[hop.stage], now_ms)]
            if isinstance(outcome.answer, Failure):
                request.failures += bool(request.batch_size)  # its call was made all the same
        if isinstance(outcome.answer, Failure) and outcome.answer.status == "dropped":
            shares = ((t.end_ms - t.start_ms) / t.batch_size for t in self.timings(request, now_ms) if t.batch_size > 0)
            self._wasted.inc(max(0, sum(shares)) / 1000)
        return super().messages(outcome, now_ms)

    def by_reference(self, outcome: Outcome, message: Message, reference: str, now_ms: int) -> Message:
        if message.topic not in self._stage_topics:
            return super().by_reference(outcome, message, reference, now_ms)
        return request_by_reference(message, reference)

    def result(self, outcome: Outcome, now_ms: int) -> Result:
        result, trail = super().result(outcome, now_ms), outcome.request.context
        result.attempts += trail.attempts - (trail.skipped and result.ok)
        result.late = result.ok and outcome.request.is_late(now_ms)
        return result

    def timings(self, request: Request, now_ms: int) -> list[Timing]:
        trail: Trail = request.context
        return trail.timings if trail.skipped else trail.timings + super().timings(request, now_ms)

    def _hop_message(self, request: Request, hop: Hop, topic: str, now_ms: int) -> Message:
        record, trail = request.record, request.context
        attempts = trail.attempts + request.failures + request.overloads + (not trail.skipped)
        headers = [
            *without(record.headers, _REWRITTEN),
            (h.ID, request.id),
            (h.ARRIVAL, b"%d" % request.arrival_ms),
            (h.TIMINGS, msgspec.json.encode(self.timings(request, now_ms))),
            (h.ATTEMPTS, b"%d" % attempts),
        ]
        if request.deadline_ms is not None:
            headers.append((h.DEADLINE, b"%d" % request.deadline_ms))
        if hop.body.content_type != media.JSON:
            headers.append((h.CONTENT_TYPE, hop.body.content_type.encode()))
        if hop.carried:
            headers.append((h.CARRIED, jsontext.dumps(hop.carried)))
        return Message(topic, record.key, hop.body.body, headers, self.kept_partition(record))


def _read_trail(fields: Fields) -> Trail | None:
    try:
        carried = {**jsontext.loads(fields.get(h.CARRIED) or b"{}")}
        return Trail(_TIMINGS.decode(fields.get(h.TIMINGS) or b"[]"), carried, int(fields.get(h.ATTEMPTS) or 0))
    except (ValueError, TypeError, RecursionError):
        return None

"""A short way through the handler for the commonest events: mapped, answered at the first call, and emitted. No I/O.

It does in one loop what `StageHandler` does through many layers, and leaves a JSON event's fields as text unless an
expression looks inside them. An event that is at all unusual is handed to `StageHandler`, from whatever point it has
reached. A property test holds the two ways to the same bytes.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

import msgspec

from inferbus.config import ModelSettings
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import MODEL, Attempt, Batch, Plan, Write
from inferbus.kafka.records import Record
from inferbus.payload import exact, jsontext, media
from inferbus.payload.framing import KEY_SCHEMA_ID
from inferbus.payload.media import Body
from inferbus.payload.shallow import shallow_reader
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas, subjects_of
from inferbus.step.bodies import json_body
from inferbus.step.compiler import is_true
from inferbus.step.flow import Flow
from inferbus.step.formats.format import FILTERED, Inference
from inferbus.step.handler import StageHandler
from inferbus.step.input import InputMapper
from inferbus.step.outline import Rule
from inferbus_schemas import headers as h
from inferbus_schemas.result import Timing

_read_answer = msgspec.json.Decoder().decode


class _Unusual(Exception):
    pass


class ShortWay(NamedTuple):
    owner: ModelSettings
    rule: Rule
    protocol: ModelProtocol
    mapper: InputMapper
    schemas: Schemas


def plain_rule(owner: ModelSettings, flow: Flow) -> Rule | None:
    """Returns the one entry of `emit` that takes `ok` outcomes, if the model's events can take the short way."""
    source, rules = owner.source, [rule for rule in flow.rules if "ok" in rule.settings.status]
    if not (source and owner.input and len(rules) == 1) or source.envelope or owner.deadline:
        return None
    rule, reads = rules[0], {path[:1] for each in flow.expressions for path in each.paths}
    is_one_record = not (rule.when or rule.key or rule.each or rule.headers) and rule.settings.format != "raw"
    read_late = (
        {path[0] for path in rule.value.paths if path} - {"request", "output", *flow.reads} if rule.value else ()
    )
    error_needs_schema = any(any(subjects_of(each.settings)) for each in flow.rules if "error" in each.settings.status)
    is_unusual = read_late or () in reads or error_needs_schema or owner.ordering == "partition"
    return rule if is_one_record and not is_unusual else None


class PlainEventHandler(StageHandler):
    def __init__(self, way: ShortWay, *parts: Any, **options: Any) -> None:
        """The other arguments are those of `StageHandler`."""
        super().__init__(*parts, **options)
        assert way.owner.source
        self._way, self._source = way, way.owner.source.topic
        self._subject, self._emitted = subjects_of(way.rule.settings)[0], (way.rule.settings.topic,)
        self._input, self._output = self._flow.mappings(0)
        self._reads = [*{*self._flow.reads, *self._flow.when_reads}]
        self._fallback = self._instead  # bound once, not for each write
        parsed = self._fields_to_parse() if way.owner.source.format == "json" else None
        self._read_flat = None if parsed is None else shallow_reader(parsed)

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        turns, (_, _, protocol, mapper, _) = self._turns, self._way
        assert turns and self._input
        is_unusual = partition.rereads or turns.lines or turns.recalls or turns.source.is_table is None
        if is_unusual or partition.at.topic != self._source:
            return super().admit(partition, records, now_ms)
        read_flat, reads, source, dumps = self._read_flat, self._reads, self._source.encode(), exact.dumps
        when, to_input = self._flow.when and self._flow.when.quickest, self._input.quickest
        prepare, target, calls, filtered, others = protocol.prepare, protocol.target, Batch(), [], []
        for request in self.decoder.new_requests(partition, records, now_ms):
            record = request.record
            request.event, request.event_headers, value = source, record.headers, record.value
            try:
                if not value or (record.headers and h.find(record.headers, KEY_SCHEMA_ID)):
                    raise _Unusual
                event = (read_flat and read_flat(value)) or mapper.read_event(request, value)[0]
                known = {"request": event, "previous": event}
                for name in reads:
                    known[name] = mapper.about(request, name)
                if not when or is_true(when(known)):
                    if (given := to_input(known)) is None:
                        raise _Unusual
                    calls.append(Attempt(request, partition, prepare(target, dumps(given), media.JSON), None, known))
                    request.is_plain = True
                elif turns.source.is_table:  # its key is to be deleted
                    raise _Unusual
                else:
                    request.skipped_as = FILTERED
                    filtered.append(request)
            except Exception:  # the long way will say what is wrong, if anything is
                others.append(record)
        plan = super().admit(partition, others, now_ms) if others else Plan()
        plan.ended += filtered
        if calls:
            plan.attempts[MODEL] = calls + plan.attempts.get(MODEL, [])
        return plan

    def finish(self, backend: Hashable, attempts: Batch, now_ms: int) -> Plan:
        if backend != MODEL:
            return super().finish(backend, attempts, now_ms)
        to_output, to_value = (each and each.quickest for each in (self._output, self._way.rule.value))
        emitted, subject, fallback, dumps = self._emitted, self._subject, self._fallback, exact.dumps
        stage, has_results, writes, others = self._flow.names[0], self._way.owner.results == "all", [], Batch()
        for a, request in zip(attempts, cast(list[Inference], [each.request for each in attempts]), strict=True):
            answer, known = a.answer, a.known
            try:
                is_first_answer = request.is_plain and not (a.failures or a.overloads)
                if not (is_first_answer and type(answer) is Body and answer.content_type == media.JSON):
                    raise _Unusual
                known["previous"] = output = _read_answer(answer.body)
                known["output"] = output = to_output(known) if to_output else output
                if output is None or (value := to_value(known) if to_value else output) is None:
                    raise _Unusual
                if subject:
                    text = self._way.schemas.write(subject, value, "")
                else:
                    text = dumps(value) if to_value or to_output else answer.body
            except Exception:
                others.append(a)
                continue
            request.answer = json_body(output) if has_results and to_output else answer
            request.timings = [Timing(stage, request.arrival_ms, a.start_ms, a.end_ms, a.batch_size, version=a.version)]
            request.emitted, request.finished_ms = emitted, now_ms
            writes.append(Write(emitted[0], request.record.key, text, [(h.ID, request.id)], None, request, fallback))
        if not (subject or jsontext.is_surely_strict_line(b"".join([write.value or b"" for write in writes]))):
            for write in writes:
                write.value = jsontext.strict_line(write.value or b"")
        for write in writes if has_results else ():
            write.then = [self._result_of(write.origin)]
        for attempt in others:
            attempt.known = self._catch_up(cast(Inference, attempt.request)) or attempt.known
        plan = super().finish(backend, others, now_ms) if others else Plan()
        plan.ended += [write.origin for write in writes]
        plan.writes += writes
        return plan

    def _result_of(self, request: Inference) -> Write:
        request.is_timed, request.calls = True, 1
        self.decoder.keep_harmless_headers(request)
        result = self._encoder.outcome(request)
        assert result
        result.fallback = self._fallback
        return result

    def _catch_up(self, request: Inference) -> dict[str, Any] | None:
        """Reads a request of the short way again as the long way would have, and returns what is then known."""
        if not request.is_plain:
            return None
        request.is_plain = False
        self.decoder.decode_event(self.decoder.keep_harmless_headers(request))
        return request.known

    def _instead(self, write: Write, error: Exception) -> Write | None:
        request: Inference = write.origin
        self._catch_up(request)
        request.is_timed, request.calls, request.has_left = True, 1, True
        return self._encoder.instead_of(write, error)

    def _fields_to_parse(self) -> set[str] | None:
        """Returns the fields of an event that some expression looks inside, or None if it may be any."""
        event, value, fields = ("request", "previous"), self._way.rule.value, set[str]()
        uses = (
            (self._flow.when, event, False),
            (self._input, event, True),
            (self._output, event[:1], False),
            (value, event[:1], not self._subject),
        )
        for expression, names, is_written in uses:
            for path in expression.inspected(is_written=is_written) if expression else ():
                if path[0] in names and len(path) == 1:
                    return None
                fields.update(path[1:2] if path[0] in names else ())
        return fields

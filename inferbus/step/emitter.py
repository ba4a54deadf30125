"""The plain records that `emit` makes of an outcome."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from inferbus.engine.request import Failure, Known, Write
from inferbus.errors import InvalidRequest
from inferbus.payload import exact, jsontext, media
from inferbus.payload.framing import KEY_SCHEMA_ID
from inferbus.payload.media import Body
from inferbus.registry.schemas import SchemaNeeded, Schemas, Subject, subjects_of
from inferbus.step.flow import OF_THE_RECORD, Flow, Rule, parsed_output
from inferbus.step.formats.format import FILTERED, OUTPUT, TOMBSTONE, Inference
from inferbus.step.formats.native import Native
from inferbus.step.input import InputMapper
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode


@dataclass
class SourceKind:
    is_table: bool | None = None  # which is not known until the source exists

    def guards(self, request: Inference) -> bool:
        """Says whether the event must not be emitted if its key has a newer change."""
        return request.replay == h.AS_REPAIR or bool(request.replay and self.is_table)

    def must_check(self, request: Inference) -> bool:
        if not (request.replay or self.is_table is None) or request.is_checked or request.is_relayed:
            return False
        if self.is_table is None:  # the emitted topics may not be there yet
            return bool(request.event) or h.find(request.record.headers, h.EMIT) == b"true"
        return bool(request.event) and not request.failed_at and self.guards(request)


class Emitter:
    def __init__(
        self, flow: Flow, mapper: InputMapper, native: Native, schemas: Schemas, source: SourceKind | None
    ) -> None:
        self._reads = flow.emit_reads
        self._mapper = mapper
        self._native = native
        self._schemas = schemas
        self._source = source
        self._rules = {
            status: [(rule, *subjects_of(rule.settings)) for rule in flow.rules if status in rule.settings.status]
            for status in ("ok", "error", "dropped")
        }
        self._deleting = [(rule, subjects_of(rule.settings)[1]) for rule in flow.rules if rule.settings.deletes]
        self._for_errors = [subject for _, *subjects in self._rules["error"] for subject in subjects if subject]

    def deletes(self, request: Inference) -> bool:
        is_delete = request.skipped_as == TOMBSTONE or (request.skipped_as == FILTERED and self.is_of_a_table(request))
        return is_delete and bool(self._deleting) and request.record.key is not None

    def writes(self, request: Inference) -> list[Write]:
        """Raises SchemaNeeded, or InvalidRequest if a record of an `ok` outcome cannot be made."""
        failure = request.answer if type(request.answer) is Failure else None
        if not (request.event or self._may_emit(request)) or (failure and failure.code is ErrorCode.SUPERSEDED):
            return []
        # An outcome may become an error in the sink, which cannot wait for the registry.
        for subject in () if failure and failure.status == "dropped" else self._for_errors:
            self._schemas.require(subject)
        if request.next_topic:
            return []
        if request.answer is None:
            return self._tombstones(request, self._deleting, [])
        rules, writes, excluding = self._rules[failure.status if failure else "ok"], [], []
        known = self._known(request, failure) if rules else {}
        for rule, values, keys in rules:
            try:
                if not rule.when or rule.when.holds(known):
                    key = self._key(rule, keys, known) if rule.key else request.record.key
                    value = self._value(rule, values, known, request)
                    partition = self._native.kept_partition(request) if key is None else None
                    writes.append(Write(rule.settings.topic, key, value, _headers(request, key), partition))
                elif not failure and rule.settings.deletes and self.is_of_a_table(request):
                    excluding.append((rule, keys))
            except InvalidRequest as error:
                if not failure:
                    raise
                request.note_unemitted(str(error))
        return writes + self._tombstones(request, excluding, writes) if excluding else writes

    def _may_emit(self, request: Inference) -> bool:
        """Others act on what a name with a source emits, so there a request is a trial unless it says otherwise."""
        asked = h.find(request.record.headers, h.EMIT)
        return asked == b"true" if self._source else asked != b"false"

    def is_of_a_table(self, request: Inference) -> bool:
        return bool(request.event and self._source and self._source.is_table)

    def _tombstones(
        self, request: Inference, rules: list[tuple[Rule, Subject | None]], written: list[Write]
    ) -> list[Write]:
        """Returns one for each topic and key of those entries, but for those that another entry writes."""
        places: dict[tuple[str, bytes | None], None] = {}
        for rule, keys in rules:
            key = request.record.key
            if rule.key:
                read = {path[0] for path in rule.key.paths}.intersection(OF_THE_RECORD)
                key = self._key(rule, keys, {name: self._mapper.about(request, name) for name in read})
            places[rule.settings.topic, key] = None
        taken = {(write.topic, write.key) for write in written}
        free = [(topic, key) for topic, key in places if key is not None and (topic, key) not in taken]
        return [Write(topic, key, None, _headers(request, key)) for topic, key in free]

    def _known(self, request: Inference, failure: Failure | None) -> Known:
        known = dict(request.known)
        for name in self._reads:
            if name == "output":
                known[name] = self._output(request)
            elif name == "error":
                known[name] = failure and asdict(self._native.error(request))
            elif name not in known:  # the request failed before it was read
                with suppress(InvalidRequest, SchemaNeeded):
                    known[name] = self._mapper.about(request, name)
        return known

    def _output(self, request: Inference) -> Any:
        if type(request.answer) is not Body:
            return None
        return request.known[OUTPUT] if OUTPUT in request.known else parsed_output(request.answer)

    def _value(self, rule: Rule, subject: Subject | None, known: Known, request: Inference) -> bytes:
        form, answer = rule.settings.format, request.answer
        if not (rule.value or subject) and type(answer) is Body:
            if form == "raw":
                return (
                    _raw(self._output(request), rule) if answer.body[:1] == b'"' and _is_json(answer) else answer.body
                )
            if _is_json(answer):
                return jsontext.strict_line(answer.body)
        value = rule.value.required(known) if rule.value else self._output(request)
        if subject:
            return self._schemas.write(subject, value, f"{rule.place}: the value")
        return _raw(value, rule) if form == "raw" else jsontext.strict_line(exact.dumps(value))

    def _key(self, rule: Rule, subject: Subject | None, known: Known) -> bytes | None:
        assert rule.key
        if (key := rule.key.value(known)) is None:
            return None
        if subject:
            return self._schemas.write(subject, key, f"{rule.place}: the key")
        if rule.settings.key_format == "raw":
            try:
                return base64.b64decode(key, validate=True)
            except (ValueError, TypeError):
                raise InvalidRequest(f"{rule.place}: a `raw` key must be given in base64") from None
        return _raw(key, rule) if isinstance(key, str) and rule.settings.key_format != "json" else exact.dumps(key)


def _headers(request: Inference, key: bytes | None) -> h.HeaderList:
    """A key that is kept as it came cannot be read without the header that names its schema."""
    record = request.record
    if record.headers and key is record.key and (schema := h.find(record.headers, KEY_SCHEMA_ID)):
        return [(h.ID, request.id), (KEY_SCHEMA_ID, schema)]
    return [(h.ID, request.id)]


def _is_json(body: Body) -> bool:
    return media.kind_of(body.content_type) == "json"


def _raw(value: Any, rule: Rule) -> bytes:
    with suppress(AttributeError, UnicodeEncodeError):
        return bytes(value.encode())
    raise InvalidRequest(f"{rule.place}: it is {exact.kind_of(value)}, not text; use the format json")

"""The plain records that `emit` makes of an outcome."""

import base64
from contextlib import suppress
from typing import Any

from inferbus.engine.request import Failure, Write
from inferbus.errors import InvalidRequest
from inferbus.flow.entrance import Entrance
from inferbus.flow.flow import Flow, Rule, parsed_output
from inferbus.formats.format import OUTPUT, Inference, Known
from inferbus.formats.native import Native
from inferbus.payload import exact, jsontext, media
from inferbus.payload.media import Body
from inferbus.registry.schemas import SchemaNeeded, Schemas, Subject, subjects_of
from inferbus_schemas import headers as h


class Emitter:
    def __init__(self, flow: Flow, entrance: Entrance, native: Native, schemas: Schemas) -> None:
        self._reads = flow.emit_reads
        self._entrance = entrance
        self._native = native
        self._schemas = schemas
        self._rules = {
            status: [(rule, *subjects_of(rule.settings)) for rule in flow.rules if status in rule.settings.status]
            for status in ("ok", "error", "dropped")
        }
        self._for_errors = [subject for _, *subjects in self._rules["error"] for subject in subjects if subject]

    def writes(self, request: Inference) -> list[Write]:
        """Raises SchemaNeeded, or InvalidRequest if a record of an `ok` outcome cannot be made."""
        # An outcome may become an error in the sink, which cannot wait for the registry.
        for subject in self._for_errors:
            self._schemas.require(subject)
        if request.next_topic:
            return []
        failure = request.answer if type(request.answer) is Failure else None
        rules, writes = self._rules[failure.status if failure else "ok"], []
        known = self._known(request, failure) if rules else {}
        for rule, values, keys in rules:
            try:
                if not rule.when or rule.when.holds(known):
                    key = self._key(rule, keys, known) if rule.key else request.record.key
                    value = self._value(rule, values, known, request)
                    partition = self._native.kept_partition(request) if key is None else None
                    writes.append(Write(rule.settings.topic, key, value, [(h.ID, request.id)], partition))
            except InvalidRequest as error:
                if not failure:
                    raise
                request.note_unemitted(str(error))
        return writes

    def _known(self, request: Inference, failure: Failure | None) -> Known:
        known = dict(request.trail.carried) if request.trail else {}
        for name in self._reads:
            if name == "output":
                known[name] = self._output(request)
            elif name == "error":
                known[name] = failure and self._error(failure)
            elif name not in known:  # the request failed before it was read
                with suppress(InvalidRequest, SchemaNeeded):
                    known[name] = self._entrance.about(request, name)
        return known

    def _output(self, request: Inference) -> Any:
        if type(request.answer) is not Body:
            return None
        trail = request.trail
        return trail.carried[OUTPUT] if trail and OUTPUT in trail.carried else parsed_output(request.answer)

    def _error(self, failure: Failure) -> dict[str, Any]:
        said = {"code": failure.code.value, "message": failure.message}
        return said | {"stage": self._native.stage, "http_status": failure.http_status}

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


def _is_json(body: Body) -> bool:
    return media.kind_of(body.content_type) == "json"


def _raw(value: Any, rule: Rule) -> bytes:
    with suppress(AttributeError, UnicodeEncodeError):
        return bytes(value.encode())
    raise InvalidRequest(f"{rule.place}: {exact.dumps(value).decode():.60} is not text; use the format json")

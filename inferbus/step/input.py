"""The way into a flow: a request or an event becomes what expressions see, and then the first stage's input."""

import base64
import codecs
from typing import Any

from inferbus.config.events import SourceSettings
from inferbus.engine.request import Known
from inferbus.errors import InvalidRequest
from inferbus.payload import connect, exact, jsontext, media
from inferbus.payload.framing import KEY_SCHEMA_ID, PREFIX_BYTES, VALUE_SCHEMA_ID
from inferbus.payload.media import Body
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.protocols.base import Query
from inferbus.registry.schemas import SchemaNeeded, Schemas
from inferbus.step import debezium
from inferbus.step.bodies import parsed
from inferbus.step.flow import CHANGE, Flow
from inferbus.step.formats.format import FILTERED, LOGGED, NO_CHANGE, TOMBSTONE, Inference
from inferbus.step.formats.native import passed_on
from inferbus_schemas import headers as h

MAX_LOGGED_BYTES = 256 * 2**10  # it travels between stages in a header
_KEPT_WHOLE_BYTES = 4096  # pruning a smaller one would cost more than its memory is worth


class InputMapper:
    def __init__(self, flow: Flow, source: SourceSettings | None, schemas: Schemas, shadow: str | None = None) -> None:
        """`shadow` is the one that it maps for, if it is not the step's own."""
        self._flow = flow
        self._source = source
        self._schemas = schemas
        self._envelope = debezium.Envelope(source) if source and source.envelope else None
        self._read_by_when = (
            {path[1:] for path in flow.when.paths if path[:1] in ((), ("request",))} if flow.when else ()
        )
        self._read_later = flow.reads_of_request(shadow)

    def enter_request(self, request: Inference, query: Query) -> None:
        """Maps the query to the first stage's input, or answers the request if that stage is skipped."""
        given = Body(query.body, query.content_type)
        known = self._known(request, parsed(given, keep_digits=self._flow.keeps_digits), self._flow.reads)
        body = self._enter(request, known, given, len(given.body))
        query.body, query.content_type = body.body, body.content_type

    def enter_event(self, request: Inference, value: bytes) -> Body | None:
        """Returns the first stage's input.

        There is none if the event is no request, or if it `needs` a schema first.
        """
        try:
            event, given = self.read_event(request, value)
            if self._envelope:
                known, given = self._open_change(request, self._envelope, event), None
            else:
                known = self._known(request, event, self._flow.when_reads)
                if self._flow.when:
                    self._filter(request, known)
            if request.skipped_as:
                return None
            for name in self._flow.reads:
                known[name] = self.about(request, name)
        except SchemaNeeded as needed:
            request.needs = needed.which
            return None
        return self._enter(request, known, given, len(value))

    def as_seen(self, request: Inference, value: bytes) -> Known:
        """Returns an event as expressions see it: its `request`, and its `change` if it has an envelope."""
        event, _ = self.read_event(request, value)
        if not self._envelope:
            return {"request": event}
        change = self._envelope.open(event)
        return {CHANGE: change.about, "request": change.row}

    def _open_change(self, request: Inference, envelope: debezium.Envelope, event: Any) -> Known:
        change = envelope.open(event)
        if change.op in (debezium.DELETE, debezium.MESSAGE):
            request.skipped_as = TOMBSTONE if change.op == debezium.DELETE else NO_CHANGE
            return {}
        known = self._known(request, change.row, self._flow.when_reads)
        if self._flow.reads_change:
            known[CHANGE] = change.about
        envelope.check(change, self._read_by_when)
        is_truncate = change.op == debezium.TRUNCATE
        if not (is_truncate and self._read_by_when):  # it has no row, so a condition on one would hide it
            self._filter(request, known)
        if is_truncate and not request.skipped_as:
            raise InvalidRequest(debezium.TRUNCATED)
        if not request.skipped_as:
            envelope.check(change, self._read_later)
        return known

    def _filter(self, request: Inference, known: Known) -> None:
        if (when := self._flow.when) and not when.holds(known):
            request.skipped_as = FILTERED

    def about(self, request: Inference, name: str) -> Any:
        """Returns the request's `id`, `key` or `headers`."""
        if name == "headers":
            headers = passed_on(request.event_headers or request.record.headers, CREDENTIAL_HEADERS)
            return {name: None if value is None else h.as_text(value) for name, value in headers}
        return h.as_text(request.id) if name == "id" else self._read_key(request)

    def _known(self, request: Inference, value: Any, reads: list[str]) -> Known:
        known = {"request": value, "previous": value}
        request.known = known  # so that a failure from here on can be emitted with its request
        for name in reads:
            known[name] = self.about(request, name)
        return known

    def _enter(self, request: Inference, known: Known, given: Body | None, size: int) -> Body:
        flow = self._flow
        if flow.logs_request and size <= MAX_LOGGED_BYTES:
            known[LOGGED] = [given.content_type if given else media.JSON, known["request"]]
        body, request.skips_stage = flow.enter(known, given)
        if request.skips_stage:
            request.answer, request.is_timed = body, True
        elif size > _KEPT_WHOLE_BYTES:
            request.known = flow.carry(known, 0)
        return body

    def read_event(self, request: Inference, value: bytes) -> tuple[Any, Body | None]:
        """Returns an event as expressions see it, and as a body if it is one already."""
        source = self._source
        assert source
        if source.format == "json":
            text = _json_text(value)
            event = _parsed_json(text, "the event", "source.format", is_framed=value[:1] == b"\0")
            if not self._envelope and connect.has_decimals(text, event):
                return connect.with_numbers(event), None
            return event, Body(text, media.JSON)
        if source.format == "raw":
            body = Body(value, source.content_type or (media.TEXT if media.is_utf8(value) else media.BINARY))
            return parsed(body, keep_digits=True), body
        prefix = h.find(request.event_headers, VALUE_SCHEMA_ID) or b""
        return self._schemas.read(prefix + value, f"{source.topic}-value", "the event"), None

    def _read_key(self, request: Inference) -> Any:
        key, form = request.record.key, self._source.key_format if self._source and request.event else None
        if key is None:
            return None
        if form == "raw":
            return base64.b64encode(key).decode()
        if form == "json":
            value = _parsed_json(_json_text(key), "the key", "source.key_format", is_framed=key[:1] == b"\0")
            if self._envelope:
                return self._envelope.key(value)
            return connect.with_numbers(value) if connect.has_decimals(key, value) else value
        if self._source and form in ("avro", "protobuf"):
            prefix = h.find(request.event_headers, KEY_SCHEMA_ID) or b""
            return self._schemas.read(prefix + key, f"{self._source.topic}-key", "the key")
        if form and (b"\0" in key or not media.is_utf8(key)):
            raise InvalidRequest("the key is not text; set source.key_format to avro, protobuf, json or raw")
        return h.as_text(key)


def _json_text(value: bytes) -> bytes:
    """Returns the JSON without a byte order mark or a registry's prefix, which starts with a zero."""
    return value[PREFIX_BYTES:] if value[:1] == b"\0" else value.removeprefix(codecs.BOM_UTF8)


def _parsed_json(text: bytes, subject: str, setting: str, *, is_framed: bool) -> Any:
    try:
        jsontext.check_depth(text)
        return exact.loads(text)
    except jsontext.NotJson as error:
        hint = f"it has a schema registry's prefix, so set {setting} to avro or protobuf"
        raise InvalidRequest(f"{subject} is not JSON: {error}; {hint if is_framed else f'check {setting}'}") from None

"""The plain records that `emit` makes of an outcome."""

import base64
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import asdict

from inferbus.config.pipeline import ITEM
from inferbus.engine.request import Failure, Known, Write
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.payload import exact, jsontext, media
from inferbus.payload.framing import KEY_SCHEMA_ID
from inferbus.payload.media import Body
from inferbus.registry.schemas import SchemaNeeded, Schemas, Subject, subjects_of
from inferbus.step.bodies import parsed_output
from inferbus.step.flow import INDEX, Flow
from inferbus.step.formats.format import FILTERED, OUTPUT, TOMBSTONE, Inference
from inferbus.step.formats.native import Native, variant_in
from inferbus.step.input import InputMapper
from inferbus.step.outline import Rule
from inferbus.step.turns import SourceKind
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

MAX_ITEMS, MAX_ITEMS_BYTES = 10_000, 64 * 2**20


class _Entry(NamedTuple):
    rule: Rule
    values: Subject | None
    keys: Subject | None


def owner_of(stem: str, key: bytes) -> bytes:
    """Returns the `inferbus-source-key` of a name's records for that key: a digest, since a key may be personal."""
    return blake2b(b"%s/%s" % (stem.encode(), key), digest_size=16).hexdigest().encode()


class Emitter:
    def __init__(
        self, flow: Flow, mapper: InputMapper, native: Native, schemas: Schemas, source: SourceKind | None
    ) -> None:
        self._reads = flow.emit_reads
        self._item_names = flow.item_names
        self._mapper = mapper
        self._native = native
        self._schemas = schemas
        self._source = source
        entries = [_Entry(rule, *subjects_of(rule.settings)) for rule in flow.rules]
        self._entries = {
            status: [entry for entry in entries if status in entry.rule.settings.status]
            for status in ("ok", "error", "dropped")
        }
        self._deleting = {
            on_table: [entry for entry in entries if entry.rule.settings.deletes(on_table=on_table)]
            for on_table in (True, False)
        }
        self._for_errors = [subject for _, *subjects in self._entries["error"] for subject in subjects if subject]

    def deletes(self, request: Inference) -> bool:
        on_table = self.is_of_a_table(request)
        is_delete = request.skipped_as == TOMBSTONE or (request.skipped_as == FILTERED and on_table)
        return is_delete and bool(self._deleting[on_table]) and request.record.key is not None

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
            return self._tombstones(request, [])
        entries, writes, has_gaps = self._entries[failure.status if failure else "ok"], [], False
        known = self._known(request, failure) if entries else {}
        for entry in entries:
            try:
                write = (self._for_items if entry.rule.each else self._record)(entry, known, request)
            except InvalidRequest as error:
                if not failure:
                    raise
                request.note_unemitted(str(error))
                continue
            if write:
                writes.append(write)
            else:
                has_gaps = True
        if (has_gaps or request.emitted_before) and not failure and self.is_of_a_table(request):
            writes += self._tombstones(request, writes)
        return writes

    def _may_emit(self, request: Inference) -> bool:
        """Others act on what a name with a source emits, so there a request is a trial unless it says otherwise."""
        asked = h.find(request.record.headers, h.EMIT)
        return asked == b"true" if self._source else asked != b"false"

    def is_of_a_table(self, request: Inference) -> bool:
        return bool(request.event and self._source and self._source.is_table)

    def _record(
        self, entry: _Entry, known: Known, request: Inference, item: tuple[Any, int] | None = None
    ) -> Write | None:
        """Returns the entry's record for the outcome, or for an item and its index, unless `when` excludes it."""
        rule, key = entry.rule, request.record.key
        if rule.when and not rule.when.holds(known):
            return None
        is_recalled = request.has_turn and rule.recalls(on_table=self.is_of_a_table(request))
        if rule.key:
            key = self._key(rule, entry.keys, known)
        elif item and is_recalled:  # under one key, each item would replace the one before it
            key = b"%s#%d" % (key, item[1])
        value = self._value(rule, entry.values, known, request, item)
        headers = _headers(request, key)
        if rule.headers:
            headers += _own_headers(rule, known)
        if is_recalled and key is not None:
            headers.append((h.SOURCE_KEY, owner_of(self._native.topics.stem, request.record.key or b"")))
        partition = self._native.kept_partition(request) if key is None else None
        return Write(rule.settings.topic, key, value, headers, partition)

    def _for_items(self, entry: _Entry, known: Known, request: Inference) -> Write | None:
        rule, writes, size = entry.rule, [], 0
        assert rule.each
        if type(items := rule.each.required(known)) is not list:
            raise InvalidRequest(f"{rule.each.place}: it is {exact.kind_of(items)}, not a list")
        if len(items) > MAX_ITEMS:
            raise TooLarge(f"{rule.each.place}: it has {len(items):,} items, and may have {MAX_ITEMS:,}")
        for index, item in enumerate(items):
            own = {name: value for name, value in ((ITEM, item), (INDEX, index)) if name in self._item_names}
            if write := self._record(entry, known | own, request, (item, index)):
                writes.append(write)
                if (size := size + len(write.value or b"")) > MAX_ITEMS_BYTES:
                    raise TooLarge(f"{rule.place}: its items' records take over {MAX_ITEMS_BYTES // 2**20} MiB")
        if self.is_of_a_table(request) and rule.settings.deletes(on_table=True):
            _check_distinct(writes, rule)
        return _as_one(writes) if writes else None

    def _tombstones(self, request: Inference, written: list[Write]) -> list[Write]:
        """Returns one for each record that the request's key may have, but for those that are written anew."""
        entries = self._deleting[self.is_of_a_table(request)] if request.record.key is not None else []
        known = self._known(request, None) if any(entry.rule.key or entry.rule.headers for entry in entries) else {}
        taken = {(each.topic, each.key) for write in written for each in (*write.beside, write)}
        by_topic: dict[str, list[Write]] = {}
        for rule, _, keys in entries:
            topic, headers = rule.settings.topic, h.HeaderList()
            with suppress(InvalidRequest):  # a delete has no value to make them of
                headers = _own_headers(rule, known)
            if not rule.derives_key:
                places: list[bytes | None] = [key for of, key in request.emitted_before if of == topic]
            elif rule.key:
                places = [self._key(rule, keys, {"key": self._mapper.about(request, "key")})]
            else:
                places = [request.record.key]
            for key in places:
                if key is not None and (topic, key) not in taken:
                    taken.add((topic, key))
                    by_topic.setdefault(topic, []).append(Write(topic, key, None, _headers(request, key) + headers))
        return [_as_one(writes) for writes in by_topic.values()]

    def _known(self, request: Inference, failure: Failure | None) -> Known:
        known = dict(request.known)
        for name in self._reads:
            if name == "output":
                known[name] = self._output(request)
            elif name == "error":
                known[name] = failure and asdict(self._native.error(request))
            elif name == "variant":
                known[name] = variant_in(request.timings)
            elif name == "version":
                known[name] = next((t.version for t in reversed(request.timings) if t.version and not t.missing), None)
            elif name not in known:  # the request failed before it was read
                with suppress(InvalidRequest, SchemaNeeded):
                    known[name] = self._mapper.about(request, name)
        return known

    def _output(self, request: Inference) -> Any:
        if type(request.answer) is not Body:
            return None
        return request.known[OUTPUT] if OUTPUT in request.known else parsed_output(request.answer)

    def _value(
        self, rule: Rule, subject: Subject | None, known: Known, request: Inference, item: tuple[Any, int] | None
    ) -> bytes:
        form, answer = rule.settings.format, request.answer
        if not (rule.value or subject or item) and type(answer) is Body:
            if form == "raw":
                return (
                    _raw(self._output(request), rule) if answer.body[:1] == b'"' and _is_json(answer) else answer.body
                )
            if _is_json(answer):
                return jsontext.strict_line(answer.body)
        value = rule.value.required(known) if rule.value else item[0] if item else self._output(request)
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
    """Returns an emitted record's headers.

    A key that is kept as it came cannot be read without the header that names its schema.
    """
    record = request.record
    if record.headers and key is record.key and (schema := h.find(record.headers, KEY_SCHEMA_ID)):
        return [(h.ID, request.id), (KEY_SCHEMA_ID, schema)]
    return [(h.ID, request.id)]


def _own_headers(rule: Rule, known: Known) -> h.HeaderList:
    values = {name: expression.value(known) for name, expression in rule.headers.items()}
    return [
        (name, value.encode(errors="backslashreplace") if isinstance(value, str) else exact.dumps(value))
        for name, value in values.items()
        if value is not None
    ]


def _as_one(writes: list[Write]) -> Write:
    writes[-1].beside = writes[:-1]
    return writes[-1]


def _check_distinct(writes: list[Write], rule: Rule) -> None:
    values: dict[bytes | None, bytes | None] = {}
    for write in writes:
        if write.key is not None and values.setdefault(write.key, write.value) != write.value:
            raise InvalidRequest(f"{rule.place}.key: two items have one key, so a table would lose one; use `index`")


def _is_json(body: Body) -> bool:
    return media.kind_of(body.content_type) == "json"


def _raw(value: Any, rule: Rule) -> bytes:
    with suppress(AttributeError, UnicodeEncodeError):
        return bytes(value.encode())
    raise InvalidRequest(f"{rule.place}: it is {exact.kind_of(value)}, not text; use the format json")

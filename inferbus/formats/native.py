"""inferbus's own records, format 1: a result, a hop to a pipeline's next stage, and a dead letter."""

import msgspec

from inferbus.config import Topics
from inferbus.engine.request import Failure, Request, Write
from inferbus.errors import InvalidRequest
from inferbus.formats.format import Fields, Format, Inference, Trail
from inferbus.kafka.records import position_of, request_by_reference, without
from inferbus.payload import exact, media, redact
from inferbus.payload.media import Body
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import LoggedRequest
from inferbus_schemas.result import MAIN, Error, Result, Timing

NOT_IN_RESULTS = CREDENTIAL_HEADERS | {
    h.ID,
    h.STATUS,
    h.CONTENT_TYPE,
    h.SPRING_TYPE.lower(),
    h.TIMINGS,
    h.ATTEMPTS,
    h.CARRIED,
    h.PAYLOAD,
    h.EVENT,
}
_NOT_IN_HOPS = NOT_IN_RESULTS | {h.ARRIVAL, h.DEADLINE}
_NOT_IN_DEAD_LETTERS = CREDENTIAL_HEADERS | h.DEAD_LETTER_ONLY | {h.ID, h.EVENT}
JSON_TYPE = h.CONTENT_TYPE, media.JSON.encode()
OK = h.STATUS, b"ok"
_TIMINGS = msgspec.json.Decoder(list[Timing])
_encode, _encode_into = msgspec.json.Encoder().encode, msgspec.json.Encoder().encode_into


class Native:
    def __init__(self, model: str, stage: str, topics: Topics, *, keep_partition: bool) -> None:
        """With `keep_partition`, records with no key stay together, and so in order."""
        self.model = model
        self.stage = stage
        self.topics = topics
        self._keep_partition = keep_partition
        self._buffer = bytearray()

    def as_format(self) -> Format:
        return Format(self.result_write, self.result_json, stores_outputs=True)

    def result(self, request: Inference) -> Result:
        answer, request_id, timings = request.answer, h.as_text(request.id), self.timings(request)
        is_first_call = request.batch_size and not (request.trail or request.failures or request.overloads)
        attempts = 1 if is_first_call and type(answer) is Body else _attempts(request, request.trail)
        if type(answer) is Body:
            if (content_type := answer.content_type) != media.JSON:
                content_type = media.type_in_result(answer.body, content_type)
            output = None if request.stored_at else media.embed(answer.body, content_type)
            result = Result(
                request_id, "ok", self.model, output, content_type, None,
                attempts, request.arrival_ms, request.finished_ms, timings, request.late, request.stored_at,
            )  # fmt: skip
        else:
            assert type(answer) is Failure
            error = Error(answer.code.value, answer.message, self.stage, answer.http_status)
            result = Result(
                request_id, answer.status, self.model, None, None, error,
                attempts, request.arrival_ms, request.finished_ms, timings,
            )  # fmt: skip
        if request.trail:
            result.variant = _variant_in(timings)
        return result

    def result_json(self, request: Inference) -> bytes:
        return _encode(self.result(request))

    def timings(self, request: Inference) -> list[Timing]:
        now_ms, entered_ms = request.finished_ms, request.entered_ms or request.arrival_ms
        own = [Timing(self.stage, entered_ms, request.start_ms or now_ms, request.end_ms or now_ms, request.batch_size)]
        if trail := request.trail:
            own[0].variant = request.variant
            return trail.timings if trail.skipped or trail.is_timed else trail.timings + own
        return own

    def result_write(self, request: Inference, value: bytes | None = None) -> Write:
        """The result's record, with its value replaced if another is given."""
        record, answer = request.record, request.answer
        status = (h.STATUS, answer.status.encode()) if type(answer) is Failure else OK
        headers: h.HeaderList = [(h.ID, request.id), status, JSON_TYPE]
        if record.headers:
            headers = passed_on(record.headers, NOT_IN_RESULTS) + headers
        partition = request.reply_partition
        if partition is None and self._keep_partition:
            partition = self.kept_partition(request)
        topic = request.reply_to or self.topics.results
        if not value:
            _encode_into(self.result(request), self._buffer)  # which need not grow each time
            value = bytes(self._buffer)
        return Write(topic, record.key, value, headers, partition)

    def hop_write(self, request: Inference, topic: str, body: Body) -> Write:
        """The request for a later stage. `read_trail` reads what it adds."""
        headers = [
            *without(request.record.headers, _NOT_IN_HOPS),
            (h.ID, request.id),
            (h.ARRIVAL, b"%d" % request.arrival_ms),
            (h.TIMINGS, _encode(self.timings(request))),
            (h.ATTEMPTS, b"%d" % _attempts(request, request.trail)),
        ]
        if request.deadline_ms is not None:
            headers.append((h.DEADLINE, b"%d" % request.deadline_ms))
        if body.content_type != media.JSON:
            headers.append((h.CONTENT_TYPE, body.content_type.encode()))
        if (trail := request.trail) and trail.carried:
            is_stored = request.stored_at and trail.stored_bytes
            headers.append((h.CARRIED, b"%d" % trail.stored_bytes if is_stored else exact.dumps(trail.carried)))
        if request.event:
            headers.append((h.EVENT, request.event))
        write = Write(topic, request.record.key, body.body, headers, self.kept_partition(request))
        return request_by_reference(write, request.stored_at) if request.stored_at else write

    def dead_letter(self, request: Inference, failure: Failure) -> Write:
        record = request.record
        headers = passed_on(request.event_headers or record.headers, _NOT_IN_DEAD_LETTERS)
        headers += letter_headers(request, failure, self.stage) + ([(h.EVENT, request.event)] if request.event else [])
        return Write(self.topics.dead_letter, record.key, record.value, headers)

    def kept_partition(self, request: Inference) -> int | None:
        return request.record.partition if self._keep_partition and request.record.key is None else None


def letter_headers(request: Request, failure: Failure, stage: str) -> h.HeaderList:
    """What a dead letter adds to its request."""
    return [
        (h.ID, request.id),
        (h.ERROR_CODE, failure.code.encode()),
        (h.ERROR_MESSAGE, failure.message.encode()),
        (h.ERROR_STAGE, stage.encode()),
        (h.SOURCE, position_of(request.record).encode()),
    ]


def read_trail(request: Inference, fields: Fields) -> None:
    """Reads the headers of a hop, at any stage but the first."""
    request.entered_ms, request.event = request.record.timestamp, fields.get(h.EVENT)
    # These were for the first stage's model. They travel on only to reach the result.
    fields.pop(h.METHOD, None)
    fields.pop(h.VERSION, None)
    try:
        text = fields.get(h.CARRIED) or b""
        stored_bytes = int(text) if text.isdigit() else 0
        carried = {**exact.loads(((request.stored_body or b"")[:stored_bytes] if stored_bytes else text) or b"{}")}
        timings = _TIMINGS.decode(fields.get(h.TIMINGS) or b"[]")
        request.trail = Trail(timings, carried, int(fields.get(h.ATTEMPTS) or 0), stored_bytes=stored_bytes)
    except (ValueError, TypeError, RecursionError):
        raise InvalidRequest(f"the {h.TIMINGS}, {h.ATTEMPTS} or {h.CARRIED} header is malformed") from None


def passed_on(headers: h.Headers, left_out: frozenset[str]) -> h.HeaderList:
    """A request's headers, fit for whoever may read its outcome."""
    return [
        (name, url_without_secrets(value) if name == h.CALLBACK else value)
        for name, value in headers
        if name.lower() not in left_out
    ]


def as_logged(key: bytes | None, headers: h.Headers, value: bytes | None) -> LoggedRequest:
    """A request as JSON. The caller has taken out its secrets."""
    texts = {name: None if each is None else h.as_text(each) for name, each in headers}
    content_type = media.sniff(value) if value else media.JSON
    body = media.embed(value, content_type) if value else None
    return LoggedRequest(None if key is None else h.as_text(key), texts, content_type, body)


def url_without_secrets(url: bytes | None) -> bytes | None:
    return url and redact.urls(url.decode("latin-1")).encode("latin-1")


def _variant_in(timings: list[Timing]) -> str | None:
    variant = None
    for timing in timings:
        if timing.variant and not timing.missing and (timing.variant != MAIN or not variant):
            variant = timing.variant
    return variant


def _attempts(request: Inference, trail: Trail | None) -> int:
    """The calls that were the request's own, at this stage and before it."""
    answered = type(request.answer) is Body and request.batch_size > 0
    return request.failures + request.overloads + answered + (trail.attempts if trail else 0)

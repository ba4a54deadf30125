"""inferbus's own records, format 1: a result and a dead letter."""

from collections.abc import Sequence

import msgspec

from inferbus.config import Topics
from inferbus.engine.request import Failure, Request, Write
from inferbus.kafka.records import position_of
from inferbus.payload import media, redact
from inferbus.payload.framing import VALUE_SCHEMA_ID
from inferbus.payload.media import Body
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.step.formats.cloudevents import CE_ID, as_derived_event
from inferbus.step.formats.format import Format, Inference
from inferbus_schemas import headers as h
from inferbus_schemas.control import DEFAULT_QUEUE
from inferbus_schemas.hooks import LoggedRequest
from inferbus_schemas.result import MAIN, Error, Result, Timing

NOT_PASSED_ON = CREDENTIAL_HEADERS | {
    h.ID,
    h.STATUS,
    h.CONTENT_TYPE,
    h.SPRING_TYPE.lower(),
    h.TIMINGS,
    h.ATTEMPTS,
    h.CARRIED,
    h.PAYLOAD,
    h.EVENT,
    h.REPLAY,
    h.PASS,
}
_NOT_IN_RESULTS = NOT_PASSED_ON | {h.EMIT, VALUE_SCHEMA_ID}
_NOT_IN_DEAD_LETTERS = CREDENTIAL_HEADERS | h.DEAD_LETTER_ONLY | {h.ID, h.EVENT, h.REPLAY}
JSON_TYPE = h.CONTENT_TYPE, media.JSON.encode()
OK = h.STATUS, b"ok"
_encode, _encode_into = msgspec.json.Encoder().encode, msgspec.json.Encoder().encode_into


class Native:
    def __init__(self, model: str, stage: str, topics: Topics, *, keep_partition: bool) -> None:
        """With `keep_partition`, records with no key stay together, and so in order."""
        self.model = model
        self.stage = stage
        self.topics = topics
        self.keeps_partition = keep_partition
        self._buffer = bytearray()

    def as_format(self) -> Format:
        return Format(self.result_write, self.result_json, stores_outputs=True)

    def result(self, request: Inference) -> Result:
        answer, timings = request.answer, list(self.timings(request))
        result = Result(
            h.as_text(request.id), "ok", self.model, None, None, None,
            request.calls, request.arrival_ms, request.finished_ms, timings, variant=variant_in(timings),
        )  # fmt: skip
        for timing in timings:
            if timing.version and not timing.missing:
                result.version = timing.version
            if timing.usage:
                result.usage, queue = timing.usage.plus(result.usage), request.partition.queue.name
                result.queue = None if queue == DEFAULT_QUEUE else queue
        if type(answer) is Body:
            if (content_type := answer.content_type) != media.JSON:
                content_type = media.type_in_result(answer.body, content_type)
            result.output = None if request.stored_at else media.embed(answer.body, content_type)
            result.content_type, result.late, result.output_ref = content_type, request.late, request.stored_at
        else:
            assert type(answer) is Failure
            result.status, result.error = answer.status, self.error(request)
        return result

    def error(self, request: Inference) -> Error:
        failure = request.answer
        assert type(failure) is Failure
        return Error(failure.code.value, failure.message, request.failed_at or self.stage, failure.http_status)

    def result_json(self, request: Inference) -> bytes:
        return _encode(self.result(request))

    def timings(self, request: Inference) -> Sequence[Timing]:
        if request.is_timed:
            return request.timings
        now_ms = request.finished_ms
        return [*request.timings, Timing(self.stage, request.entered_ms or request.arrival_ms, now_ms, now_ms, 0)]

    def copied_headers(self, request: Inference, status: bytes) -> h.HeaderList:
        """Returns the request's headers that its result has too."""
        headers = passed_on(request.record.headers, _NOT_IN_RESULTS)
        return as_derived_event(headers, self.model, request.id, status) if h.find(headers, CE_ID) else headers

    def result_write(self, request: Inference, value: bytes | None = None) -> Write:
        """Returns the result's record, with its value replaced if another is given."""
        record, answer = request.record, request.answer
        status = (h.STATUS, answer.status.encode()) if type(answer) is Failure else OK
        headers: h.HeaderList = [(h.ID, request.id), status, JSON_TYPE]
        if record.headers:
            headers = self.copied_headers(request, status[1]) + headers
        partition = request.reply_partition
        if partition is None and self.keeps_partition:
            partition = self.kept_partition(request)
        topic = request.reply_to or self.topics.results
        if not value:
            _encode_into(self.result(request), self._buffer)  # which need not grow each time
            value = bytes(self._buffer)
        return Write(topic, record.key, value, headers, partition)

    def dead_letter(self, request: Inference, failure: Failure) -> Write:
        record = request.record
        headers = passed_on(request.event_headers or record.headers, _NOT_IN_DEAD_LETTERS)
        headers += letter_headers(request, failure, self.stage) + ([(h.EVENT, request.event)] if request.event else [])
        return Write(self.topics.dead_letter, record.key, record.value, headers)

    def kept_partition(self, request: Inference) -> int | None:
        return request.record.partition if self.keeps_partition and request.record.key is None else None


def letter_headers(request: Request, failure: Failure, stage: str) -> h.HeaderList:
    """Returns what a dead letter adds to its request."""
    return [
        (h.ID, request.id),
        (h.ERROR_CODE, failure.code.encode()),
        (h.ERROR_MESSAGE, failure.message.encode()),
        (h.ERROR_STAGE, stage.encode()),
        (h.SOURCE, position_of(request.record).encode()),
    ]


def passed_on(headers: h.Headers, left_out: frozenset[str]) -> h.HeaderList:
    """Returns a request's headers, fit for whoever may read its outcome."""
    return [
        (name, url_without_secrets(value) if name == h.CALLBACK else value)
        for name, value in headers
        if name.lower() not in left_out
    ]


def as_logged(key: bytes | None, headers: h.Headers, value: bytes | None) -> LoggedRequest:
    """Returns a request as JSON. The caller has taken out its secrets."""
    texts = {name: None if each is None else h.as_text(each) for name, each in headers}
    content_type = media.sniff(value) if value else media.JSON
    body = media.embed(value, content_type) if value else None
    return LoggedRequest(None if key is None else h.as_text(key), texts, content_type, body)


def url_without_secrets(url: bytes | None) -> bytes | None:
    return url and redact.urls(url.decode("latin-1")).encode("latin-1")


def variant_in(timings: Sequence[Timing]) -> str | None:
    variant = None
    for timing in timings:
        if timing.variant and not timing.missing and (timing.variant != MAIN or not variant):
            variant = timing.variant
    return variant

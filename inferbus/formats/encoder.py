"""Writes an outcome as records of format 1: its result and, for an error, its dead letter."""

import logging

import msgspec

from inferbus.config import Topics
from inferbus.engine.request import Failure, Outcome, Request
from inferbus.kafka.errors import INVALID, NO_BROKER, TOO_LARGE
from inferbus.kafka.records import Message, Record, position_of, without
from inferbus.kafka.writer import LARGER
from inferbus.payload import media, redact
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.protocols.base import Reply
from inferbus_schemas import headers as h
from inferbus_schemas.result import Error, ErrorCode, Result, Timing

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode
NOT_IN_RESULTS = CREDENTIAL_HEADERS | {
    h.ID,
    h.STATUS,
    h.CONTENT_TYPE,
    h.SPRING_TYPE.lower(),
    h.TIMINGS,
    h.ATTEMPTS,
    h.CARRIED,
    h.PAYLOAD,
}
_NOT_IN_DEAD_LETTERS = CREDENTIAL_HEADERS | h.DEAD_LETTER_ONLY | {h.ID}
_JSON_TYPE = h.CONTENT_TYPE, media.JSON.encode()
_OK = h.STATUS, b"ok"


class Outlet:
    writes_references = True  # whether its readers understand a reference to the payload store

    def __init__(self, model: str, stage: str, topics: Topics, *, keep_partition: bool) -> None:
        """With `keep_partition`, results with no key stay together, and so in order."""
        self.model = model
        self.stage = stage
        self.topics = topics
        self._keep_partition = keep_partition

    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        if type(answer := outcome.answer) is Failure and answer.status == "error":
            return [self.result_message(outcome, now_ms), self.dead_letter(outcome.request, answer)]
        return [self.result_message(outcome, now_ms)]

    def result(self, outcome: Outcome, now_ms: int) -> Result:
        request, answer = outcome.request, outcome.answer
        attempts = request.failures + request.overloads
        request_id, timings = h.as_text(request.id), self.timings(request, now_ms)
        if isinstance(answer, Reply):
            output = None if outcome.output_ref else media.embed(answer.body, answer.content_type)
            return Result(
                request_id, "ok", self.model, output, answer.content_type, None,
                attempts + 1, request.arrival_ms, now_ms, timings, False, outcome.output_ref,
            )  # fmt: skip
        error = Error(answer.code.value, answer.message, self.stage, answer.http_status)
        return Result(
            request_id, answer.status, self.model, None, None, error,
            attempts, request.arrival_ms, now_ms, timings,
        )  # fmt: skip

    def result_value(self, outcome: Outcome, now_ms: int) -> bytes:
        return _encode(self.result(outcome, now_ms))

    def timings(self, request: Request, now_ms: int) -> list[Timing]:
        start_ms, end_ms = request.start_ms or now_ms, request.end_ms or now_ms
        return [Timing(self.stage, request.entered_ms or request.arrival_ms, start_ms, end_ms, request.batch_size)]

    def result_message(self, outcome: Outcome, now_ms: int) -> Message:
        request, answer = outcome.request, outcome.answer
        record = request.record
        status = (h.STATUS, answer.status.encode()) if type(answer) is Failure else _OK
        headers: h.HeaderList = [(h.ID, request.id), status, _JSON_TYPE]
        if record.headers:
            headers = passed_on(record.headers, NOT_IN_RESULTS) + headers
        partition = request.reply_partition
        if partition is None and self._keep_partition:
            partition = self.kept_partition(record)
        value = self.result_value(outcome, now_ms)
        return Message(request.reply_to or self.topics.results, record.key, value, headers, partition)

    def by_reference(self, outcome: Outcome, message: Message, reference: str, now_ms: int) -> Message:
        """The message again, now that the reply's body is in the payload store."""
        outcome.output_ref = reference
        return self.result_message(outcome, now_ms)

    def kept_partition(self, record: Record) -> int | None:
        return record.partition if self._keep_partition and record.key is None else None

    def dead_letter(self, request: Request, failure: Failure) -> Message:
        record = request.record
        headers: h.HeaderList = [
            *without(record.headers, _NOT_IN_DEAD_LETTERS),
            (h.ID, request.id),
            (h.ERROR_CODE, failure.code.encode()),
            (h.ERROR_MESSAGE, failure.message.encode()),
            (h.ERROR_STAGE, self.stage.encode()),
            (h.SOURCE, position_of(record).encode()),
        ]
        letter = Message(self.topics.dead_letter, record.key, record.value, headers)
        # Replay can still fetch the whole request, credentials and all, from where it came.
        return (pointer_to_source(letter) or [letter])[0] if self.needs_credentials(request) else letter

    def needs_credentials(self, request: Request) -> bool:
        """Whether a copy of the request would be of no use without something that may not be copied."""
        url = h.find(request.record.headers, h.CALLBACK)
        return url != _without_secrets(url)

    def amend(self, outcome: Outcome, message: Message, error: Exception, now_ms: int) -> list[Message] | None:
        request = outcome.request
        if message.topic == request.reply_to and not isinstance(error, TOO_LARGE + NO_BROKER):
            log.warning("cannot write to the reply topic %s; using %s", message.topic, self.topics.results)
            request.reply_to = request.reply_partition = None
            return [self.result_message(outcome, now_ms)]
        if isinstance(error, INVALID) and message.key is None:  # a compacted topic insists on a key
            return [msgspec.structs.replace(message, key=request.id)]
        if not isinstance(error, TOO_LARGE):
            return None
        if message.topic == self.topics.dead_letter:
            return pointer_to_source(message)
        if isinstance(outcome.answer, Reply):
            size = len(message.value or b"")
            outcome.answer = Failure(
                ErrorCode.TOO_LARGE, f"the {size:,}-byte outcome is too large for the topic {message.topic}; {LARGER}"
            )
            request.failures += 1
            return self.messages(outcome, now_ms)
        return self._bare_error(outcome, outcome.answer, message, now_ms)

    def _bare_error(self, outcome: Outcome, failure: Failure, message: Message, now_ms: int) -> list[Message] | None:
        """Even the error was too large, so the request's own key or headers must be."""
        outcome.answer = msgspec.structs.replace(failure, message=failure.message[:200])
        bare = self.result_message(outcome, now_ms)
        bare.headers = [(name, value) for name, value in bare.headers if name in NOT_IN_RESULTS]
        if bare.key is not None and (len(bare.key) > 256 or bare.headers == message.headers):
            bare.key = None
        unchanged = (bare.key, bare.headers, outcome.answer) == (message.key, message.headers, failure)
        return None if unchanged else [bare]


def passed_on(headers: h.Headers, left_out: frozenset[str]) -> h.HeaderList:
    """A request's headers, fit for whoever may read its outcome."""
    return [
        (name, _without_secrets(value) if name == h.CALLBACK else value)
        for name, value in headers
        if name.lower() not in left_out
    ]


def _without_secrets(url: bytes | None) -> bytes | None:
    return url and redact.urls(url.decode("latin-1")).encode("latin-1")


def pointer_to_source(letter: Message) -> list[Message] | None:
    """A dead letter that says where its request is, for `replay` to fetch it from there."""
    if h.find(letter.headers, h.OMITTED):
        return None
    kept = h.DEAD_LETTER_ONLY | {h.ID}
    headers: h.HeaderList = [
        (name, value[:200] if value and name == h.ERROR_MESSAGE else value)
        for name, value in letter.headers
        if name in kept
    ]
    return [Message(letter.topic, None, None, [*headers, (h.OMITTED, b"true")])]

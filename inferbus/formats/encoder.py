"""Turns an outcome into writes, each with what to write if the broker refuses it."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from inferbus.engine.request import Failure, Write
from inferbus.formats.format import FollowUp, Format, Inference
from inferbus.formats.native import NOT_IN_RESULTS, Native, url_without_secrets
from inferbus.kafka.errors import INVALID, NO_BROKER, TOO_LARGE
from inferbus.kafka.writer import too_large_for
from inferbus.payload.media import Body
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)


class Encoder:
    def __init__(self, native: Native, format: Format, follow_ups: Sequence[FollowUp]) -> None:
        self._native = native
        self._format = format
        self._follow_ups = follow_ups
        self._instead = self._instead_of_outcome  # bound once, not for each write

    def encode(self, request: Inference) -> Write:
        """The request's result or its hop. Its dead letter and all else that it leads to follow that."""
        answer = request.answer
        if request.next_topic and type(answer) is Body:
            write: Write | None = self._native.hop_write(request, request.next_topic, answer)
        else:
            write = self._format.result(request)
            if self._follow_ups or type(answer) is Failure:
                write = self._with_following(request, write)
        assert write
        write.origin, write.fallback = request, write.fallback or self._instead
        return write

    def fail(self, request: Inference, failure: Failure) -> None:
        """Replaces an answer that cannot be used. The call that gave it still counts as an attempt."""
        request.failures += type(request.answer) is Body and request.batch_size > 0
        request.answer, request.next_topic = failure, None

    def _with_following(self, request: Inference, result: Write | None) -> Write:
        writes, answer = [result] if result else [], request.answer
        if type(answer) is Failure and (answer.status == "error" or self._format.dead_letters_drops):
            writes.append(self._dead_letter(request, answer))
        for follow_up in self._follow_ups:
            writes += follow_up(request)
        for write in writes:
            write.origin = request
        writes[0].then = writes[1:]
        return writes[0]

    def _dead_letter(self, request: Inference, failure: Failure) -> Write:
        letter = self._native.dead_letter(request, failure)
        url = h.find(request.record.headers, h.CALLBACK)
        # A copy without its secrets would be of no use. Replay can fetch the whole request from where it came.
        if url != url_without_secrets(url) or self._format.without_secrets(request) is not request.record.value:
            letter = _pointer_to_source(letter) or letter
        letter.fallback = _instead_of_dead_letter
        return letter

    def _instead_of_outcome(self, write: Write, error: Exception) -> Write | None:
        request: Inference = write.origin
        if write.topic == request.reply_to and not isinstance(error, TOO_LARGE + NO_BROKER):
            log.warning("cannot write to the reply topic %s; using %s", write.topic, self._native.topics.results)
            request.reply_to = request.reply_partition = None
            return self.encode(request)
        if not isinstance(error, TOO_LARGE):
            return _with_key(write, error)
        if type(request.answer) is Failure:
            return self._bare_error(write, request, request.answer)
        message = f"the {len(write.value or b''):,}-byte outcome is too large for {too_large_for(write.topic, error)}"
        self.fail(request, Failure(ErrorCode.TOO_LARGE, message))
        return self.encode(request)

    def _bare_error(self, write: Write, request: Inference, failure: Failure) -> Write | None:
        """Even the error was too large, so the request's own key or headers must be."""
        request.answer = replace(failure, message=failure.message[:200])
        bare = self.encode(request)
        bare.headers = [(name, value) for name, value in bare.headers if name in NOT_IN_RESULTS]
        if bare.key is not None and (len(bare.key) > 256 or bare.headers == write.headers):
            bare.key = None
        unchanged = (bare.key, bare.headers, request.answer) == (write.key, write.headers, failure)
        return None if unchanged else bare


def _instead_of_dead_letter(letter: Write, error: Exception) -> Write | None:
    return _pointer_to_source(letter) if isinstance(error, TOO_LARGE) else _with_key(letter, error)


def _with_key(write: Write, error: Exception) -> Write | None:
    """A compacted topic insists on a key."""
    return replace(write, key=write.origin.id) if isinstance(error, INVALID) and write.key is None else None


def _pointer_to_source(letter: Write) -> Write | None:
    """A dead letter that says where its request is, for `replay` to fetch it from there."""
    if h.find(letter.headers, h.OMITTED):
        return None
    headers: h.HeaderList = [
        (name, value[:200] if value and name == h.ERROR_MESSAGE else value)
        for name, value in letter.headers
        if name in h.DEAD_LETTER_ONLY or name == h.ID
    ]
    return replace(letter, key=None, value=None, headers=[*headers, (h.OMITTED, b"true")])

"""Turns an outcome into writes, each with what to write if the broker refuses it."""

import logging
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec.structs import replace

from inferbus.engine.request import NOTHING, Batch, Failure, Write
from inferbus.kafka.errors import INVALID, NO_BROKER, TOO_LARGE
from inferbus.kafka.writer import explain_unwritten, too_large_for
from inferbus.payload.echoes import without_echoes
from inferbus.step.formats.format import FollowUp, Format, Inference
from inferbus.step.formats.hops import Hops
from inferbus.step.formats.native import NOT_PASSED_ON, Native, url_without_secrets
from inferbus.step.formats.plain import PlainResults
from inferbus_schemas import headers as h
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)


class Emit(Protocol):
    """Makes the records that `emit` names."""

    def deletes(self, request: Inference) -> bool:
        """Says whether a record that is no request leads to tombstones."""

    def is_of_a_table(self, request: Inference) -> bool: ...

    def writes(self, request: Inference) -> list[Write]: ...


class Encoder:
    def __init__(
        self,
        native: Native,
        format: Format,
        follow_ups: Sequence[FollowUp],
        emit: Emit | None = None,
        hops: Hops | None = None,
        *,
        in_order: bool = False,
        by_reference: bool = False,
    ) -> None:
        """With `by_reference`, nothing that tells of an event's failure repeats the event."""
        self._by_reference = by_reference
        self._hops = hops
        self._in_order = in_order
        self._native = native
        self._format = format
        self._follow_ups = follow_ups
        self._emit = emit
        self._has_all_results = native.topics.has_all_results
        self._instead = self._instead_of_outcome  # bound once, not for each write
        self._instead_of_emitted = self._refuse_emitted
        only_results = format.result == native.result_write and not (follow_ups or emit)
        self._plain = PlainResults(native, self._instead) if only_results else None

    def encode_plain(self, attempts: Batch, now_ms: int) -> list[Write] | None:
        """Returns a write for each attempt, at half the cost of `encode`, if all have only plain results."""
        return self._plain.writes(attempts, now_ms) if self._plain else None

    def encode(self, request: Inference, written: Collection[str] = ()) -> Write | None:
        """Returns the first of the request's writes, if it has any.

        The others follow that. Emitted records go first, one after another, so that the result can still tell of one
        that is refused. `written` names the topics that took a record before such a refusal.
        """
        if request.answer is None and not (request.is_relayed or (self._emit and self._emit.deletes(request))):
            return None
        if self._by_reference and request.event and type(request.answer) is Failure:
            request.answer = _without_event(request, request.answer)
        request.next_topic = self._hops.topic_for(request) if self._hops else None
        if not self._emit:
            return self.outcome(request)
        emitted = self._emit.writes(request)
        if written and self._in_order:  # the key's next outcome may be there already
            emitted = [write for write in emitted if write.topic not in written]
        request.emitted = [*written, *_topics_of(emitted)]
        return self._before_outcome(emitted, request)

    def _before_outcome(self, emitted: list[Write], request: Inference) -> Write | None:
        first = self.outcome(request)
        for write in reversed(emitted):
            write.origin, write.fallback, write.then = request, self._instead_of_emitted, [first] if first else ()
            first = write
        return first

    def instead_of(self, write: Write, error: Exception) -> Write | None:
        """Returns what to write in place of an emitted record or a result that the broker has refused."""
        return (self._refuse_emitted if write.topic in write.origin.emitted else self._instead)(write, error)

    def outcome_in(self, first: Write | None) -> bytes | None:
        """Returns the value of the result or the hop, among those writes."""
        while first and first.fallback is self._instead_of_emitted:
            first = first.then[0] if first.then else None
        return first.value if first else None

    def fail(self, request: Inference, failure: Failure) -> None:
        """Gives the request that outcome, in place of any that it had."""
        request.answer, request.next_stage, request.failed_at = failure, None, None
        request.skipped_as, request.is_relayed, request.stored_at = "", False, None

    def outcome(self, request: Inference) -> Write | None:
        """Returns the request's result or its hop. Its dead letter and all else that it leads to follow that."""
        answer = request.answer
        if request.next_topic and self._hops:
            write: Write | None = self._hops.write(request, request.next_topic)
            if write and (letters := self._dead_letters(request)):
                write.then = letters
        elif answer is None:
            return None
        elif self._has_all_results or not request.event or type(answer) is Failure:
            write = self._format.result(request)
            if self._by_reference and write and request.event and type(answer) is Failure:
                write.headers = [header for header in write.headers if header[0] in NOT_PASSED_ON]
            if self._follow_ups or type(answer) is Failure:
                write = self._with_following(request, write)
        elif self._follow_ups:
            write = self._with_following(request, replace(NOTHING))
        else:
            return None
        assert write
        write.origin, write.fallback = request, write.fallback or self._instead
        return write

    def _with_following(self, request: Inference, result: Write | None) -> Write:
        writes = [*([result] if result else []), *self._dead_letters(request)]
        for follow_up in self._follow_ups:
            writes += follow_up(request)
        for write in writes:
            write.origin = request
        writes[0].then = writes[1:]
        return writes[0]

    def _dead_letters(self, request: Inference) -> list[Write]:
        failure, kept = request.answer, self._format.dead_letters
        if type(failure) is not Failure or request.failed_at or not kept:
            return []
        if failure.status not in kept and not self._must_be_replayable(request, failure):
            return []
        letter = self._native.dead_letter(request, failure)
        if self._by_reference and request.event:
            letter = _pointer_to_event(letter, request)
        url = h.find(request.record.headers, h.CALLBACK)
        # A copy without its secrets would be of no use. Replay can fetch the whole request from where it came.
        if url != url_without_secrets(url) or self._format.without_secrets(request) is not request.record.value:
            letter = _pointer_to_source(letter) or letter
        letter.origin, letter.fallback = request, _instead_of_dead_letter
        return [letter]

    def _must_be_replayable(self, request: Inference, drop: Failure) -> bool:
        """Says whether a drop would otherwise be a loss: of a request to retention, or of a table's change."""
        is_wanted = drop.code not in (ErrorCode.CANCELLED, ErrorCode.SUPERSEDED)
        return drop.code is ErrorCode.RETENTION_EXCEEDED or bool(
            is_wanted and self._emit and self._emit.is_of_a_table(request)
        )

    def _instead_of_outcome(self, write: Write, error: Exception) -> Write | None:
        request: Inference = write.origin
        if write.topic == request.reply_to and not isinstance(error, TOO_LARGE + NO_BROKER):
            log.warning("cannot write to the reply topic %s; using %s", write.topic, self._native.topics.results)
            request.reply_to = request.reply_partition = None
            return self.outcome(request)
        if not isinstance(error, TOO_LARGE):
            return _with_key(write, error)
        if type(request.answer) is Failure:
            return self._bare_error(write, request, request.answer)
        size = len(write.value or b"") + len(h.find(write.headers, h.CARRIED) or b"")
        message = f"the {size:,}-byte outcome is too large for {too_large_for(write.topic, error)}"
        self.fail(request, Failure(ErrorCode.TOO_LARGE, message))
        return self.encode(request, request.emitted)

    def _refuse_emitted(self, write: Write, error: Exception) -> Write | None:
        request: Inference = write.origin
        if not isinstance(error, TOO_LARGE + INVALID):
            return None
        largest = max((*write.beside, write), key=lambda each: len(each.value or b""))
        why = explain_unwritten(largest, error) if isinstance(error, TOO_LARGE) else _refusal(write)
        later = [each for each in write.all_following() if each.fallback is self._instead_of_emitted]
        if type(request.answer) is Failure:
            request.note_unemitted(why)
            request.emitted = [topic for topic in request.emitted if topic != write.topic]
            return self._before_outcome(later, request)
        code = ErrorCode.TOO_LARGE if isinstance(error, TOO_LARGE) else ErrorCode.INVALID_REQUEST
        self.fail(request, Failure(code, f"a record could not be emitted: {why}"))
        return self.encode(request, request.emitted[: -len(_topics_of([write, *later]))])

    def _bare_error(self, write: Write, request: Inference, failure: Failure) -> Write | None:
        """Returns an error without the request's key or headers, since it was too large with them."""
        request.answer, request.known = replace(failure, message=failure.message[:200]), {}
        bare = self.outcome(request)
        assert bare
        bare.headers = [(name, value) for name, value in bare.headers if name in NOT_PASSED_ON]
        if bare.key is not None and (len(bare.key) > 256 or bare.headers == write.headers):
            bare.key = None
        unchanged = (bare.key, bare.headers, request.answer) == (write.key, write.headers, failure)
        return None if unchanged else bare


def _without_event(request: Inference, failure: Failure) -> Failure:
    """Returns the failure without what it repeats of its event.

    A drop's words are our own, and a failure at an earlier stage has been through this there.
    """
    if failure.status == "dropped" or request.failed_at:
        return failure
    bodies = request.record.value, request.query.body, request.known
    return replace(failure, message=without_echoes(failure.message, bodies))


def _pointer_to_event(letter: Write, request: Inference) -> Write:
    """Returns a dead letter that holds only the event's place.

    An event's id is its place in the source, at whichever stage and however often it has been replayed.
    """
    told = [each for each in letter.headers if each[0] in (h.ERROR_CODE, h.ERROR_MESSAGE, h.ERROR_STAGE)]
    place = [(h.ID, request.id), (h.SOURCE, request.id), (h.EVENT, request.event), (h.OMITTED, b"true")]
    return replace(letter, key=None, value=None, headers=[*told, *place])


def _topics_of(emitted: list[Write]) -> list[str]:
    """Returns the topic of each record."""
    return [each.topic for write in emitted for each in (*write.beside, write)]


def _refusal(write: Write) -> str:
    hint = "if it is compacted, give the entry of `emit` a `key`" if write.key is None else "see the broker's log"
    return f"the topic {write.topic} refuses it; {hint}"


def _instead_of_dead_letter(letter: Write, error: Exception) -> Write | None:
    return _pointer_to_source(letter) if isinstance(error, TOO_LARGE) else _with_key(letter, error)


def _with_key(write: Write, error: Exception) -> Write | None:
    """Returns the write with a key, if it was refused by a compacted topic for having none."""
    return replace(write, key=write.origin.id) if isinstance(error, INVALID) and write.key is None else None


def _pointer_to_source(letter: Write) -> Write | None:
    """Returns a dead letter that says where its request is, for `replay` to fetch it from there."""
    if h.find(letter.headers, h.OMITTED):
        return None
    headers: h.HeaderList = [
        (name, value[:200] if value and name == h.ERROR_MESSAGE else value)
        for name, value in letter.headers
        if name in h.DEAD_LETTER_ONLY or name in (h.ID, h.EVENT)
    ]
    return replace(letter, key=None, value=None, headers=[*headers, (h.OMITTED, b"true")])

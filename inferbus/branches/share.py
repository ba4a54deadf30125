"""What one branch does for one request: a call, or one for each item. No I/O."""

from collections.abc import Sequence
from typing import Any, Literal

from inferbus.config.pipeline import ITEM
from inferbus.engine.request import Failure, Request
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.flow.flow import Branch, json_body, parsed_output
from inferbus.formats.format import Inference, Known
from inferbus.payload import exact, jsontext, media
from inferbus.payload.media import Body
from inferbus.protocols.base import ModelProtocol
from inferbus_schemas.result import ErrorCode, Timing

Missing = Literal["failed", "down", "late", "unneeded"]

_NULL = b"null"


class Part(Request, gc=False, eq=False, kw_only=True):
    """A request for a branch's model. It has its whole request's record, whose offset stays open meanwhile."""

    share: "Share"
    index: int


class Share:
    """It keeps no part, since the garbage collector does not follow requests and would miss the cycle."""

    def __init__(self, whole: Inference, branch: Branch, known: Known, *, is_named: bool) -> None:
        """`is_named` is false for the one branch of a stage with `each`."""
        self.whole = whole
        self.branch = branch
        self.name = branch.settings.name
        self.is_open = True
        self.answer: Body | None = None
        self.failure: Failure | None = None  # the first, even if that was an optional item's
        self.size = self.unanswered = self.sent = self.attempts = self.reply_bytes = 0
        self.timing = Timing("", whole.entered_ms or whole.arrival_ms, 0, 0, 0, self.name if is_named else None)
        self._known = known
        self._items: Sequence[Any] = [None]
        self._answers: list[Body | None] = []

    def begin(self) -> bool:
        """Says whether the branch runs at all. Raises InvalidRequest."""
        if self.branch.when and not self.branch.when.holds(self._known):
            return False
        if each := self.branch.each:
            self._items, most = each.required(self._known), self.branch.settings.max_items
            if not isinstance(self._items, list):
                raise InvalidRequest(f"{each.place} must give a list, not {exact.dumps(self._items).decode():.60}")
            if len(self._items) > most:
                raise TooLarge(f"{each.place} gave {len(self._items):,} items, and max_items is {most:,}")
            self.timing.items, self.timing.items_ms = len(self._items), 0.0
        self.size = self.unanswered = len(self._items)
        self._answers = [None] * self.size
        return True

    def next_part(self, protocol: ModelProtocol) -> Part:
        """Made only when there is room, since each may repeat much of the request. It may have failed already."""
        whole, branch, index = self.whole, self.branch, self.sent
        self.sent += 1
        part = Part(
            whole.record, whole.partition, whole.id, whole.arrival_ms, whole.query,
            None, whole.deadline_ms, whole.entered_ms, whole.span, share=self, index=index,
        )  # fmt: skip
        try:
            if branch.input:
                known = self._known | {ITEM: self._items[index]} if branch.each else self._known
                body = json_body(branch.input.required(known))
            elif branch.each:
                body = json_body(self._items[index])
            else:
                body = Body(whole.query.body, whole.query.content_type)
            part.query = protocol.prepare(protocol.target, body.body, body.content_type)
        except Exception as error:
            part.answer = Failure.of_unread(error, whole.record)
        return part

    def hear(self, part: Part) -> Failure | None:
        """Takes a part's answer. Gives the failure, if that is the end of the share."""
        answer, timing, settings = part.answer, self.timing, self.branch.settings
        self.unanswered -= 1
        self.attempts += part.failures + part.overloads + (type(answer) is Body)
        if part.batch_size:
            timing.end_ms, timing.batch_size = max(timing.end_ms, part.end_ms), max(timing.batch_size, part.batch_size)
            if timing.items_ms is None:
                timing.start_ms = part.start_ms
            else:
                timing.items_ms = round(timing.items_ms + (part.end_ms - part.start_ms) / part.batch_size, 3)
        if type(answer) is Body:
            self._answers[part.index] = answer
            self.reply_bytes += len(answer.body)
            if self.reply_bytes <= settings.max_reply_bytes or self.size == 1:
                return None
            return Failure(ErrorCode.TOO_LARGE, f"the answers are over max_reply_bytes, {settings.max_reply_bytes:,}")
        assert type(answer) is Failure
        if not self.branch.each or answer.status == "dropped":
            return answer
        failure = Failure(answer.code, f"item {part.index}: {answer.message}", answer.http_status)
        timing.failed_items += 1
        self.failure = self.failure or failure
        return None if settings.optional_items else failure

    def gather(self) -> None:
        """Makes the answer, once every part has been heard. Raises InvalidRequest."""
        answers = self._answers
        answer = Body(b"[%b]" % b",".join(map(as_json, answers)), media.JSON) if self.branch.each else answers[0]
        assert answer
        if self.branch.output:
            value = parsed_output(answer)
            answer = json_body(self.branch.output.required(self._known | {"previous": value, self.name: value}))
        self.answer = answer

    def close(self, stage: str, missing: Missing | None, now_ms: int) -> None:
        self.is_open, self._items, self._answers = False, (), []
        timing = self.timing
        timing.stage, timing.missing, timing.start_ms = stage, missing, timing.start_ms or now_ms
        timing.end_ms = timing.end_ms or now_ms


def as_json(answer: Body | None) -> bytes:
    """As a result would hold it, so JSON keeps its very text."""
    if answer is None:
        return _NULL
    try:
        return jsontext.encode(media.embed(answer.body, media.type_in_result(answer.body, answer.content_type)))
    except ValueError as error:
        raise InvalidRequest(f"an answer is not valid {answer.content_type}: {error}") from None

"""`each`: an inner attempt for each item of a list, and their answers joined in the items' order. No I/O.

The inner backend holds a bounded number and size of items. The rest are not built until there is room, since each may
copy much of its request.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from inferbus.backends.fork import UNNEEDED, Alarms, Fork, LaterNeeds, as_json
from inferbus.backends.mapped import Input
from inferbus.config.pipeline import ITEM
from inferbus.config.stage import ItemSettings
from inferbus.engine.decide.deadlines import missed, time_left
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Backend, Observer
from inferbus.engine.request import DOWN, Attempt, Failure
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.payload import exact, media
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus.step.bodies import json_body
from inferbus.step.expressions import Expression
from inferbus_schemas.result import ErrorCode, Timing


@dataclass(slots=True, eq=False)
class _List:
    """The items of one attempt."""

    whole: Attempt
    items: Sequence[Any]
    timing: Timing
    answers: list[Body | None]
    unanswered: int
    out: dict[Attempt, int] = field(default_factory=dict)  # what the inner backend has, each with its index
    sent: int = 0
    reply_bytes: int = 0
    failure: Failure | None = None  # the first optional item's

    def began(self, now_ms: int) -> None:
        if not self.timing.start_ms:
            self.timing.start_ms = now_ms
            self.whole.began(now_ms)


@dataclass(slots=True, eq=False)
class _Line:
    """What one queue has waiting."""

    unsent: dict[_List, None] = field(default_factory=dict)  # those with items still to be built, oldest first
    out_count: int = 0
    out_bytes: int = 0
    owed: int = 0  # unanswered items of the open lists, built or not


@dataclass(frozen=True)
class Limits:
    """How much a list's items may take of their stage's memory."""

    items: int
    item_bytes: int
    reply_bytes: int


class Each(Fork[_List]):
    def __init__(
        self,
        backend: Backend,
        stage: str,
        name: str,
        settings: ItemSettings,
        items: Expression,
        input: Input,
        limits: Limits,
        later: LaterNeeds,
        observers: Sequence[Observer] = (),
    ) -> None:
        """`name` is that of the stage or the branch which has the list."""
        super().__init__({name: backend}, limits.reply_bytes)
        self._stage, self._name = stage, name
        self._settings = settings
        self._items = items
        self._input = input
        self._limits = limits
        self._later = later
        self._observers = observers
        self._lines: defaultdict[Queue, _Line] = defaultdict(_Line)
        self._alarms = Alarms[_List]()

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        try:
            return {self._name: len(items_of(attempt, self._items, self._settings))}
        except InvalidRequest:
            return {}

    def held(self, queue: Queue) -> Mapping[str, int]:
        return {self._name: self._lines[queue].owed}

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        request, queue = attempt.request, attempt.partition.queue
        try:
            items = items_of(attempt, self._items, self._settings)
        except Exception as error:
            attempt.answer = Failure.of_unread(error, request.record)
            self._done.append(attempt)
            return
        timing = Timing(self._stage, request.entered_ms or request.arrival_ms, 0, 0, 0, items=len(items), items_ms=0.0)
        attempt.timings = [timing]
        whole = self._unjoined[queue][attempt] = _List(attempt, items, timing, [None] * len(items), len(items))
        self._lines[queue].unsent[whole] = None
        self._lines[queue].owed += len(items)
        self._alarms.set(whole, now_ms + time_left(attempt, now_ms) - self._later(now_ms)[0])
        if not items:
            self._join(whole, None, now_ms)

    def _advance(self, now_ms: int) -> None:
        for late in self._alarms.take_due(now_ms):
            self._join(late, missed(late.whole, now_ms), now_ms)
        lines, permit = [line for line in self._lines.values() if line.unsent or line.out_count], None
        for line in lines:
            most_items, most_bytes = self._limits.items / len(lines), self._limits.item_bytes / len(lines)
            while line.unsent and line.out_count < most_items and line.out_bytes < most_bytes:
                self._send_item(next(iter(line.unsent)), line, now_ms)
            # While only some lists may be called, each of those has an item there in any case.
            if line.unsent and callable(permit := permit or self._permit_for_parents()):
                for awaited in list(filter(permit, line.unsent)):
                    while awaited in line.unsent and not awaited.out:
                        self._send_item(awaited, line, now_ms)

    def _send_item(self, of: _List, line: _Line, now_ms: int) -> None:
        attempt = item_attempt(of.whole.inner(of), of.items[of.sent], self._input)
        of.out[attempt], of.sent = of.sent, of.sent + 1
        line.out_count, line.out_bytes = line.out_count + 1, line.out_bytes + len(attempt.query.body)
        if of.sent == len(of.items):
            del line.unsent[of]
        if attempt.answer:
            self._hear(self._name, attempt, now_ms)
        else:
            self._to_submit[self._name].append(attempt)

    def _hear(self, name: str, attempt: Attempt, now_ms: int) -> None:
        of, line = attempt.parent, self._lines[attempt.partition.queue]
        line.out_count, line.out_bytes = line.out_count - 1, line.out_bytes - len(attempt.query.body)
        if (index := of.out.pop(attempt, None)) is None:
            return
        line.owed, of.unanswered = line.owed - 1, of.unanswered - 1
        of.whole.inner_calls += attempt.counted_calls
        of.whole.crashes = max(of.whole.crashes, attempt.crashes)
        if attempt.version and attempt.version not in (versions := (of.timing.version or "").split(",")):
            of.timing.version = ",".join(filter(None, [*versions, attempt.version]))
        if attempt.usage:
            of.timing.usage = attempt.usage.plus(of.timing.usage)
        if size := attempt.batch_size:
            timing = of.timing
            timing.end_ms, timing.batch_size = max(timing.end_ms, attempt.end_ms), max(timing.batch_size, size)
            timing.items_ms = round(timing.items_ms + (attempt.end_ms - attempt.start_ms) / size, 3)
        if (failure := self._keep(of, index, attempt.answer)) or not of.unanswered:
            self._join(of, failure, now_ms)

    def _keep(self, of: _List, index: int, answer: Body | Failure | None) -> Failure | None:
        """Keeps an item's answer. Returns the failure, if that ends the whole list."""
        if type(answer) is Body:
            of.answers[index] = answer
            of.reply_bytes += len(answer.body)
            self._reply_bytes[of.whole.partition.queue] += len(answer.body)
            if of.reply_bytes <= (most := self._settings.max_reply_bytes) or len(of.items) == 1:
                return None
            return Failure(ErrorCode.TOO_LARGE, f"the answers are over max_reply_bytes, {most:,}")
        assert type(answer) is Failure
        if answer is DOWN or answer.status == "dropped":
            return answer
        failure = Failure(answer.code, f"item {index}: {answer.message}", answer.http_status)
        of.timing.failed_items += 1
        of.failure = of.failure or failure
        return None if self._settings.optional_items else failure

    def _withdraw(self, attempt: Attempt, reason: Failure, now_ms: int, *, hang_up: bool) -> None:
        if not (of := self._unjoined[attempt.partition.queue].get(attempt)):
            return
        self._to_withdraw[self._name] |= dict.fromkeys(of.out, reason)
        if hang_up or of.sent < len(of.items):
            self._join(of, reason, now_ms)

    def _join(self, of: _List, failure: Failure | None, now_ms: int) -> None:
        whole, timing, queue = of.whole, of.timing, of.whole.partition.queue
        del self._unjoined[queue][whole]
        self._lines[queue].unsent.pop(of, None)
        self._lines[queue].owed -= of.unanswered
        self._reply_bytes[queue] -= of.reply_bytes
        self._alarms.clear(of)
        if of.out:
            self._to_withdraw[self._name] |= dict.fromkeys(of.out, UNNEEDED)
        timing.start_ms, timing.end_ms = timing.start_ms or now_ms, timing.end_ms or now_ms
        try:
            whole.answer = failure or Body(b"[%b]" % b",".join(map(as_json, of.answers)), media.JSON)
        except InvalidRequest as error:
            whole.answer = Failure.refusing(error)
        if type(whole.answer) is Failure:
            timing.missing = whole.answer.as_missing
        of.out, of.items, of.answers = {}, (), []
        for observer in self._observers:
            observer.inner_ended(whole.request, self._name, timing, None if timing.missing else of.failure)
        self._done.append(whole)

    def _needs_one_more_call(self, parent: _List) -> bool:
        return parent.unanswered == 1

    def _own_due_ms(self) -> float:
        return self._alarms.next_ms


def items_of(attempt: Attempt, each: Expression, settings: ItemSettings) -> list[Any]:
    """Raises InvalidRequest."""
    if not isinstance(items := each.required(attempt.known), list):
        raise InvalidRequest(f"{each.place} must give a list, not {exact.kind_of(items)}")
    if len(items) > settings.max_items:
        raise TooLarge(f"{each.place} gave {len(items):,} items, and max_items is {settings.max_items:,}")
    return items


def item_attempt(attempt: Attempt, item: Any, input: Input) -> Attempt:
    """Turns a new attempt into that for one item, and returns it. It may have failed already."""
    if input.expression:
        attempt.known = attempt.known | {ITEM: item}
    else:
        attempt.query = Query(attempt.query.target, json_body(item).body, media.JSON)
    input.apply(attempt)
    return attempt

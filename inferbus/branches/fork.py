"""Shares requests among a stage's branches, and joins their answers. No I/O.

- A request has one share for each branch that runs, and leaves through `done` once, with its answer.
- A share is closed once: with an answer, or with the reason why it has none. Its parts are then wanted no more.
- A branch holds a bounded number and size of parts. The rest are not made until there is room.
- While answers that wait for a join fill the memory, only calls that lead to a join are made.
  A paused queue's do not count, since no call could free them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import cast

from inferbus.branches.share import Missing, Part, Share, as_json
from inferbus.config.stage import StageSettings
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.decide.deadlines import Deadlines, StepDeadlines, missed
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Observer
from inferbus.engine.request import Batch, Failure, Request
from inferbus.flow.flow import Flow, parsed_output
from inferbus.formats.format import Inference, Trail
from inferbus.payload import jsontext, media
from inferbus.payload.media import Body
from inferbus.protocols.base import ModelProtocol


@dataclass(slots=True, eq=False)
class _Line:
    """What one queue has waiting for one branch."""

    unsent: dict[Share, None] = field(default_factory=dict)  # those with parts still to be made, oldest first
    out: dict[Part, int] = field(default_factory=dict)  # what its backend holds, with sizes
    out_bytes: int = 0
    owed: int = 0  # unanswered parts of the open shares, made or not


@dataclass(slots=True, eq=False)
class _Unjoined:
    """One queue's open requests."""

    requests: dict[Request, None] = field(default_factory=dict)  # oldest first
    reply_bytes: int = 0
    was_paused: bool = False


class Fork:
    def __init__(
        self,
        stage: StageSettings,
        flow: Flow,
        protocols: Mapping[str, ModelProtocol],
        deadlines: StepDeadlines,
        observers: Sequence[Observer] = (),
    ) -> None:
        index = flow.names.index(stage.name)
        self._stage = stage
        self._branches = flow.branches(index)
        self._deadlines = deadlines
        self._observers = observers
        self._read_later = {each.name for each in stage.parallel if flow.is_read(each.name, after=index)}
        self._most_parts, self._most_bytes = stage.pending_limit, stage.max_pending_bytes / len(protocols)
        self._protocols = protocols
        self._open: dict[str, dict[Share, None]] = {name: {} for name in protocols}
        self._lines = {name: defaultdict[str, _Line](_Line) for name in protocols}  # by branch, and then by queue
        self._shares: dict[Request, list[Share]] = {}
        self._cancels: Cancels | None = None
        self._due: dict[Share, float] = {}  # when each is given up
        self.next_due_ms = inf  # nothing is due before this
        self._unjoined = defaultdict[Queue, _Unjoined](_Unjoined)
        self.done: Batch = []

    def owed(self, queue: str) -> dict[str, int]:
        return {name: lines[queue].owed for name, lines in self._lines.items()}

    @property
    def is_full(self) -> bool:
        held = sum([each.reply_bytes for queue, each in self._unjoined.items() if not queue.is_paused])
        return held >= self._stage.max_pending_bytes

    def leads_to_a_join(self, share: Share) -> bool:
        """Whether it is the last call that its request needs, or that request is its queue's oldest."""
        if share.whole is next(iter(self._unjoined[share.whole.partition.queue].requests), None):
            return True
        return share.unanswered == 1 and self._is_last(share)

    def hangs_on(self, name: str) -> bool:
        """Whether some request waits for that branch and no other."""
        return any(map(self._is_last, self._open[name]))

    def open(self, request: Inference, now_ms: int) -> None:
        if failure := self._cancels and self._cancels.verdict(request):
            request.answer = failure
            self.done.append(request)
            return
        trail = request.trail = request.trail or Trail()
        shares, ended = list[Share](), dict[Share, Failure | None]()
        for branch in self._branches:
            share = Share(request, branch, trail.carried, is_named=bool(self._stage.parallel))
            try:
                if not share.begin():
                    continue
                ended |= {} if share.size else {share: None}
            except Exception as error:
                ended[share] = Failure.of_unread(error, request.record)
            shares.append(share)
        if not self._deadlines.admits(request, {share.name: share.size for share in shares}, now_ms):
            request.answer = missed(request, now_ms)
            self.done.append(request)
            return
        self._shares[request], self._unjoined[request.partition.queue].requests[request] = shares, None
        for share in shares:
            line = self._line_of(share)
            self._open[share.name][share] = line.unsent[share] = None
            line.owed += share.size
        self._start_clocks(shares, now_ms)
        for share, failure in ended.items():
            self._end(share, failure, now_ms)
        if not shares:
            self._join(request, None, now_ms)

    def take_parts(self, name: str, now_ms: int, is_awaited: Callable[[Share], bool] | None) -> Batch:
        """New parts for a branch's backend. A share that `is_awaited` has one there in any case."""
        lines, parts = [line for line in self._lines[name].values() if line.unsent or line.out], Batch()
        for line in lines:
            most_parts, most_bytes = self._most_parts / len(lines), self._most_bytes / len(lines)
            while line.unsent and len(line.out) < most_parts and line.out_bytes < most_bytes:
                parts += self._make_part(line, next(iter(line.unsent)), now_ms)
            for share in list(filter(is_awaited, line.unsent)) if is_awaited else ():
                while share in line.unsent and share.sent == share.size - share.unanswered:
                    parts += self._make_part(line, share, now_ms)
        return parts

    def calling(self, parts: Sequence[Part], now_ms: int) -> None:
        begun = []
        for part in parts:
            share, request = part.share, part.share.whole
            if share.is_open and not share.timing.start_ms:
                share.timing.start_ms = now_ms
                self._start_waits(self._shares[request], now_ms)
                if not request.start_ms:
                    request.start_ms = now_ms
                    begun.append(request)
        for observer in self._observers if begun else ():
            observer.begun(begun)

    def hear(self, parts: Sequence[Part], now_ms: int) -> None:
        for part in parts:
            share, line = part.share, self._line_of(part.share)
            line.out_bytes -= line.out.pop(part, 0)
            if share.is_open:
                before, failure = share.reply_bytes, share.hear(part)
                line.owed -= 1
                self._unjoined[part.partition.queue].reply_bytes += share.reply_bytes - before
                if failure or not share.unanswered:
                    self._end(share, failure, now_ms)

    def do_without(self, name: str, running: Collection[Share], now_ms: int) -> None:
        """For an optional branch that is down. A call that is running may still give its answer."""
        for share in [share for share in self._open[name] if share not in running]:
            self._settle(share, "down", None, now_ms)

    def resume(self, now_ms: int, requests: Iterable[Request] | None = None) -> None:
        """Starts every `wait` afresh, or those requests', after a spell in which no call could be made."""
        for request in self._shares if requests is None else requests:
            for share in self._shares[request]:
                self._due.pop(share, None)
            self._start_clocks(self._shares[request], now_ms)

    def expire(self, now_ms: int) -> None:
        for queue, unjoined in self._unjoined.items():
            if unjoined.was_paused and not queue.is_paused:
                self.resume(now_ms, unjoined.requests)
            unjoined.was_paused = queue.is_paused
        if now_ms >= self.next_due_ms:
            self._due = {share: ms for share, ms in self._due.items() if not share.whole.partition.queue.is_paused}
            for share in [share for share, due_ms in self._due.items() if due_ms <= now_ms]:
                self._settle(share, "late", None if _is_optional(share) else missed(share.whole, now_ms), now_ms)
            self.next_due_ms = min(self._due.values(), default=inf)

    def cancel(self, cancels: Cancels | None, now_ms: int) -> None:
        self._cancels = cancels
        for request in list(self._shares):
            if failure := cancels and cancels.verdict(request):
                self._join(cast(Inference, request), None, now_ms, failure)

    def forget_revoked(self) -> None:
        for request in [request for request in self._shares if request.partition.revoked]:
            self._let_go(request, 0)
        for line in (line for lines in self._lines.values() for line in lines.values()):
            line.out = {part: size for part, size in line.out.items() if not part.partition.revoked}
            line.out_bytes = sum(line.out.values())

    def _line_of(self, share: Share) -> _Line:
        return self._lines[share.name][share.whole.partition.queue.name]

    def _is_last(self, share: Share) -> bool:
        return [each for each in self._shares.get(share.whole, ()) if each.is_open] == [share]

    def _make_part(self, line: _Line, share: Share, now_ms: int) -> Iterator[Part]:
        part = share.next_part(self._protocols[share.name])
        if share.sent == share.size:
            del line.unsent[share]
        if part.answer is None:
            line.out[part] = len(part.query.body)
            line.out_bytes += len(part.query.body)
            yield part
        else:
            self.hear([part], now_ms)

    def _start_clocks(self, shares: Collection[Share], now_ms: int) -> None:
        for share in shares:
            if share.is_open:
                self._give_up(share, now_ms + self._deadlines.spare_ms(share.whole, now_ms, safely=_is_optional(share)))
        self._start_waits(shares, now_ms)

    def _start_waits(self, shares: Collection[Share], now_ms: int) -> None:
        """A `wait` runs from the branch's first call, or from another's once no required branch is in a queue."""
        is_queued = any(share.is_open and not (_is_optional(share) or share.timing.start_ms) for share in shares)
        is_queued |= not any(share.timing.start_ms if share.is_open else share.timing.batch_size for share in shares)
        for share in shares:
            if share.is_open and (wait := share.branch.settings.wait) and (share.timing.start_ms or not is_queued):
                self._give_up(share, now_ms + wait * 1000)

    def _give_up(self, share: Share, at_ms: float) -> None:
        if at_ms < self._due.get(share, inf):
            self._due[share], self.next_due_ms = at_ms, min(at_ms, self.next_due_ms)

    def _end(self, share: Share, failure: Failure | None, now_ms: int) -> None:
        if share.is_open and not failure:
            try:
                share.gather()
            except Exception as error:
                failure = Failure.of_unread(error, share.whole.record)
        missing: Missing | None = None if not failure else "late" if failure.status == "dropped" else "failed"
        self._settle(share, missing, failure, now_ms)

    def _settle(self, share: Share, missing: Missing | None, failure: Failure | None, now_ms: int) -> None:
        """Closes a share, and ends its request if that decides it."""
        if not share.is_open:
            return
        shares, share.failure = self._shares[share.whole], failure or share.failure
        self._close(share, missing, now_ms)
        races = self._stage.join == "first"
        if races and share.answer:
            self._join(share.whole, share, now_ms)
        elif (missing and not races and not _is_optional(share)) or not any(each.is_open for each in shares):
            self._join(share.whole, None, now_ms)
        elif not share.timing.batch_size:
            self._start_waits(shares, now_ms)

    def _close(self, share: Share, missing: Missing | None, now_ms: int) -> None:
        line = self._line_of(share)
        del self._open[share.name][share]
        line.unsent.pop(share, None)
        line.owed -= share.unanswered
        self._due.pop(share, None)
        share.close(self._stage.name, missing, now_ms)

    def _let_go(self, request: Request, now_ms: int) -> list[Share]:
        shares, unjoined = self._shares.pop(request), self._unjoined[request.partition.queue]
        del unjoined.requests[request]
        for share in shares:
            unjoined.reply_bytes -= share.reply_bytes
            if share.is_open:
                self._close(share, "unneeded", now_ms)
        return shares

    def _join(self, request: Inference, winner: Share | None, now_ms: int, cancelled: Failure | None = None) -> None:
        trail = request.trail
        assert trail
        failed = [each for each in self._shares[request] if each.timing.missing and not _is_optional(each)]
        culprit = failed[0] if failed and not winner else None
        shares = self._let_go(request, now_ms)
        trail.timings, trail.is_timed = trail.timings + [share.timing for share in shares], bool(shares)
        trail.attempts += sum([share.attempts for share in shares])
        try:
            request.answer = cancelled or (_blame(culprit) if culprit else self._output(shares, winner, trail))
        except Exception as error:
            request.answer = Failure.of_unread(error, request.record)
        for share in shares:
            is_borne = not culprit and share.failure and share.failure.status == "error"
            for observer in self._observers:
                observer.branch_ended(request, share.timing, share.failure if is_borne else None)
        self.done.append(request)

    def _output(self, shares: list[Share], winner: Share | None, trail: Trail) -> Body:
        """Also makes the branches known by name."""
        answers = {share.name: share.answer for share in shares if share.answer}
        trail.carried |= {name: parsed_output(answer) for name, answer in answers.items() if name in self._read_later}
        if winner or not self._stage.parallel:
            return next(iter(answers.values()))
        if self._stage.join == "first":
            return Body(as_json(None), media.JSON)
        fields = (b"%b:%b" % (jsontext.encode(name), as_json(answers.get(name))) for name in self._lines)
        return Body(b"{%b}" % b",".join(fields), media.JSON)


class WhileWanted(Deadlines):
    """A branch's policy, which also drops the parts of a closed share before they are called."""

    judges_all = True

    def __init__(self, policy: Deadlines) -> None:
        self._policy = policy

    def is_hopeless(self, request: Request, now_ms: int) -> bool:
        return _is_unwanted(request) or self._policy.is_hopeless(request, now_ms)

    def plan(self, queue: Batch, size: int, now_ms: int) -> tuple[int, list[Request]]:
        unwanted = list(filter(_is_unwanted, queue[:size]))
        return (size, unwanted) if unwanted else self._policy.plan(queue, size, now_ms)

    def observe(self, batch: Batch, concurrency: float) -> None:
        self._policy.observe(batch, concurrency)


def _blame(share: Share) -> Failure:
    failure, name = share.failure, share.timing.branch
    assert failure
    return Failure(failure.code, f"branch {name}: {failure.message}", failure.http_status) if name else failure


def _is_optional(share: Share) -> bool:
    return share.branch.settings.optional


def _is_unwanted(request: Request) -> bool:
    return type(request) is Part and not request.share.is_open

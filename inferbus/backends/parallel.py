"""`parallel`: an inner attempt for each branch that runs, and their answers joined. No I/O.

A branch's share of an attempt is closed once: with an answer, or with the reason why it has none. The whole attempt
ends as soon as the closed shares decide it, and the others are then withdrawn.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from inferbus.backends.fork import UNNEEDED, Alarms, Fork, LaterNeeds, as_json
from inferbus.engine.decide.deadlines import missed, time_left
from inferbus.engine.decide.queues import Queue
from inferbus.engine.health import WELL, Health, State, joined
from inferbus.engine.ports import Backend, Observer
from inferbus.engine.request import DOWN, Attempt, Failure
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.payload.media import Body
from inferbus.step.bodies import parsed_output
from inferbus.step.expressions import Expression
from inferbus_schemas.result import Timing


class Branch(NamedTuple):
    name: str
    backend: Backend
    when: Expression | None = None
    is_optional: bool = False
    wait: float | None = None
    is_read: bool = False  # by its name, in a later expression

    def runs_for(self, attempt: Attempt) -> bool:
        """Raises InvalidRequest."""
        return not self.when or self.when.holds(attempt.known)


@dataclass(slots=True, eq=False)
class _Share:
    """One branch's part in an attempt."""

    whole: Attempt
    branch: Branch
    on_begin: Callable[["_Share", int], None]
    attempt: Attempt | None = None  # while it is open
    start_ms: int = 0
    answer: Body | None = None
    failure: Failure | None = None
    timings: list[Timing] = field(default_factory=list)

    def began(self, now_ms: int) -> None:
        if self.attempt and not self.start_ms:
            self.start_ms = now_ms
            self.on_begin(self, now_ms)


class Parallel(Fork[list[_Share]]):
    def __init__(
        self,
        stage: str,
        branches: Sequence[Branch],
        max_reply_bytes: int,
        later: LaterNeeds,
        observers: Sequence[Observer] = (),
        *,
        races: bool,
    ) -> None:
        """With `races`, the first good answer is the whole answer."""
        super().__init__({branch.name: branch.backend for branch in branches}, max_reply_bytes)
        self._stage = stage
        self._branches = branches
        self._later = later
        self._observers = observers
        self._races = races
        self._alarms = Alarms[_Share]()
        self._held_queues: set[Queue] = set()  # those for which no call could be made at the last look

    @property
    def health(self) -> Health:
        of = {name: backend.health for name, backend in self._inner.items()}
        if all(each is WELL for each in of.values()):
            return WELL
        required = {each.name for each in self._branches if not each.is_optional and of[each.name].state < State.UP}
        best = max(each.state for each in of.values())
        state = min([of[name].state for name in required], default=State.UP)
        if self._races and required:
            required = set(filter(self._is_awaited_alone, required)) if best is State.UP else required
            state = min(best, State.FAILING) if required else State.UP
        if starting := {name for name, each in of.items() if each.state is State.STARTING}:
            state, required = State.STARTING, required | starting
        said = {name: f"branch {name}: {each.problem}" for name, each in sorted(of.items()) if each.problem}
        borne = joined(words for name, words in said.items() if name not in required)
        remarks = [f"branch {name}: {each.remark}" for name, each in of.items() if each.remark]
        problem = joined(words for name, words in said.items() if name in required)
        return Health(state, problem, joined([borne and f"it goes on without {borne}", *remarks]))

    @property
    def calls(self) -> tuple[int, int]:
        running, limits = zip(*(backend.calls for backend in self._inner.values()), strict=True)
        return sum(running), sum(limits)

    @property
    def has_room(self) -> bool:
        return all(branch.is_optional or branch.backend.has_room for branch in self._branches)

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        try:
            costs = [branch.backend.cost(attempt) for branch in self._branches if branch.runs_for(attempt)]
        except InvalidRequest:
            return {}
        return {name: count for cost in costs for name, count in cost.items() if count or not self._races}

    def held(self, queue: Queue) -> Mapping[str, int]:
        return {name: count for backend in self._inner.values() for name, count in backend.held(queue).items()}

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        shares, refused = list[_Share](), list[tuple[_Share, Failure]]()
        for branch in self._branches:
            share = _Share(attempt, branch, self._began)
            try:
                if not branch.runs_for(attempt):
                    continue
            except Exception as error:
                refused.append((share, Failure.of_unread(error, attempt.request.record)))
            share.attempt = attempt.inner(share, is_optional=branch.is_optional)
            shares.append(share)
        self._unjoined[attempt.partition.queue][attempt] = shares
        for share, failure in refused:
            self._settle(share, failure, now_ms)
        for share in shares:
            if share.attempt:
                self._to_submit[share.branch.name].append(share.attempt)
        self._start_clocks(shares, now_ms)
        if not shares:
            self._join(attempt, now_ms)

    def _hear(self, name: str, attempt: Attempt, now_ms: int) -> None:
        is_empty_list = bool(attempt.timings) and attempt.timings[-1].items == 0
        self._settle(attempt.parent, None if self._races and is_empty_list else attempt.answer, now_ms)

    def _withdraw(self, attempt: Attempt, reason: Failure, now_ms: int, *, hang_up: bool) -> None:
        shares = self._shares_of(attempt)
        for share in shares:
            if share.attempt:
                self._to_withdraw[share.branch.name][share.attempt] = reason
        if shares and hang_up:
            self._join(attempt, now_ms, reason)

    def _advance(self, now_ms: int) -> None:
        """Gives up the shares whose time is over. Time in which no call could be made does not count."""
        may_call = self._outer_permit() is not False
        held = {queue for queue in self._unjoined if queue.is_paused or not may_call}
        for queue in self._held_queues - held:
            for shares in self._unjoined[queue].values():
                for share in shares:
                    self._alarms.clear(share)
                self._start_clocks(shares, now_ms)
        self._held_queues = held
        for share in self._alarms.take_due(now_ms):
            if share.whole.partition.queue not in held:
                self._settle(share, missed(share.whole, now_ms), now_ms)

    def _own_due_ms(self) -> float:
        return self._alarms.next_ms

    def _began(self, share: _Share, now_ms: int) -> None:
        due_ms = self._alarms.next_ms
        self._start_waits(self._shares_of(share.whole), now_ms)
        share.whole.began(now_ms)
        if self._alarms.next_ms < due_ms:
            self._wake_caller()

    def _start_clocks(self, shares: Sequence[_Share], now_ms: int) -> None:
        for share in shares:
            if share.attempt and (left := time_left(share.whole, now_ms)) < inf:
                self._alarms.set(share, now_ms + left - self._later(now_ms)[share.branch.is_optional])
        self._start_waits(shares, now_ms)

    def _start_waits(self, shares: Sequence[_Share], now_ms: int) -> None:
        """Starts the optional branches' `wait`.

        It runs from a branch's first call, or from another's once no required branch is in a queue.
        """
        is_queued = any(share.attempt and not (share.branch.is_optional or share.start_ms) for share in shares)
        is_queued |= not any(share.start_ms for share in shares)
        for share in shares:
            if share.attempt and (wait := share.branch.wait) and (share.start_ms or not is_queued):
                self._alarms.set(share, now_ms + wait * 1000)

    def _settle(self, share: _Share, answer: Body | Failure | None, now_ms: int) -> None:
        """Closes a share, and ends its whole attempt if that decides it."""
        if not share.attempt:
            return
        self._close(share, answer, now_ms)
        shares = self._shares_of(share.whole)
        is_decided = share.answer if self._races else share.failure and not share.branch.is_optional
        if is_decided or not any(each.attempt for each in shares):
            self._join(share.whole, now_ms)
        else:
            self._start_waits(shares, now_ms)

    def _close(self, share: _Share, answer: Body | Failure | None, now_ms: int) -> None:
        attempt, whole, name = share.attempt, share.whole, share.branch.name
        assert attempt
        share.attempt = None
        self._alarms.clear(share)
        if attempt.answer is None:
            self._to_withdraw[name].setdefault(attempt, UNNEEDED)
        if type(answer) is Body:
            share.answer = answer
            self._reply_bytes[whole.partition.queue] += len(answer.body)
        elif type(answer) is Failure:
            share.failure = answer
        whole.inner_calls += attempt.counted_calls
        whole.crashes = max(whole.crashes, attempt.crashes)
        share.timings = [replace(timing, branch=name) for timing in attempt.timings_at(self._stage, now_ms)]
        last = share.timings[-1]
        last.missing = share.failure.as_missing if share.failure else None
        if attempt.answer is None:
            last.start_ms, last.end_ms = share.start_ms or now_ms, now_ms

    def _join(self, whole: Attempt, now_ms: int, reason: Failure | None = None) -> None:
        shares = self._unjoined[whole.partition.queue].pop(whole)
        answers = {share.branch.name: share.answer for share in shares if share.answer}
        failed = [] if self._races and answers else [s for s in shares if s.failure and not s.branch.is_optional]
        self._reply_bytes[whole.partition.queue] -= sum([len(answer.body) for answer in answers.values()])
        for share in shares:
            if share.attempt:
                self._close(share, UNNEEDED, now_ms)
        whole.timings = [timing for share in shares for timing in share.timings]
        try:
            whole.answer = reason or (_blame(failed) if failed else self._output(whole, answers))
        except Exception as error:
            whole.answer = Failure.of_unread(error, whole.request.record)
        for share in shares:
            borne = share.failure if not failed and share.timings[-1].missing == "failed" else None
            for observer in self._observers:
                observer.inner_ended(whole.request, share.branch.name, share.timings[-1], borne)
        self._done.append(whole)

    def _output(self, whole: Attempt, answers: Mapping[str, Body]) -> Body:
        """Returns the joined answer, and makes the branches known by name."""
        read = [branch.name for branch in self._branches if branch.is_read and branch.name in answers]
        whole.known = whole.known | {name: parsed_output(answers[name]) for name in read}
        if self._races:
            return next(iter(answers.values()), Body(as_json(None), media.JSON))
        fields = (b"%b:%b" % (jsontext.encode(name), as_json(answers.get(name))) for name in self._inner)
        return Body(b"{%b}" % b",".join(fields), media.JSON)

    def _shares_of(self, whole: Attempt) -> Sequence[_Share]:
        return self._unjoined[whole.partition.queue].get(whole, ())

    def _needs_one_more_call(self, parent: _Share) -> bool:
        return _open_names(self._shares_of(parent.whole)) == [parent.branch.name]

    def _is_awaited_alone(self, name: str) -> bool:
        """Says whether some attempt waits for that branch and for no other."""
        return any(_open_names(shares) == [name] for each in self._unjoined.values() for shares in each.values())


def _open_names(shares: Iterable[_Share]) -> list[str]:
    return [share.branch.name for share in shares if share.attempt]


def _blame(failed: Sequence[_Share]) -> Failure:
    """Returns the failure of the whole attempt, given the required shares that failed."""
    for share in failed:
        if share.failure and share.failure in (DOWN, share.whole.withdrawal):
            return share.failure
    failure, name = failed[0].failure, failed[0].branch.name
    assert failure
    return replace(failure, message=f"branch {name}: {failure.message}")

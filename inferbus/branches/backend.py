"""A stage's branches as one backend. This file does the waiting, and its `Fork` decides what to do."""

import asyncio
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic
from typing import cast

from inferbus.branches.fork import Fork
from inferbus.branches.share import Part, Share
from inferbus.config.stage import StageSettings
from inferbus.engine.backend import ServerBackend
from inferbus.engine.decide.breaker import NOT_ASKED
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.ports import Calls, Observer
from inferbus.engine.request import Batch, Call, is_oldest
from inferbus.formats.format import Inference
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp


class Branches(Observer):
    reply_bytes = 0  # its fork keeps a limit of its own, since it knows which calls would free the memory

    def __init__(self, stage: StageSettings, fork: Fork, backend_for: Callable[[str, Observer], ServerBackend]) -> None:
        """`backend_for` makes a branch's backend, which must tell that observer of its calls."""
        self._fork = fork
        self._stage = stage
        self._has_news = WakeUp()
        self.backends = {branch.name: backend_for(branch.name, self) for branch in stage.branches}
        self._optional = {branch.name for branch in stage.branches if branch.optional}
        self._loading = {branch.name for branch in stage.branches if branch.function}
        self._new: Batch = []
        for backend in self.backends.values():
            backend.scheduler.is_awaited = lambda part: self._is_awaited(cast(Part, part).share)

    @property
    def problem(self) -> str | None:
        return self._problems(self._stopping_branches() | self._needed_branches())

    @property
    def remark(self) -> str | None:
        """The trouble that it serves in spite of."""
        words = self._problems(self.backends.keys() - self._stopping_branches() - self._needed_branches())
        return words and f"it goes on without {words}"

    @property
    def is_down(self) -> bool:
        down = [self.backends[name].is_down for name in self._stopping_branches()]
        return any(down) if self._stage.join == "all" else bool(down) and all(down)

    @property
    def is_busy(self) -> bool:
        return bool(self._fork.done) or any(backend.is_busy for backend in self.backends.values())

    @property
    def calls(self) -> tuple[int, int]:
        running, limits = zip(*(backend.calls for backend in self.backends.values()), strict=True)
        return sum(running), sum(limits)

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None:
        self._engine_allows = allowed
        async with asyncio.TaskGroup() as tasks:
            for backend in self.backends.values():
                tasks.create_task(backend.run(self._allowed, self._has_news.set))
            could_call = True
            while True:
                calls, now_ms = allowed(), epoch_ms()
                if (may_call := calls is not Calls.NONE) and not could_call:
                    self._fork.resume(now_ms)
                self._move(now_ms)
                if self._fork.done:
                    wake_engine()
                could_call, due_ms = may_call, self._fork.next_due_ms if may_call else inf
                await self._has_news.sleep(None if due_ms == inf else max(due_ms - epoch_ms(), 1) / 1000)

    def calling(self, call: Call) -> None:
        due_ms = self._fork.next_due_ms
        self._fork.calling(_parts(call.batch), epoch_ms())
        if call.is_probe or self._fork.next_due_ms < due_ms:
            self._has_news.set()

    def submit(self, requests: Batch) -> None:
        self._new += requests
        self._has_news.set()

    def take_done(self) -> Batch:
        done, self._fork.done = self._fork.done, []
        return done

    def wake(self) -> None:
        self._has_news.set()
        for backend in self.backends.values():
            backend.wake()

    def go_on(self) -> None:
        for backend in self.backends.values():
            backend.go_on()

    def cancel(self, cancels: Cancels | None) -> None:
        self._fork.cancel(cancels, epoch_ms())
        for backend in self.backends.values():
            backend.cancel(cancels)
        self._has_news.set()

    def forget_revoked(self) -> None:
        self._new = [request for request in self._new if not request.partition.revoked]
        self._fork.forget_revoked()
        for backend in self.backends.values():
            backend.forget_revoked()

    def _allowed(self) -> Calls:
        allowed = self._engine_allows()
        return Calls.OLDEST if allowed is Calls.ANY and self._fork.is_full else allowed

    def _is_awaited(self, share: Share) -> bool:
        return self._fork.leads_to_a_join(share) if self._engine_allows() is Calls.ANY else is_oldest(share.whole)

    def _move(self, now_ms: int) -> None:
        """Takes the answers that have come, opens new requests, and gives each branch what it has room for."""
        fork, new, self._new = self._fork, self._new, []
        for backend in self.backends.values():
            fork.hear(_parts(backend.take_done()), now_ms)
        for request in new:
            fork.open(cast(Inference, request), now_ms)
        if (allowed := self._allowed()) is not Calls.NONE:
            fork.expire(now_ms)
        self._loading = {name for name in self._loading if self.backends[name].is_down}
        for name in self._optional - self._loading:
            if (scheduler := self.backends[name].scheduler).breaker.bars_calls(monotonic()):
                fork.do_without(name, {part.share for call in scheduler.running for part in _parts(call.batch)}, now_ms)
        for name, backend in self.backends.items():
            if parts := fork.take_parts(name, now_ms, self._is_awaited if allowed is Calls.OLDEST else None):
                backend.submit(parts)

    def _stopping_branches(self) -> set[str]:
        """Those whose trouble would stop the stage. At its start, it waits to hear from every branch."""
        starting = self._loading | {name for name, backend in self.backends.items() if backend.problem == NOT_ASKED}
        required = self.backends.keys() - self._optional
        has_well = any(not backend.problem for backend in self.backends.values())
        return starting | (set() if self._stage.join == "first" and has_well else required)

    def _needed_branches(self) -> set[str]:
        """Those in trouble that some request cannot do without, though others may."""
        required = self.backends.keys() - self._optional
        return {name for name in required if self.backends[name].problem and self._fork.hangs_on(name)}

    def _problems(self, names: set[str]) -> str | None:
        problems = {name: words for name in sorted(names) if (words := self.backends[name].problem)}
        label = "branch {}: {}" if self._stage.parallel else "{1}"
        said = [label.format(name, words) for name, words in problems.items() if words != NOT_ASKED]
        return ". Also, ".join(said) or (NOT_ASKED if problems else None)


def _parts(batch: Batch) -> Sequence[Part]:
    return cast(Sequence[Part], batch)

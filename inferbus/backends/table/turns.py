"""The backend at which an event waits for its key's turn, and then learns what was last emitted for that key."""

from collections.abc import Sequence
from typing import cast

from inferbus.backends.wrapper import Unpaused
from inferbus.engine.ports import Backend, Observer
from inferbus.engine.request import Attempt, Failure, Request
from inferbus.step.formats.format import Inference
from inferbus.step.turns import KeyTurns


class TurnWaiter(Unpaused, Observer):
    def __init__(self, turns: KeyTurns, recall: Backend) -> None:
        """`recall` is asked once the request has the turn."""
        super().__init__(recall)
        self._turns = turns
        self._waiting: dict[Request, Attempt] = {}
        self._to_try: list[Inference] = []

    def finished(self, requests: Sequence[Request]) -> None:
        if self._turns.lines and (following := self._turns.leave(cast(Sequence[Inference], requests))):
            self._to_try += [request for request in following if request in self._waiting]
            self._wake_caller()

    def tick(self, now: float, *, is_last: bool = False) -> None:
        self.finished(self._turns.revoked())

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        self._waiting[attempt.request] = attempt
        self._to_try.append(cast(Inference, attempt.request))

    def _withdraw(self, attempt: Attempt, reason: Failure, now_ms: int, *, hang_up: bool) -> None:
        if self._waiting.pop(attempt.request, None):
            attempt.answer = reason
            self._done.append(attempt)
        else:
            super()._withdraw(attempt, reason, now_ms, hang_up=hang_up)

    def _advance(self, now_ms: int) -> None:
        requests, self._to_try = self._to_try, []
        for request in requests:
            if request in self._waiting and request.is_in_line and self._turns.take(request):
                super()._open(self._waiting.pop(request), now_ms)

"""Drops a request before any of a stage's models gets it, if the stage's policy says so. No I/O."""

from collections import Counter
from collections.abc import Callable, Mapping

from inferbus.backends.wrapper import Wrapper
from inferbus.engine.decide.deadlines import missed
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Backend
from inferbus.engine.request import Attempt

# Is given what the attempt would ask of each model, and what each has still to serve of its queue.
Admits = Callable[[Attempt, Mapping[str, int], Mapping[str, int], int], bool]


class Admission(Wrapper):
    def __init__(self, backend: Backend, admits: Admits) -> None:
        super().__init__({"": backend})
        self._admits = admits
        self._held: dict[Queue, Counter[str]] = {}  # with what has been admitted and not yet passed on

    def _look(self, now_ms: int) -> None:
        self._held = {}

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        if (queue := attempt.partition.queue) not in self._held:
            self._held[queue] = Counter(self.held(queue))
        cost, held = self.cost(attempt), self._held[queue]
        if self._admits(attempt, cost, held, now_ms):
            for name, count in cost.items():
                held[name] += count
            super()._open(attempt, now_ms)
        else:
            attempt.answer = missed(attempt, now_ms)
            self._done.append(attempt)

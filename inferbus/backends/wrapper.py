"""A backend that is made of other backends. No I/O: it acts only when it is called, and is given the time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from math import inf

from inferbus.engine.decide.queues import Queue
from inferbus.engine.health import Health
from inferbus.engine.ports import Backend, Permit, Task
from inferbus.engine.request import Attempt, Batch, Failure


class Wrapper:
    """Passes everything through to its first inner backend. A subclass changes what it must."""

    def __init__(self, inner: Mapping[str, Backend]) -> None:
        self._inner = inner
        self._first_name, self._first = next(iter(inner.items()))
        self._done: Batch = []
        self._wake_caller: Callable[[], None] = lambda: None  # a command may come before `connect`
        self._to_submit: defaultdict[str, Batch] = defaultdict(list)
        self._to_withdraw: defaultdict[str, dict[Attempt, Failure]] = defaultdict(dict)

    @property
    def health(self) -> Health:
        return self._first.health

    @property
    def is_busy(self) -> bool:
        return bool(self._done) or any(backend.is_busy for backend in self._inner.values())

    @property
    def calls(self) -> tuple[int, int]:
        return self._first.calls

    @property
    def has_room(self) -> bool:
        return self._first.has_room

    @property
    def due_ms(self) -> float:
        return min(self._own_due_ms(), *[backend.due_ms for backend in self._inner.values()])

    def connect(self, permit: Callable[[], Permit], wake: Callable[[], None]) -> list[Task]:
        self._outer_permit, self._wake_caller = permit, wake
        return [task for backend in self._inner.values() for task in backend.connect(self._permit, wake)]

    def submit(self, attempts: Batch, now_ms: int) -> None:
        self._look(now_ms)
        for attempt in attempts:
            self._open(attempt, now_ms)
        self._pass_down(now_ms)
        self._wake_caller()

    def take_done(self, now_ms: int) -> Batch:
        self._look(now_ms)
        for name, backend in self._inner.items():
            for attempt in backend.take_done(now_ms):
                self._hear(name, attempt, now_ms)
        self._pass_down(now_ms)
        done, self._done = self._done, []
        return done

    def withdraw(self, reasons: Mapping[Attempt, Failure], now_ms: int, *, hang_up: bool = False) -> None:
        for attempt, reason in reasons.items():
            attempt.withdrawal = reason
            self._withdraw(attempt, reason, now_ms, hang_up=hang_up)
        self._pass_down(now_ms, hang_up=hang_up)
        self._wake_caller()

    def wake(self) -> None:
        for backend in self._inner.values():
            backend.wake()

    def blame_requests(self) -> None:
        for backend in self._inner.values():
            backend.blame_requests()

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        return self._first.cost(attempt)

    def held(self, queue: Queue) -> Mapping[str, int]:
        return self._first.held(queue)

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        """Takes a new attempt."""
        self._to_submit[self._first_name].append(attempt)

    def _hear(self, name: str, attempt: Attempt, now_ms: int) -> None:
        """Takes an attempt back from that inner backend."""
        self._done.append(attempt)

    def _withdraw(self, attempt: Attempt, reason: Failure, now_ms: int, *, hang_up: bool) -> None:
        self._to_withdraw[self._first_name][attempt] = reason

    def _look(self, now_ms: int) -> None:
        """Notes how the inner backends are, before attempts are opened or heard."""

    def _advance(self, now_ms: int) -> None:
        """Does what has become due or possible, after attempts were opened or heard."""

    def _own_due_ms(self) -> float:
        return inf

    def _permit(self) -> Permit:
        """Returns which attempts the inner backends may call."""
        return self._outer_permit()

    def _pass_down(self, now_ms: int, *, hang_up: bool = False) -> None:
        self._advance(now_ms)
        while self._to_submit:
            name, attempts = self._to_submit.popitem()
            self._inner[name].submit(attempts, now_ms)
        while self._to_withdraw:
            name, reasons = self._to_withdraw.popitem()
            self._inner[name].withdraw(reasons, now_ms, hang_up=hang_up)


class Unpaused(Wrapper):
    """Lets a backend make its calls whatever its caller permits."""

    def __init__(self, backend: Backend) -> None:
        super().__init__({"": backend})

    def _permit(self) -> Permit:
        return True

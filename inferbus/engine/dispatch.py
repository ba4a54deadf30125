"""An engine's backends, and the attempts that they hold. No I/O.

This alone decides that a request is no longer wanted: when it is cancelled, when Kafka is about to delete it, and when
its partition is revoked. A backend only learns that an attempt is withdrawn.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping

from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.health import Health, joined
from inferbus.engine.ports import Backend, Permit, Task
from inferbus.engine.request import MODEL, Attempt, Batch, Failure
from inferbus_schemas.result import ErrorCode

EXPIRED = Failure(
    ErrorCode.RETENTION_EXCEEDED,
    "it could not be served before its topic's retention would delete it; `inferbus replay` sends it again",
)
_REVOKED = Failure(ErrorCode.CANCELLED, "its partition has moved to another replica")


class Dispatcher:
    def __init__(self, backends: Mapping[Hashable, Backend]) -> None:
        self._backends = backends
        self._held: dict[Hashable, set[Attempt]] = {name: set() for name in backends}
        self._refused: dict[Hashable, Batch] = {}
        self._cancels: Cancels | None = None
        self._has_expired = False
        self.answer_bytes = 0  # of the answers that wait for an errand, such as being stored

    @property
    def health(self) -> Health:
        each = [backend.health for backend in self._backends.values()]
        return Health(min(h.state for h in each), joined(h.problem for h in each), joined(h.remark for h in each))

    @property
    def is_busy(self) -> bool:
        """Whether waiting would soon give more outcomes."""
        is_saving = self.answer_bytes and not self.health.problem
        return bool(is_saving or self._refused) or self._backends[MODEL].is_busy

    @property
    def due_ms(self) -> float:
        return self._backends[MODEL].due_ms

    def connect(self, permit: Callable[[], Permit], wake: Callable[[], None]) -> list[Task]:
        self._wake = wake
        return [task for backend in self._backends.values() for task in backend.connect(permit, wake)]

    def submit(self, name: Hashable, attempts: Batch, now_ms: int) -> None:
        self._held[name].update(attempts)
        if name != MODEL:
            self.answer_bytes += _bytes_in(attempts)
        if (self._cancels or self._has_expired) and (refusals := self._verdicts(attempts)):
            for attempt, refusal in refusals.items():
                attempt.answer = refusal
            self._refused.setdefault(name, []).extend(refusals)
            attempts = [attempt for attempt in attempts if attempt not in refusals]
            self._wake()
        if attempts:
            self._backends[name].submit(attempts, now_ms)

    def take_done(self, now_ms: int) -> Iterator[tuple[Hashable, Batch]]:
        for name, held in self._held.items():
            if not held and name != MODEL:
                continue
            done = self._backends[name].take_done(now_ms)
            if self._refused:
                done = self._refused.pop(name, []) + done
            if not held.issuperset(done):
                done = [attempt for attempt in done if attempt in held]
            if done:
                self._let_go(name, done)
                yield name, done

    def cancel(self, cancels: Cancels | None, now_ms: int) -> None:
        self._cancels = cancels
        self._withdraw_unwanted(now_ms, hang_up=True)

    def drop_expired(self, now_ms: int) -> None:
        """Drops the requests that are before their partition's `expired_before`.

        A call that is running may still answer.
        """
        self._has_expired = True
        self._withdraw_unwanted(now_ms, hang_up=False)

    def forget_revoked(self, now_ms: int) -> None:
        for name, held in self._held.items():
            if revoked := [attempt for attempt in held if attempt.partition.revoked]:
                self._let_go(name, revoked)
                self._backends[name].withdraw(dict.fromkeys(revoked, _REVOKED), now_ms, hang_up=True)

    def wake(self) -> None:
        for name, held in self._held.items():
            if held:
                self._backends[name].wake()

    def blame_requests(self) -> None:
        for backend in self._backends.values():
            backend.blame_requests()

    def _let_go(self, name: Hashable, attempts: Batch) -> None:
        self._held[name].difference_update(attempts)
        if name != MODEL:
            self.answer_bytes -= _bytes_in(attempts)

    def _withdraw_unwanted(self, now_ms: int, *, hang_up: bool) -> None:
        for name, held in self._held.items():
            if reasons := self._verdicts([attempt for attempt in held if attempt.answer is None]):
                self._backends[name].withdraw(reasons, now_ms, hang_up=hang_up)

    def _verdicts(self, attempts: Batch) -> dict[Attempt, Failure]:
        verdicts = {}
        for attempt in attempts:
            request = attempt.request
            if request.skipped_as or type(request.answer) is Failure:  # what it leads to is owed, whatever happens
                continue
            if cancelled := self._cancels and self._cancels.verdict(request):
                verdicts[attempt] = cancelled
            elif request.record.offset < request.partition.expired_before:
                verdicts[attempt] = EXPIRED
        return verdicts


def _bytes_in(attempts: Batch) -> int:
    return sum([len(attempt.query.body) for attempt in attempts])

"""What `parallel` and `each` share: several inner attempts for one, whose answers wait to be joined. No I/O.

While such answers fill the memory, only calls that lead to a join are permitted. A paused queue's answers do not
count, since no call could free them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from math import inf
from typing import Any, Generic, TypeVar

from inferbus.backends.wrapper import Wrapper
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Backend, Permit
from inferbus.engine.request import Attempt, Failure
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.payload.media import Body
from inferbus_schemas.result import ErrorCode

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

LaterNeeds = Callable[[int], tuple[float, float]]  # the ms that the later stages need: at least, and to be safe

UNNEEDED = Failure(ErrorCode.CANCELLED, "its request ended without it")


class Fork(Wrapper, Generic[T]):
    def __init__(self, inner: Mapping[str, Backend], max_reply_bytes: int) -> None:
        super().__init__(inner)
        self._max_reply_bytes = max_reply_bytes
        self._unjoined: defaultdict[Queue, dict[Attempt, T]] = defaultdict(dict)  # oldest first
        self._reply_bytes: Counter[Queue] = Counter()

    def wake(self) -> None:
        super().wake()
        self._wake_caller()  # what it may send or give up depends on the permit

    def _needs_one_more_call(self, parent: Any) -> bool:
        """Says whether one more answer for that parent would let its whole attempt be joined."""
        raise NotImplementedError

    def _permit(self) -> Permit:
        permits = self._permit_for_parents()
        return permits if isinstance(permits, bool) else lambda attempt: permits(attempt.parent)

    def _permit_for_parents(self) -> bool | Callable[[Any], bool]:
        outer = self._outer_permit()
        held = sum([size for queue, size in self._reply_bytes.items() if not queue.is_paused])
        is_full = held >= self._max_reply_bytes
        if outer is False or (outer is True and not is_full):
            return outer

        def is_permitted(whole: Attempt) -> bool:
            return outer is True or outer(whole)

        def permits(parent: Any) -> bool:
            if not is_permitted(whole := parent.whole):
                return False
            oldest = next(filter(is_permitted, self._unjoined[whole.partition.queue]), None)
            return not is_full or whole is oldest or self._needs_one_more_call(parent)

        return permits


class Alarms(Generic[H]):
    """The time at which each of some things is given up."""

    def __init__(self) -> None:
        self._times: dict[H, float] = {}
        self.next_ms = inf  # nothing is due before this

    def set(self, thing: H, at_ms: float) -> None:
        """Sets the time, unless an earlier one is set already."""
        if at_ms < self._times.get(thing, inf):
            self._times[thing], self.next_ms = at_ms, min(at_ms, self.next_ms)

    def clear(self, thing: H) -> None:
        self._times.pop(thing, None)

    def take_due(self, now_ms: int) -> list[H]:
        if now_ms < self.next_ms:
            return []
        due = [thing for thing, at_ms in self._times.items() if at_ms <= now_ms]
        for thing in due:
            del self._times[thing]
        self.next_ms = min(self._times.values(), default=inf)
        return due


def as_json(answer: Body | None) -> bytes:
    """Returns the answer as a result would hold it, so JSON keeps its very text."""
    if answer is None:
        return b"null"
    try:
        return jsontext.encode(media.embed(answer.body, media.type_in_result(answer.body, answer.content_type)))
    except ValueError as error:
        raise InvalidRequest(f"an answer is not valid {answer.content_type}: {error}") from None

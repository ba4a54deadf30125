"""Holds a request back until the one before it, with the same key or partition, has its outcome."""

from collections import deque
from collections.abc import Hashable

from inferbus.config.step import Ordering
from inferbus.engine.request import Request


class Lanes:
    def __init__(self, ordering: Ordering) -> None:
        self._by_key = ordering == "key"
        self._waiting: dict[Hashable, tuple[Request, deque[Request]]] = {}

    def enter(self, request: Request) -> bool:
        """Whether the request may go now. If not, `leave` hands it out in its turn."""
        lane = self._lane(request)
        if lane in self._waiting:
            self._waiting[lane][1].append(request)
            return False
        if lane is not None:
            self._waiting[lane] = request, deque()
        return True

    def leave(self, request: Request) -> Request | None:
        lane = self._lane(request)
        if lane not in self._waiting:
            return None
        _, behind = self._waiting.pop(lane)
        if not behind:
            return None
        following = behind.popleft()
        self._waiting[lane] = following, behind
        return following

    def forget_revoked(self) -> None:
        self._waiting = {lane: held for lane, held in self._waiting.items() if not held[0].ledger.revoked}

    def _lane(self, request: Request) -> Hashable | None:
        if not self._by_key:
            return request.ledger
        key = request.record.key
        return None if key is None else (request.ledger, key)

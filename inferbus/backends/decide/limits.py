"""Learns how large a batch a server takes, and which requests must not be merged at all.

A server may state its limit. Otherwise a size is too large if batches of that size keep failing, though both their
halves succeed and none so large has ever been served. What is learnt is forgotten now and then, since the server may
have changed.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from math import inf

from inferbus.engine.request import Batch, Call
from inferbus.protocols.base import NotYetShared, Unsplittable

STRIKES = 3
MEMORY = 300.0
MAX_GROUPS = 1000
MAX_SAID = 20  # a reply's fields may have no end of names


@dataclass(slots=True)
class _Learnt:
    served: int = 0  # the most rows that have been served in a call
    refused: float = inf  # the fewest above that which seemed too many
    strikes: int = 0
    unsplittable: int = 0  # merged replies in a row that could not be split
    limit: float = inf


def rows_in(batch: Batch) -> int:
    return sum([request.query.rows for request in batch])


class BatchLimits:
    def __init__(self) -> None:
        self._groups: dict[Hashable, _Learnt] = {}
        self._forget_at = 0.0
        self._said: set[str] = set()
        self.news: list[str] = []  # for the log
        self.has_limits = False

    def fit(self, batch: Batch) -> int:
        """Returns how many of the batch's requests may go in one call."""
        learnt, rows = self._groups.get(batch[0].query.group), 0
        for count, request in enumerate(batch if learnt else ()):
            rows += request.query.rows
            if learnt and rows > learnt.limit:
                return max(1, count)
        return len(batch)

    def served(self, call: Call) -> None:
        learnt = self._learnt(call)
        learnt.served = max(learnt.served, rows_in(call.batch))
        if len(call.batch) > 1:
            learnt.unsplittable = 0
        if learnt.served >= learnt.refused:
            learnt.refused, learnt.strikes = inf, 0
        if whole := call.half_of:
            whole.unanswered -= 1
            if not whole.unanswered and whole.rows > learnt.served:
                self._too_large(learnt, whole.rows)

    def stated(self, call: Call, rows: int) -> None:
        self._learnt(call).limit, self.has_limits = rows, True

    def unsplittable(self, call: Call, why: Unsplittable) -> None:
        if isinstance(why, NotYetShared):  # its requests now go singly, which will tell
            return
        learnt = self._learnt(call)
        learnt.unsplittable += 1
        field = "".join(str(why).split("`")[1:2])  # each is named once
        if len(self._said) < MAX_SAID:
            self._say_once(
                f"unsplittable {field}", f"requests go singly, as a merged reply cannot be shared out: {why}"
            )
        if learnt.unsplittable >= STRIKES:
            learnt.limit, self.has_limits = 0, True

    def tick(self, now: float) -> None:
        if now >= self._forget_at or len(self._groups) > MAX_GROUPS:
            self._groups, self.has_limits, self._forget_at = {}, False, now + MEMORY

    def _too_large(self, learnt: _Learnt, rows: int) -> None:
        learnt.refused, learnt.strikes = min(learnt.refused, rows), learnt.strikes + 1
        if learnt.strikes >= STRIKES:
            learnt.limit, self.has_limits = min(learnt.limit, learnt.served), True
            self._say_once(
                "too large",
                f"the server fails batches of {learnt.refused:g} rows and serves their halves, "
                f"so calls now hold at most {learnt.served}; set max_batch to the server's limit",
            )

    def _learnt(self, call: Call) -> _Learnt:
        group = call.batch[0].query.group
        return self._groups.get(group) or self._groups.setdefault(group, _Learnt())

    def _say_once(self, kind: str, message: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self.news.append(message)

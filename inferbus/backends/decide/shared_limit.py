"""A limit for each minute that several replicas keep together, by telling each other what they spend.

- A replica spends only what it has reserved. A reservation counts once its record is back from Kafka, and only as
  far as it fits beside all that was written before it. So no two replicas can take the same room.
- A bucket spreads calls over the minute. Each replica keeps a copy of it, and takes all spending from that.
- The longest wait of the highest priority is served first, whichever replica has it.
"""

from collections import defaultdict
from math import inf
from typing import NamedTuple

from inferbus.engine.decide.queues import LEAST_SHARE
from inferbus_schemas.budget import Spending, Want

MINUTE = 60
PACE, BURST = 0.97, 0.03  # of the limit, so that a steady backlog never fills the minute and stalls
CEILING = 1.03  # for a minute with its estimates and reservations, which are on the high side
RESERVE = 0.01  # of the limit, for all busy replicas together
REPORT_INTERVAL = 0.25
FRESH_FOR = 2.0  # a reservation or a want that is not renewed ends after this
POLL = 0.25


class _Asked(NamedTuple):
    report: Spending
    charged: float  # by then


class SharedLimit:
    def __init__(self, name: str, limit: float, spender: str) -> None:
        self.name, self.limit, self._spender = name, limit, spender
        self._rate = PACE * limit / MINUTE
        self._level, self._level_at = BURST * limit, 0.0
        self._recent: defaultdict[int, float] = defaultdict(float)
        self._total = self._charged = 0.0  # with corrections, and without
        self._others: dict[str, Spending] = {}
        self._granted, self._granted_until = 0.0, 0.0
        self._want: Want | None = None
        self._active_at = -inf
        self._last: _Asked | None = None
        self._awaits_echo = self._has_news = False

    def wait(self, amount: float, priority: int, now: float) -> float:
        """Returns 0 if a call of that cost may start, or else the seconds after which to ask again."""
        amount = min(amount, self.limit)
        if not self._want or now > self._active_at + FRESH_FOR:
            self._want = Want(priority, now, amount)
        self._want, self._active_at = Want(priority, self._want.since, amount), now
        self._refill(now)
        if self._level <= 0:
            return min(POLL, 0.001 - self._level / self._rate)
        return POLL if self._lacks_grant(now) or self._gives_way(self._want, now) else 0

    def spend(self, amount: float, now: float) -> None:
        self._granted = max(0.0, self._granted - amount)
        self._charged += amount
        self._want, self._active_at = None, now
        self.correct(amount, now)

    def correct(self, amount: float, started: float) -> None:
        """Adds to the cost of the call that began then. A negative amount is given back."""
        self._recent[int(started)] += amount
        self._total += amount
        self._level -= amount
        self._has_news = True

    def used(self, now: float) -> float:
        """Returns what all have spent in the last minute."""
        recent = [*self._recent.items(), *(each for other in self._others.values() for each in other.recent)]
        return sum(amount for second, amount in recent if second + 1 > now - MINUTE)

    def report(self, now: float) -> Spending | None:
        """Returns a record to write, if one is due."""
        if now > self._active_at + FRESH_FOR / 2:
            self._want = None
        is_active, last = now <= self._active_at + FRESH_FOR, self._last.report if self._last else None
        room = self._room(now) if is_active else 0
        is_urgent = self._want and self._lacks_grant(now) and room >= self._want.amount
        if last and now < last.at + (FRESH_FOR / 2 if self._awaits_echo else 0 if is_urgent else REPORT_INTERVAL):
            return None
        if not (is_active or self._has_news or (last and last.reserved)):
            return None
        busy = 1 + sum(now < other.at + FRESH_FOR for other in self._others.values())
        needed = self._want.amount if self._want else 0
        reserved = min(room, max(needed, RESERVE * self.limit / busy)) if room >= needed else 0
        self._granted = min(self._granted, reserved)
        self._recent = defaultdict(float, {at: each for at, each in self._recent.items() if at + 1 > now - MINUTE})
        number, recent = last.number + 1 if last else 0, [*self._recent.items()]
        report = Spending(self.name, self._spender, number, now, self._total, recent, reserved, self._want)
        self._last, self._awaits_echo, self._has_news = _Asked(report, self._charged), True, False
        return report

    def hear(self, report: Spending, now: float) -> None:
        """Takes each record of the topic in its order, this replica's own too."""
        if report.spender != self._spender:
            before = self._others.get(report.spender)
            if not (before and before.number >= report.number):
                self._refill(now)
                if now < report.at + FRESH_FOR and (before or not report.number):
                    self._level -= report.total - (before.total if before else 0)
                self._others[report.spender] = report
        elif self._last and report.number == self._last.report.number:
            unspent = report.reserved - (self._charged - self._last.charged)
            self._granted = max(self._granted if now < self._granted_until else 0, min(unspent, self._room(now)))
            self._granted_until, self._awaits_echo = report.at + FRESH_FOR, False

    def _lacks_grant(self, now: float) -> bool:
        return self._want is not None and (now >= self._granted_until or self._granted < self._want.amount)

    def _room(self, now: float) -> float:
        """Returns what is neither spent, nor reserved by another, nor needed for a call that goes before ours."""
        self._others = {name: each for name, each in self._others.items() if now < each.at + MINUTE + FRESH_FOR}
        taken = self.used(now)
        for other in self._others.values():
            want = other.want if now < other.at + FRESH_FOR else None
            goes_first = want and not (self._want and _rank(self._want) > _rank(want))
            taken += max(other.reserved, want.amount if want and goes_first else 0)
        return max(0.0, CEILING * self.limit - taken)

    def _gives_way(self, own: Want, now: float) -> bool:
        """Says whether a higher priority waits elsewhere. A lower one still gets the least share of any queue."""
        wants = (other.want for other in self._others.values() if now < other.at + FRESH_FOR)
        is_owed = (now - own.since) * LEAST_SHARE * self._rate >= own.amount
        return not is_owed and any(want and want.priority > own.priority for want in wants)

    def _refill(self, now: float) -> None:
        level = self._level + self._rate * max(0.0, now - self._level_at)
        self._level, self._level_at = max(-self.limit, min(BURST * self.limit, level)), now


def _rank(want: Want) -> tuple[int, float]:
    return want.priority, -want.since

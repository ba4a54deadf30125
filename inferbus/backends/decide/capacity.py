"""Finds how many calls at once a model server is worth: `concurrency: auto`.

While the limit is in full use, throughput is the limit over the mean latency. The finder measures that
at its setting, then a step above or below, and keeps the step if it paid. It needs no idea of an
unloaded latency, so it follows a model that gets faster or slower, and a server that others share.
"""

from dataclasses import dataclass
from math import ceil, inf

from inferbus.config.step import MOST_AUTO_CALLS

FIRST = 4
STEP = 1.25
WORTH_MORE = 0.22  # a step up must bring this share of what it would on an idle server
WORTH_LESS = 0.13  # a step down may cost this share of what it would on an idle server
LEAST_CALLS, LEAST_SECONDS = 12, 0.15  # of one measurement
LOSS_ALLOWED = 0.025  # after a step that cost throughput, it stays at the setting until the loss is this share
CEILING_KEPT = 40  # measurements for which a limit that was refused is not tried again


@dataclass(slots=True)
class _Measurement:
    began: float
    skipped: int = 0
    calls: int = 0
    full: int = 0
    requests: int = 0
    seconds: float = 0.0


class CapacityFinder:
    def __init__(self) -> None:
        self.limit = self._setting = FIRST
        self._rate = 0.0  # at the setting
        self._step = 2.0
        self._rest = 0
        self._ceiling, self._ceiling_left = inf, 0
        self._seen = _Measurement(-inf)

    def observe(self, started: float, now: float, requests: int, *, full: bool) -> None:
        """Learns from a call that succeeded. `full` says whether the limit was in full use."""
        seen = self._seen
        if started <= seen.began:
            return
        if seen.skipped < self.limit // 2:  # the first calls met the queue that the last limit left
            seen.skipped += 1
            return
        seen.calls += 1
        seen.full += full
        seen.requests += requests
        seen.seconds += now - started
        if seen.calls >= max(LEAST_CALLS, self.limit) and now - seen.began >= LEAST_SECONDS:
            if seen.full > seen.calls * 0.7:
                self._judge(self.limit * seen.requests / max(seen.seconds, 1e-9))
            else:
                self.limit, self._rest = self._setting, 1  # with so little to do, nothing can be learnt
            self._seen = _Measurement(now)

    def overloaded(self, in_flight: int, now: float) -> None:
        self._ceiling, self._ceiling_left = min(self.limit, in_flight), CEILING_KEPT
        self.limit = self._setting = max(1, min(self._setting, int(self._ceiling / STEP)))
        self._step, self._rest = STEP, 1
        self._seen = _Measurement(now)

    def _judge(self, rate: float) -> None:
        self._ceiling_left -= 1
        if self.limit == self._setting:
            changed = abs(rate - self._rate) > self._rate * (STEP - 1)
            self._rate, self._rest = rate, 0 if changed else self._rest - 1
        elif self._paid(rate):
            self._setting, self._rate = self.limit, rate
        else:
            self._step = 1 / STEP if self._step > 1 else STEP
            self._rest = max(1, int((1 - rate / self._rate) / LOSS_ALLOWED))
        self.limit = self._setting if self._rest > 0 else self._trial()

    def _paid(self, rate: float) -> bool:
        share = (rate / self._rate - 1) / (self.limit / self._setting - 1)
        if self._step > STEP and share < 0.85:
            self._step = STEP  # near the knee, another doubling would flood the server
        return share >= WORTH_MORE if self.limit > self._setting else share <= WORTH_LESS

    def _trial(self) -> int:
        above = min(ceil(self._setting * self._step), MOST_AUTO_CALLS)
        if self._ceiling_left > 0:
            above = min(above, (self._setting + int(self._ceiling)) // 2)
        if self._step > 1 and above > self._setting:
            return above
        self._step = 1 / STEP if self._setting > 1 else STEP
        return max(1, int(self._setting / STEP))

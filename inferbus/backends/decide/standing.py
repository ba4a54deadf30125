"""What a variant's latest answers say of it: how long it takes, and whether it is stalled or broken. No I/O."""

from collections.abc import Sequence
from math import inf

from inferbus.backends.decide.latency import Latency
from inferbus_schemas.result import MAIN, Timing

LEAST_PATIENCE_MS, PATIENT_CALLS = 2000, 5  # a canary whose calls are all taken and end no sooner is as good as down
CROWDED_MS = 30_000
FAILURES_TO_BREAK = 3


class Standing:
    def __init__(self) -> None:
        self._latency = Latency()
        self._last_call = 0, 0  # its start and its end
        self._answered_ms = 0  # or when it last had a call to spare
        self._crowded_ms = -inf
        self._failures_left = 1  # before it counts as broken. One is enough until it has served a request.

    @property
    def is_broken(self) -> bool:
        """Whether it fails what it gets, even if it blames the requests."""
        return self._failures_left <= 0

    def served(self, timings: Sequence[Timing], now_ms: int) -> None:
        self._answered_ms, self._failures_left = now_ms, FAILURES_TO_BREAK
        call = min([timing.start_ms for timing in timings]), max([timing.end_ms for timing in timings])
        size = max([timing.batch_size for timing in timings])
        if size == 1 or (size and call != self._last_call):  # the requests of one batch count once
            self._last_call = call
            self._latency.observe(size, call[1] - call[0], 0, call[1])

    def failed(self) -> None:
        self._failures_left -= 1

    def crowded(self, now_ms: int) -> None:
        """Notes that its waiting requests take up too much of the memory."""
        self._crowded_ms = now_ms

    def typical_ms(self, size: int, now_ms: int) -> float:
        return self._latency.typical(size, now_ms)

    def why_stalled(self, main: "Standing", now_ms: int, *, has_room: bool) -> str | None:
        """Returns why no request should wait for a call of this canary, if there is a reason."""
        if has_room:
            self._answered_ms = now_ms
        usual_ms = max([end_ms - start_ms for start_ms, end_ms in (self._last_call, main._last_call)])
        if now_ms - self._answered_ms > max(LEAST_PATIENCE_MS, PATIENT_CALLS * usual_ms):
            return "all its calls are taken, and none ends"
        is_crowded = now_ms - self._crowded_ms < CROWDED_MS
        return f"it cannot keep up with its share, so {MAIN} serves the excess" if is_crowded else None

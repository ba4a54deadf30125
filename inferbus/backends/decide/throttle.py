"""When a call may start: within `concurrency` and the cap on rate, and less often after an overload."""

from inferbus.backends.decide.capacity import CapacityFinder


class Throttle:
    def __init__(self, concurrency: int, calls_per_second: float | None = None) -> None:
        self._spacing = 1 / calls_per_second if calls_per_second else 0.0
        self._concurrency = concurrency
        self.limit = float(concurrency)
        self.in_flight = 0
        self.held_until = 0.0
        self._cut_at = -1.0

    def has_room(self, now: float) -> bool:
        return self.in_flight + 1 <= self.limit and now >= self.held_until

    def started(self, now: float) -> None:
        self.in_flight += 1
        if self._spacing:
            # From the planned time, so that a timer which fires a little late does not lower the rate.
            self.held_until = max(self.held_until, now - 0.005) + self._spacing

    def succeeded(self, started: float, now: float, requests: int) -> None:
        if self.limit < self._concurrency:
            self.limit = min(self._concurrency, self.limit + 1 / self.limit)

    def overloaded(self, started: float, now: float) -> None:
        # Calls that began before the last cut say nothing about the new limit.
        if started > self._cut_at:
            self._cut(now)
            self._cut_at = now

    def close_slot(self) -> None:
        """Keeps a refused call's slot from the next in line, which would spend its attempt on the same full queue."""
        if self.in_flight + 1 > self.limit:
            self.limit = max(1.0, self.limit - 1)

    def timed_out(self, started: float, now: float) -> None:
        """Notes a call that timed out. A limit that the operator has set is left as it is."""

    def hold(self, until: float) -> None:
        self.held_until = max(self.held_until, until)

    def _cut(self, now: float) -> None:
        self.limit = max(1.0, min(self.limit, self.in_flight) / 2)


class AutoThrottle(Throttle):
    def __init__(self, calls_per_second: float | None = None) -> None:
        self._finder = CapacityFinder()
        super().__init__(self._finder.limit, calls_per_second)

    def succeeded(self, started: float, now: float, requests: int) -> None:
        self._finder.observe(started, now, requests, full=self.in_flight >= self.limit)
        self.limit = self._finder.limit

    def timed_out(self, started: float, now: float) -> None:
        self.overloaded(started, now)

    def _cut(self, now: float) -> None:
        self._finder.overloaded(self.in_flight, now)
        self.limit = self._finder.limit

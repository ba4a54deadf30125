"""How many calls may run at once: `concurrency`, or fewer after the server says that it is overloaded."""


class Throttle:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self.limit = float(concurrency)
        self.in_flight = 0
        self.held_until = 0.0
        self._cut_at = -1.0

    def has_room(self, now: float) -> bool:
        return self.in_flight + 1 <= self.limit and now >= self.held_until

    def succeeded(self) -> None:
        if self.limit < self._concurrency:
            self.limit = min(self._concurrency, self.limit + 1 / self.limit)

    def overloaded(self, started: float, now: float) -> None:
        # Calls that began before the last cut say nothing about the new limit.
        if started > self._cut_at:
            self.limit = max(1.0, min(self.limit, self.in_flight) / 2)
            self._cut_at = now

    def hold(self, until: float) -> None:
        self.held_until = max(self.held_until, until)

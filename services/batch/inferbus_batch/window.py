"""How many requests a job keeps in flight. No I/O.

Too few leave the model idle. Too many wait in Kafka, and a deadline runs while they do. So the window
grows until requests begin to wait, and then holds the wait near a target.
"""


class Window:
    def __init__(self, least: int, most: int, target_wait_ms: float) -> None:
        self._least, self._most = min(least, most), most
        self._target_wait_ms = target_wait_ms
        self._size = float(self._least)
        self._growth = 1.0  # doubling, until the first cut
        self._results_until_cut = 0

    @property
    def size(self) -> int:
        return int(self._size)

    def observe(self, results: int, waited_ms: float, in_flight: int) -> None:
        self._results_until_cut -= results
        if waited_ms <= self._target_wait_ms:
            if in_flight >= self._size / 2:  # a window that is not in use has shown nothing
                self._size = min(self._most, self._size + results * self._growth)
        elif self._results_until_cut <= 0:
            self._results_until_cut = in_flight  # those were sent before this cut
            self._size = max(self._least, self._size * max(0.5, self._target_wait_ms / waited_ms))
            self._growth = 0.1

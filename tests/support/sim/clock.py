"""An event loop whose time passes only when every task waits, so that minutes take milliseconds."""

import asyncio
import selectors
import sys
import time

STEP = 1e-6  # no two readings of a real clock are equal


class FakeClockLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = 1000.0
        self._epoch_ns = (int(time.time()) - 1000) * 10**9  # whole seconds, so that times round alike in every run
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        self._now += STEP
        return self._now

    def time_ns(self):
        return self._epoch_ns + int(self._now * 1e9)

    def take_over_clocks(self, monkeypatch):
        """Both of the product's clocks show this loop's time, until the patches are undone."""
        monkeypatch.setattr(time, "time_ns", self.time_ns)
        for name, module in list(sys.modules.items()):
            if name.startswith("inferbus") and vars(module).get("monotonic") is time.monotonic:
                monkeypatch.setattr(module, "monotonic", self.time)

    def _skip(self, seconds):
        assert seconds is not None, "every task waits, and no timer will wake one"
        self._now += seconds
        return []

"""SIGHUP, which asks a service to read its config again."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class HangUps:
    """Counts the signals that this process gets from now on, and one that its parent sent while it was starting."""

    def __init__(self) -> None:
        self.count = 0
        signal.signal(signal.SIGHUP, self._hear)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def _hear(self, *_: object) -> None:
        self.count += 1


@contextmanager
def holding_hang_ups() -> Iterator[None]:
    """A child that is started within this is not ended by a SIGHUP that comes before it is ready for one."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

"""Writes to standard error without ever waiting long, since a pipe that nobody reads would stop the whole service."""

import os
import select
from contextlib import suppress

PATIENCE_MS = 200  # for a reader that is only slow


class StandardError:
    def __init__(self) -> None:
        self._dropped = 0  # bytes, since the last that were written

    def write(self, text: str) -> None:
        self.write_bytes(text.encode(errors="backslashreplace"))

    def write_bytes(self, data: bytes) -> None:
        with suppress(OSError):  # its reader has gone
            if self._dropped and _has_room(0):
                os.write(2, f"\n({self._dropped:,} bytes are missing, since standard error was not read)\n".encode())
                self._dropped = 0
            while data and not self._dropped and _has_room(PATIENCE_MS):
                data = data[os.write(2, data[: select.PIPE_BUF]) :]
            self._dropped += len(data)

    def flush(self) -> None:
        """Nothing is buffered."""


def _has_room(patience_ms: int) -> bool:
    return bool(select.select([], [2], [], patience_ms / 1000)[1])


STDERR = StandardError()

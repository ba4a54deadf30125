"""Child processes that never outlive their parent."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from inferbus.errors import InferbusError
from inferbus.runtime.hangup import holding_hang_ups


class Child:
    """A process that is told to stop when this one ends, even by SIGKILL."""

    def __init__(self, arguments: Sequence[str], *, with_offspring: bool = False, **options: Any) -> None:
        """With `with_offspring`, it is then killed, and so is whatever it has started."""
        # Sessions of their own keep Ctrl-C from reaching them, so that they stop in the right order.
        self.process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        # The tether's read returns only when our end of the pipe closes.
        self._tether = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                'read _; kill -s KILL -- "-$0"' if with_offspring else 'read _; kill "$0"',
                str(self.process.pid),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def wait(self, seconds: float) -> None:
        """Returns when it has ended, or the time is up."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def stop(self, grace: float) -> None:
        self.process.terminate()
        try:
            self.wait(grace)
        finally:
            self.process.kill()
            self.process.wait()
            self._tether.kill()
            self._tether.__exit__(None, None, None)  # closes its pipe and reaps it, however often it is asked


class Children:
    """Processes that run together and stop together."""

    def __init__(self, grace: float) -> None:
        self.grace = grace
        self._children: dict[str, Child] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        for child in self._children.values():
            child.process.terminate()
        for child in self._children.values():
            child.stop(self.grace)

    def start(self, label: str, *arguments: str, **options: Any) -> Child:
        self._children[label] = Child(arguments, **options)
        return self._children[label]

    def start_inferbus(self, label: str, *arguments: str, **options: Any) -> Child:
        with holding_hang_ups():
            return self.start(label, sys.executable, "-P", "-m", "inferbus", *arguments, **options)

    def hang_up(self) -> None:
        """Asks each to read its config again."""
        for child in self._children.values():
            child.process.send_signal(signal.SIGHUP)

    def check(self) -> None:
        for label, child in self._children.items():
            if (status := child.process.poll()) is not None:
                raise InferbusError(f"{label} ended with status {status}; its own message says why")


def environment_without_settings() -> dict[str, str]:
    """Returns the environment without inferbus's settings, for a child that is given its whole config."""
    return {name: value for name, value in os.environ.items() if not name.startswith("INFERBUS_")}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port(wanted: int = 0) -> int:
    """Raises OSError if the wanted port is taken."""
    with socket.create_server(("127.0.0.1", wanted)) as listener:
        # A connection that has just closed keeps the system from handing the port out again for a minute.
        # A server may still bind it, whichever kind of reuse it asks for.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return int(listener.getsockname()[1])

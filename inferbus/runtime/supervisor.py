"""Keeps services running: one that dies after a good start is started again."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from inferbus.errors import InferbusError
from inferbus.runtime.processes import Child, Children

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
STEADY_AFTER = 60.0

_STARTED_FILE = "_INFERBUS_STARTED_FILE"


def say_started() -> None:
    """Tells the supervisor, if there is one, that this service's settings and functions have proved usable."""
    if path := os.environ.get(_STARTED_FILE):
        Path(path).touch()


def next_wait(last_wait: float, ran_for: float) -> float:
    """How long to wait before starting something again."""
    return FIRST_WAIT if ran_for >= STEADY_AFTER else min(max(2 * last_wait, FIRST_WAIT), LONGEST_WAIT)


@dataclass
class _Service:
    label: str
    arguments: Sequence[str]
    started_file: Path
    child: Child | None = None
    start_at: float = 0.0
    wait: float = 0.0


def supervise(children: Children, services: Mapping[str, Sequence[str]], *checks: Callable[[], None]) -> NoReturn:
    """Ends only by raising: when a service fails before its first good start, or when a check fails."""
    with tempfile.TemporaryDirectory(prefix="inferbus-up-") as folder:
        kept = [_Service(label, each, Path(folder, str(n))) for n, (label, each) in enumerate(services.items())]
        is_starting = True
        try:
            while True:
                for service in kept:
                    _keep_running(children, service, time.monotonic())
                for check in checks:
                    check()
                if is_starting and all(service.started_file.exists() for service in kept):
                    is_starting = False
                    print("Everything has started. Ctrl-C stops it.", file=sys.stderr, flush=True)
                time.sleep(0.2)
        finally:
            children.stop()  # while they can still touch their files


def _keep_running(children: Children, service: _Service, now: float) -> None:
    if service.child is None:
        if now >= service.start_at:
            environment = os.environ | {_STARTED_FILE: str(service.started_file)}
            service.child = children.start_inferbus(service.label, *service.arguments, env=environment)
        return
    if (status := service.child.process.poll()) is None:
        return
    if status >= 0 and not service.started_file.exists():
        raise InferbusError(f"{service.label} ended with status {status}; its own message says why")
    service.child.stop(0)
    wait = next_wait(service.wait, now - service.start_at)
    service.child, service.start_at, service.wait = None, now + wait, wait
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    print(f"{service.label} {how}; starting it again in {wait:g}s", file=sys.stderr, flush=True)

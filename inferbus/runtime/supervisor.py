"""Keeps services running: one that dies after a good start is started again."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferbus.errors import InferbusError
from inferbus.runtime.processes import Child, Children

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
STEADY_AFTER = 60.0

_STARTED_FILE = "_INFERBUS_STARTED_FILE"


def say_started() -> None:
    """Tells the supervisor, if there is one, that this service's settings and functions have proved usable."""
    if path := os.environ.get(_STARTED_FILE):
        Path(path).touch()


def is_supervised() -> bool:
    return _STARTED_FILE in os.environ


def next_wait(last_wait: float, ran_for: float) -> float:
    """Returns how long to wait before starting something again."""
    return FIRST_WAIT if ran_for >= STEADY_AFTER else min(max(2 * last_wait, FIRST_WAIT), LONGEST_WAIT)


@dataclass
class _Service:
    label: str
    arguments: Sequence[str]
    started_file: Path
    is_late: bool  # it came with a change of the config, so its failure must not stop the others
    child: Child | None = None
    start_at: float = 0.0
    wait: float = 0.0


class Supervisor:
    def __init__(self, children: Children, folder: Path) -> None:
        """`folder` is for the files by which services say that they have started."""
        self._children, self._folder = children, folder
        self._services: dict[str, _Service] = {}
        self._leaving: list[Child] = []
        self._count = 0
        self._is_starting = True

    def want(self, services: Mapping[str, Sequence[str]]) -> None:
        """Runs those services from now on, by their labels, and drains any other."""
        is_late = self._count > 0
        for label in self._services.keys() - services.keys():
            if child := self._services.pop(label).child:
                print(f"Stopping {label}, which has left the config.", file=sys.stderr, flush=True)
                child.process.terminate()
                self._leaving.append(child)
        for label, arguments in services.items():
            if label not in self._services:
                self._count += 1
                self._services[label] = _Service(label, arguments, self._folder / str(self._count), is_late)

    def restart(self, label: str) -> None:
        if (service := self._services.get(label)) and service.child:
            service.child.process.terminate()

    def check(self) -> None:
        """Starts what is not running. It raises if one of the first services fails before its first good start."""
        for child in [each for each in self._leaving if each.process.poll() is not None]:
            child.stop(0)
            self._leaving.remove(child)
        for service in self._services.values():
            _keep_running(self._children, service, time.monotonic())
        if self._is_starting and all(service.started_file.exists() for service in self._services.values()):
            self._is_starting = False
            print("Everything has started. Ctrl-C stops it.", file=sys.stderr, flush=True)


def _keep_running(children: Children, service: _Service, now: float) -> None:
    if service.child is None:
        if now >= service.start_at:
            environment = os.environ | {_STARTED_FILE: str(service.started_file)}
            service.child = children.start_inferbus(service.label, *service.arguments, env=environment)
        return
    if (status := service.child.process.poll()) is None:
        return
    if status >= 0 and not (service.is_late or service.started_file.exists()):
        raise InferbusError(f"{service.label} ended with status {status}; its own message says why")
    service.child.stop(0)
    wait = next_wait(service.wait, now - service.start_at)
    service.child, service.start_at, service.wait = None, now + wait, wait
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    print(f"{service.label} {how}; starting it again in {wait:g}s", file=sys.stderr, flush=True)

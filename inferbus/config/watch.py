"""Notices that a config file, or a file that it refers to, has changed and has been written whole."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from math import inf
from pathlib import Path
from time import monotonic

from inferbus.config.changes import Snapshot
from inferbus.config.load import find_file
from inferbus.config.settings import Config
from inferbus.config.source import read_file
from inferbus.errors import ConfigError, InferbusError
from inferbus.runtime.files import is_being_written, stamp_of
from inferbus.runtime.hangup import HangUps
from inferbus.runtime.waits import to_next_tick

log = logging.getLogger(__name__)

INTERVAL, IDLE_INTERVAL = 0.25, 0.5
SETTLED_AFTER = 1.0  # for a file that is written in several goes
RETRY_INTERVAL = 5.0  # a config may be wrong only for lack of a file, which is then not known and not watched


class ConfigWatcher:
    """It takes SIGHUP for itself, so make it in the main thread."""

    def __init__(self, file: str | None, load: Callable[[], Config]) -> None:
        self.hang_ups = HangUps()
        path = find_file(file)
        self._path, self._load = path if path and path.is_file() else None, load
        self._stamps = self._stamps_of(())  # before it is read, or a change meanwhile would be missed
        self.snapshot = Snapshot(load())
        self._stamps = self._stamps_of(self.snapshot.files) | self._stamps
        self._due, self._hang_ups_seen = inf, 0
        self.refusal: str | None = None  # why the file that is there now cannot be read

    def poll(self) -> Snapshot | None:
        """Returns the config if it has been read again. A wrong one is logged, and gives nothing."""
        if self._hang_ups_seen < (count := self.hang_ups.count):
            self._hang_ups_seen, self._due, self.refusal = count, 0.0, None
            self._stamps = self._stamps_of(self._stamps)
            if not self._path:
                log.warning("SIGHUP changes nothing, since there is no config file to read again")
        elif self.snapshot.config.watch:
            self._look(self._stamps)
        if not self._path or monotonic() < self._due or any(map(is_being_written, self._stamps)):
            return None
        try:
            snapshot = self._read(self._path)
        except Exception as error:
            self._refuse(error)
            return None
        is_asked = not self._due
        if is_asked:
            self._stamps = self._stamps_of(snapshot.files) | self._stamps
        if self._look(snapshot.files) and not is_asked:
            return None
        self.snapshot, self.refusal, self._due = snapshot, None, inf
        return snapshot

    async def changes(self) -> AsyncIterator[Snapshot]:
        while True:
            await asyncio.sleep(to_next_tick(IDLE_INTERVAL if self._due == inf else INTERVAL))
            if snapshot := await asyncio.to_thread(self.poll):
                yield snapshot

    def _read(self, path: Path) -> Snapshot:
        if not read_file(path).values:
            raise ConfigError(f"{path} is empty")
        return Snapshot(self._load())

    def _refuse(self, error: Exception) -> None:
        is_foreseen = isinstance(error, InferbusError)
        if self.refusal != (refusal := str(error) if is_foreseen else repr(error)):
            log.error("the changed config is refused, and the old one goes on: %s", refusal, exc_info=not is_foreseen)
        self.refusal, self._due = refusal, monotonic() + RETRY_INTERVAL if self.snapshot.config.watch else inf

    def _look(self, files: Iterable[Path]) -> bool:
        """Says whether those files differ from the ones last seen. If so, they must settle before they are read."""
        before, self._stamps = self._stamps, self._stamps_of(files)
        if self._stamps != before:
            self._due = monotonic() + SETTLED_AFTER
        return self._stamps != before

    def _stamps_of(self, files: Iterable[Path]) -> dict[Path, object]:
        return {path: stamp_of(path) for path in (self._path, *files) if path}

"""A worker's ledger: rows wait on its disk, and go to the store in parts.

A checkpoint names a set of parts, and the offsets from which all that is not in them can be read again. A run writes
only parts with its own name, so every checkpoint stays true whatever a replaced worker goes on doing.
"""

import hashlib
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from typing import IO, Any

from inferbus.jobs.files import PIECE, FileStore
from inferbus_batch.ledger import SavedRow
from inferbus_schemas.batches import Checkpoint
from inferbus_schemas.result import Usage

OUTPUT, ERROR = "output", "error"


def folder_of(job_id: str) -> str:
    return f"parts/{job_id}"


class Parts:
    def __init__(self, store: FileStore, job_id: str, run: str, total: int, saved: Checkpoint) -> None:
        self._store, self._folder, self._run = store, folder_of(job_id), run
        # Every run gives a line the same request id, so that it knows the results of the runs before it.
        self._facts = {"token": hashlib.sha256(job_id.encode()).hexdigest()[:12], "offsets": saved.results}
        self._done, self._failed, self._parts = bytearray(total), saved.failed, dict(saved.parts)
        for start, stop in saved.done:
            self._done[start:stop] = b"\1" * (stop - start)
        self._spools: dict[str, IO[bytes]] = {}
        self.unstored_bytes = 0

    def fact(self, name: str) -> Any:
        return self._facts.get(name)

    def had(self, position: int) -> bool:
        return position < len(self._done) and self._done[position] == 1

    def counts(self) -> tuple[int, int]:
        return self._done.count(1), self._failed

    def save(self, rows: Iterable[SavedRow] = (), **facts: Any) -> None:
        self._facts |= facts
        for position, error, text in rows:
            if (kind := ERROR if error else OUTPUT) not in self._spools:
                self._spools[kind] = tempfile.TemporaryFile()  # noqa: SIM115
            self.unstored_bytes += self._spools[kind].write(text + b"\n")
            self._done[position] = 1
            self._failed += bool(error)

    async def store(self, requests: dict[str, int], sent: int, usage: Usage) -> Checkpoint:
        """Stores the rows that have been saved until now, and returns their checkpoint."""
        spools, self._spools, self.unstored_bytes = self._spools, {}, 0
        done = [run.span() for run in re.finditer(b"\1+", self._done)]
        checkpoint = Checkpoint(dict(self.fact("offsets")), requests, sent, done, {}, self._failed, usage)
        for kind, spool in spools.items():
            with spool:
                number = self._parts.get(series := f"{self._run}.{kind}", 0)
                await self._store.write(f"{self._folder}/{series}.{number}", _pieces_of(spool))
                self._parts[series] = number + 1
        checkpoint.parts = dict(self._parts)
        return checkpoint

    def has(self, kind: str) -> bool:
        return any(series.endswith(kind) for series in self._parts)

    async def joined(self, kind: str) -> AsyncIterator[bytes]:
        for series, count in self._parts.items():
            for number in range(count if series.endswith(kind) else 0):
                path = f"{self._folder}/{series}.{number}"
                async for piece in self._store.pieces(path, await self._store.size(path)):
                    yield piece

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()


async def _pieces_of(spool: IO[bytes]) -> AsyncIterator[bytes]:
    spool.seek(0)
    while piece := spool.read(PIECE):
        yield piece

"""A job's finished rows, kept in SQLite until they become its output. Format 2.

Rows and the result topic's offsets are saved in one transaction, so after a crash the job reads on
from exactly where its rows end. An entry with a `count` is a run of good rows that follow one another, as a
MessagePack list in a zstd frame. One without is a single row as it is, which is all that format 1 had.
"""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from msgspec import msgpack

from inferbus.errors import InferbusError
from inferbus.payload.compression import zstd

SavedRow = tuple[int, str | None, bytes]  # its position, the gist of its error, and its text

FORMAT = 2
BATCH_BYTES = 2**20

# What makes each format of the one before it.
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS rows (position INTEGER PRIMARY KEY, error TEXT, row BLOB NOT NULL);
    """,
    """
    ALTER TABLE rows ADD COLUMN count INTEGER;
    INSERT INTO facts SELECT 'migrated', 'true' FROM rows LIMIT 1;
    """,
)


class Ledger(Protocol):
    """What a running job needs of the place where its rows are kept."""

    def fact(self, name: str) -> Any: ...

    def save(self, rows: Iterable[SavedRow] = (), **facts: Any) -> None: ...

    def had(self, position: int) -> bool: ...

    def counts(self) -> tuple[int, int]: ...


class JobLedger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._had, self._lacks = range(0), range(0)

    def fact(self, name: str) -> Any:
        found = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else None

    def save(self, rows: Iterable[SavedRow] = (), **facts: Any) -> None:
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?)", _entries(rows))
            self._database.executemany(
                "REPLACE INTO facts VALUES (?, ?)", [(k, json.dumps(v)) for k, v in facts.items()]
            )

    def start_afresh(self, **facts: Any) -> None:
        self._database.execute("DELETE FROM rows")
        self._database.execute("DELETE FROM facts")
        self.save(token=secrets.token_hex(6), **facts)

    def forget_failures(self) -> None:
        """Forgets the failed rows, and takes a new token, so that the old failures on the topic are not taken for new
        results.
        """
        self._database.execute("DELETE FROM rows WHERE error IS NOT NULL")
        self.save(token=secrets.token_hex(6), offsets=None, exported=False)

    def had(self, position: int) -> bool:
        """Says whether the ledger has a row.

        Quick when asked in order. It may miss rows that were saved after a position before them was asked for.
        """
        if position not in self._lacks and position not in self._had:
            ask = self._database.execute
            before = "SELECT position, position + coalesce(count, 1) FROM rows WHERE position <= ? ORDER BY 1 DESC"
            self._had = range(*ask(f"{before} LIMIT 1", (position,)).fetchone() or (0, 0))
            (following,) = ask("SELECT min(position) FROM rows WHERE position > ?", (position,)).fetchone()
            self._lacks = range(self._had.stop, following or 2**62)
        return position in self._had

    def counts(self) -> tuple[int, int]:
        """Returns all rows, and those that failed."""
        total, failed = self._database.execute("SELECT total(coalesce(count, 1)), count(error) FROM rows").fetchone()
        return int(total), failed

    def commonest_errors(self, most: int) -> list[tuple[str, int]]:
        query = "SELECT error, count(*) FROM rows WHERE error IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
        return self._database.execute(query, (most,)).fetchall()

    def rows(self) -> Iterator[bytes]:
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[bytes]]:
        """Yields all rows, in order."""
        batch, size = [], 0
        for entry in self._database.execute("SELECT row, count FROM rows ORDER BY position"):
            batch += (rows := _rows_in(*entry))
            if (size := size + sum(map(len, rows))) >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def last_row(self) -> bytes | None:
        entry = self._database.execute("SELECT row, count FROM rows ORDER BY position DESC LIMIT 1").fetchone()
        return _rows_in(*entry)[-1] if entry else None


def _entries(rows: Iterable[SavedRow]) -> Iterator[tuple[int, str | None, bytes, int | None]]:
    runs: dict[int, list[bytes]] = {}
    run, following = list[bytes](), -1
    for position, error, text in sorted(rows):
        if error:
            yield position, error, text, None
            continue
        if position != following:
            run = runs[position] = []
        run.append(text)
        following = position + 1
    for first, run in runs.items():
        yield first, None, zstd.compress(msgpack.encode(run), 1), len(run)


def _rows_in(data: bytes, count: int | None) -> list[bytes]:
    return msgpack.decode(zstd.decompress(data), type=list[bytes]) if count else [data]


@contextmanager
def open_ledger(path: Path) -> Iterator[JobLedger]:
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            # The lock is held until the job ends, which keeps a second job off the same output.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
            )
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise InferbusError(f"{path} was written by a newer inferbus; upgrade, or delete it to start again")
            database.executescript(f"BEGIN; {''.join(_MIGRATIONS[version:])} PRAGMA user_version = {FORMAT}; COMMIT")
            yield JobLedger(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
            raise InferbusError(f"another job is using {path}; wait for it, or choose another output") from None
        raise InferbusError(f"cannot use the job's ledger {path}: {error}") from None

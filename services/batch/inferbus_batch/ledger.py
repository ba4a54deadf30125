"""A job's finished rows, kept in SQLite until they become its output. Format 1.

Rows and the result topic's offsets are saved in one transaction, so after a crash the job reads on
from exactly where its rows end.
"""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from inferbus.errors import InferbusError

FORMAT = 1
PAGE = 4096

_TABLES = f"""
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS rows (position INTEGER PRIMARY KEY, error TEXT, row BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
"""


class SavedRow(NamedTuple):
    position: int
    error: str | None
    text: bytes


class JobLedger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._page, self._on_page = -1, set[int]()

    def fact(self, name: str) -> Any:
        found = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else None

    def save(self, rows: Iterable[SavedRow] = (), **facts: Any) -> None:
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)", rows)
            self._database.executemany(
                "REPLACE INTO facts VALUES (?, ?)", [(k, json.dumps(v)) for k, v in facts.items()]
            )

    def start_afresh(self, **facts: Any) -> None:
        self._database.execute("DELETE FROM rows")
        self._database.execute("DELETE FROM facts")
        self.save(token=secrets.token_hex(6), **facts)

    def forget_failures(self) -> None:
        """With a new token, so that the old failures, still on the topic, are not taken for new results."""
        self._database.execute("DELETE FROM rows WHERE error IS NOT NULL")
        self.save(token=secrets.token_hex(6), offsets=None, exported=False)

    def had(self, position: int) -> bool:
        """Quick when asked in order. It may miss rows saved since its page was read."""
        if position // PAGE != self._page:
            self._page = position // PAGE
            query = "SELECT position FROM rows WHERE position BETWEEN ? AND ?"
            self._on_page = {
                at for (at,) in self._database.execute(query, (self._page * PAGE, (self._page + 1) * PAGE))
            }
        return position in self._on_page

    def counts(self) -> tuple[int, int]:
        """All rows, and those that failed."""
        total, failed = self._database.execute("SELECT count(*), count(error) FROM rows").fetchone()
        return total, failed

    def commonest_errors(self, most: int) -> list[tuple[str, int]]:
        query = "SELECT error, count(*) FROM rows WHERE error IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
        return self._database.execute(query, (most,)).fetchall()

    def rows(self) -> Iterator[bytes]:
        return (text for (text,) in self._database.execute("SELECT row FROM rows ORDER BY position"))


@contextmanager
def open_ledger(path: Path) -> Iterator[JobLedger]:
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            # The lock is held until the job ends, which keeps a second job off the same output.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
            )
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise InferbusError(f"{path} was written by a newer inferbus; upgrade, or delete it to start again")
            database.executescript(_TABLES)
            yield JobLedger(database)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise InferbusError(f"another job is using {path}; wait for it, or choose another output") from None
        raise InferbusError(f"cannot use the job's ledger {path}: {error}") from None

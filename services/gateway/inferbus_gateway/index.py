"""Where in the topics each id has a record. It is a cache on disk, made anew at each start."""

import sqlite3
from collections.abc import Collection, Iterable, Mapping

from inferbus.kafka.records import Position, TopicPartition
from inferbus.requester.history import Entry

SWEEP_ROWS = 5000
_ALL = 2**63  # past every offset

# An id, its partition's number, its offset, and then an entry's other fields.
Row = tuple[str, int, int, int, str, bytes | None, bytes | None, bytes | None, bool]


class Index:
    def __init__(self) -> None:
        # With no name, SQLite keeps it in a temporary file that is gone when the process is.
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;"
            "CREATE TABLE records (id TEXT, place INT, offset INT, at_ms INT, kind TEXT, owner BLOB, digest BLOB,"
            "reply_to BLOB, is_event INT, PRIMARY KEY (id, place, offset)) WITHOUT ROWID"
        )
        self._places: list[TopicPartition] = []
        self._numbers: dict[tuple[str, int], int] = {}
        self._firsts: dict[int, int] = {}
        self._swept_to = ""

    def number_of(self, topic: str, partition: int) -> int:
        if (number := self._numbers.get((topic, partition))) is None:
            number = self._numbers[topic, partition] = len(self._places)
            self._places.append(TopicPartition(topic, partition))
        return number

    def add(self, rows: Iterable[Row]) -> None:
        with self._database:
            self._database.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def find(self, request_id: str) -> list[Entry]:
        query = "SELECT place, offset, at_ms, kind, owner, digest, reply_to, is_event FROM records WHERE id = ?"
        return [
            Entry(Position._make((*self._places[place], offset)), *rest)
            for place, offset, *rest in self._database.execute(query, (request_id,))
            if offset >= self._firsts.get(place, 0)
        ]

    def note_firsts(self, firsts: Mapping[TopicPartition, int]) -> None:
        """Notes each partition's first offset. What lies before it has been deleted."""
        self._firsts |= {self.number_of(*at): first for at, first in firsts.items()}

    def forget(self, topics: Collection[str]) -> None:
        """Forgets topics that have been made anew, whose offsets start again."""
        for at in [at for at in self._numbers if at[0] in topics]:
            self._firsts[self._numbers.pop(at)] = _ALL

    def sweep(self) -> bool:
        """Forgets some of what has been deleted, and says whether there is more to look at."""
        query = "SELECT id, place, offset FROM records WHERE id > ? ORDER BY id LIMIT ?"
        rows = self._database.execute(query, (self._swept_to, SWEEP_ROWS)).fetchall()
        self._swept_to = rows[-1][0] if len(rows) == SWEEP_ROWS else ""
        with self._database:
            gone = [row for row in rows if row[2] < self._firsts.get(row[1], 0)]
            self._database.executemany("DELETE FROM records WHERE id = ? AND place = ? AND offset = ?", gone)
        return bool(self._swept_to)

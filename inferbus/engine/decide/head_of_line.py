"""Notices when one request, through `ordering`, keeps its partition from being read."""

from collections.abc import Collection, Mapping

from inferbus.config.step import EngineSettings
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.kafka.records import Record, position_of
from inferbus_schemas import headers as h

KEY_PATIENCE = 5.0


class HeadOfLine:
    def __init__(self, settings: EngineSettings) -> None:
        # With `ordering: partition` nothing else could have gone anyway, so only a stuck request is news.
        self._patience = (
            settings.stuck_after if settings.ordering == "partition" else min(settings.stuck_after, KEY_PATIENCE)
        )
        self._since: dict[str, float] = {}  # by the position of each record that blocks
        self.problem: str | None = None

    def look(
        self, longest: Mapping[PartitionOffsets, tuple[Record, int]], full: Collection[PartitionOffsets], now: float
    ) -> None:
        """`longest` has the head of each partition's longest lane, and how many wait. `full` have no room for more."""
        heads = {
            position_of(head): (head, waiting)
            for partition, (head, waiting) in longest.items()
            if partition in full and 2 * waiting >= partition.pending
        }
        self._since = {position: self._since.get(position, now) for position in heads}
        first = min(self._since, key=self._since.__getitem__, default=None)
        self.problem = _words(heads[first][0]) if first and now - self._since[first] >= self._patience else None


def _words(record: Record) -> str:
    request_id, position = h.find(record.headers, h.ID), position_of(record)
    named = f"{h.as_text(request_id)!r:.100} at {position}" if request_id else position
    return (
        f"request {named} blocks its partition: those that `ordering` keeps behind it fill the memory, "
        "so no more are read until it ends. Lower `timeout`, or raise max_pending"
    )

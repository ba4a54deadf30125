"""Notices when one request, through `ordering`, keeps its partition from being read."""

from collections.abc import Collection

from inferbus.config.step import EngineSettings
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.ordering import Lanes
from inferbus.kafka.records import Record, position_of
from inferbus_schemas import headers as h

KEY_PATIENCE = 5.0


class Blockage:
    def __init__(self, settings: EngineSettings) -> None:
        # With `ordering: partition` nothing else could have gone anyway, so only a stuck request is news.
        self._patience = min(settings.stuck_after, KEY_PATIENCE) if settings.ordering == "key" else settings.stuck_after
        self._since: dict[str, float] = {}  # by the position of each record that blocks
        self.problem: str | None = None

    def look(self, lanes: Lanes, full: Collection[PartitionOffsets], now: float) -> None:
        """`full` are the partitions that have no room for more requests."""
        heads = {
            position_of(head): (head, waiting)
            for partition, (head, waiting) in lanes.longest().items()
            if partition in full and 2 * waiting >= partition.pending
        }
        self._since = {position: self._since.get(position, now) for position in heads}
        first = min(self._since, key=self._since.__getitem__, default=None)
        self.problem = _words(heads[first][0]) if first and now - self._since[first] >= self._patience else None


def _words(record: Record) -> str:
    request_id, position = h.find(record.headers, h.ID), position_of(record)
    named = f"{h.as_text(request_id)!r:.100} at {position}" if request_id else position
    key = "" if record.key is None else f", with the key {h.as_text(record.key)!r:.100},"
    return (
        f"request {named}{key} blocks its partition: those that `ordering` keeps behind it fill the memory, "
        "so no more are read until it ends. Lower `timeout`, or raise max_pending"
    )

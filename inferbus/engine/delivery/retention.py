"""Marks the requests that would be deleted by their topic's retention before their turn came, so that they are dropped.

A record is at risk once it is within a margin of its retention. The service's pace is then measured for a while, and
whatever it would not get to at that pace is marked. So an old backlog that will soon be worked off is still served.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Member, Observer
from inferbus.engine.request import Request
from inferbus.runtime.clock import epoch_ms

LEAST_MARGIN, MOST_MARGIN = 30.0, 3600.0
LONGEST_MEASURE = 300.0
LONGEST_INTERVAL, UNASSIGNED_INTERVAL = 30.0, 1.0


@dataclass(slots=True)
class _Pace:
    since: float
    served: int = 0


class Retention(Observer):
    def __init__(self, source: Source, member: Member) -> None:
        self._source = source
        self._member = member
        self._at_risk: dict[PartitionOffsets, _Pace] = {}

    def finished(self, requests: Sequence[Request]) -> None:
        for request in requests if self._at_risk else ():
            if pace := self._at_risk.get(request.partition):
                pace.served += request.record.offset >= request.partition.expired_before

    async def run(self, drop_expired: Callable[[], None]) -> None:
        while True:
            self._at_risk = {each: pace for each, pace in self._at_risk.items() if not each.revoked}
            intervals = [LONGEST_INTERVAL if self._source.partitions else UNASSIGNED_INTERVAL]
            for topic in {each.at.topic for each in self._source.partitions}:
                if retention := await self._member.retention(topic):
                    margin = margin_for(retention)
                    intervals.append(margin / 8)
                    if await self._mark(topic, retention - margin, margin / 4):
                        drop_expired()
            await asyncio.sleep(min(intervals))

    async def _mark(self, topic: str, risky_age: float, patience: float) -> bool:
        """Marks the records of that age which would not be served within `patience`, and says whether there are any."""
        partitions = {each.at: each for each in self._source.partitions if each.at.topic == topic}
        safe_offsets = await self._member.offsets_at(list(partitions), epoch_ms() - round(risky_age * 1000))
        now, has_marked = monotonic(), False
        for at, first_safe in (safe_offsets or {}).items():
            partition = partitions[at]
            oldest = partition.oldest if partition.pending else partition.next_offset
            if oldest is None or oldest >= first_safe:
                self._at_risk.pop(partition, None)
                continue
            pace = self._at_risk.setdefault(partition, _Pace(now))
            if now - pace.since >= min(patience, LONGEST_MEASURE):
                self._at_risk[partition] = _Pace(now)
                if (first_kept := first_safe - int(pace.served / (now - pace.since) * patience)) > oldest:
                    partition.expired_before, has_marked = max(partition.expired_before, first_kept), True
        return has_marked


def margin_for(retention: float) -> float:
    """Returns how many seconds before its retention ends a record is at risk."""
    return min(max(retention / 10, LEAST_MARGIN), retention / 2, MOST_MARGIN)

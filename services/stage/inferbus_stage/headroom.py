"""How many rescored events the later stages can take, with no more waiting there than keeps their models busy.

Between reports, a stage is taken to serve at the rate that it has reported. That rate may be an old model's, so what
is sent may at most double from one report to the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from inferbus.config.stage import StageSettings
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.stages import Report
from inferbus_stage.downstream import LaterStage

PERIOD_MS = 500  # about that of the reports


@dataclass
class _Stage:
    guess: int  # of the requests that keep it busy, until it has measured that
    forecast: LaterStage = field(default_factory=LaterStage)


class LaterHeadroom:
    def __init__(self, later: Sequence[StageSettings]) -> None:
        self._stages = {
            stage.name: _Stage(min(each.most_calls * each.max_batch for each in stage.models)) for stage in later
        }
        self._queue = ""
        self._period, self._sent, self._sent_before = 0, 0, 0

    def hear(self, report: Report, now_ms: int) -> None:
        if stage := self._stages.get(report.stage):
            replicas = stage.forecast.hear(report, now_ms)
            stage.forecast.level = sum(each.queues.get(self._queue, each.waiting) for each in replicas)

    def room(self, queue: str) -> int:
        """Returns how many rescored events the later stages have room for.

        A stage that is not heard from has none, since a backlog there would stand in front of live events.
        """
        self._queue, now_ms, rooms = queue, epoch_ms(), []
        if (period := now_ms // PERIOD_MS) != self._period:
            self._sent_before = self._sent if period == self._period + 1 else 0
            self._period, self._sent = period, 0
        for stage in self._stages.values():
            forecast = stage.forecast
            forecast.drain(now_ms)
            full = forecast.full or stage.guess
            room = min(full - forecast.level, max(full, 2 * self._sent_before) - self._sent)
            rooms.append(room if forecast.is_heard(now_ms) else 0)
        return int(min(rooms))

    def used(self, count: int) -> None:
        self._sent += count
        for stage in self._stages.values():
            stage.forecast.level += count

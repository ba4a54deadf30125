"""A stage as a whole: how much it can serve, which requests it admits, and what it tells the other stages.

A parallel stage takes as long as its slowest required branch, or with `join: first` as its fastest. A branch with
`each` grows with its items. A plain stage is the case of one branch and one item.

Each of the pipeline's queues is forecast as if it had the stages to itself, so that a backlog in one drops nothing of
another. A model with a fallback sets no limit, since the fallback takes the excess.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from inferbus.config import StepSettings
from inferbus.config.pipeline import PipelineSettings
from inferbus.engine.decide.deadlines import Deadlines, time_left
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Backend
from inferbus.engine.request import Attempt
from inferbus.worker.backends import StepPolicy
from inferbus_schemas.control import DEFAULT_QUEUE
from inferbus_schemas.stages import Report
from inferbus_stage.admission import Admission
from inferbus_stage.downstream import Downstream, Wait
from inferbus_stage.headroom import LaterHeadroom
from inferbus_stage.policy import POLICIES, Late

WRITING_MS = 25  # for passing a request on, once an optional branch is given up
KEPT_REQUESTS = 50  # the mean number of items is about that of this many requests


class _Speed(NamedTuple):
    rate: float  # a model's requests a millisecond, or 0 if that is not known
    full: float  # the requests that keep it busy
    least_ms: float
    safe_ms: float
    is_measured: bool  # on a standing queue. If not, the rate is the most that could be.

    def ms_for(self, requests: float) -> float:
        return requests / self.rate if self.rate else 0.0


class _Model:
    def __init__(self, settings: StepSettings, policy: Late) -> None:
        self.settings, self.policy = settings, policy
        self.items = 1.0  # for each request of late
        self.fewest_items = inf  # since the last report
        self._speed = -1, _Speed(0, 0, 0, 0, False)

    def note(self, items: int) -> None:
        self.items += (items - self.items) / KEPT_REQUESTS
        self.fewest_items = min(self.fewest_items, items)

    def speed(self, now_ms: int) -> _Speed:
        if abs(now_ms - self._speed[0]) >= 10:  # it is asked for every request
            settings, latency, calls = self.settings, self.policy.latency, self.policy.concurrency
            measured = latency.when_busy(settings.max_wait * 1000, now_ms)
            size, took_ms = measured or (settings.max_batch, latency.typical(settings.max_batch, now_ms))
            rate = size * min(calls / took_ms, (settings.max_calls_per_second or inf) / 1000) if took_ms else 0.0
            self._speed = now_ms, _Speed(rate, size * (calls + 1), *latency.needs(now_ms), bool(measured))
        return self._speed[1]


class Pace(StepPolicy):
    def __init__(self, pipeline: PipelineSettings, index: int, replica: str) -> None:
        stage, *later = pipeline.stages[index:]
        self._stage, self._replica, self._names = stage, replica, [each.name for each in pipeline.stages]
        self._drop = stage.drop or pipeline.drop
        passed, queues = [each.name for each in later if not each.when], (DEFAULT_QUEUE, *pipeline.queues)
        self._forecasts = {queue: Downstream(stage.name, passed, is_first=not index) for queue in queues}
        self._downstream = self._forecasts[DEFAULT_QUEUE]  # for what is the same in all
        self._models = {each.name: _Model(each, POLICIES[self._drop](self._downstream)) for each in stage.models}
        self._is_plain = not (stage.parallel or stage.each)
        self._covered = {each.name for each in stage.models if stage.fallback_name or each.fallback_name}
        self._required = self._models.keys() - {branch.name for branch in stage.parallel if branch.optional}
        self._always = self._required - {branch.name for branch in stage.parallel if branch.when}
        self._queues: dict[str, Queue] = {}  # those that it has had a request of
        self._slowest = max if stage.join == "all" else min
        self._reported_ms, self._offered = 0, 0
        self.headroom = self._headroom = LaterHeadroom(later) if later and not index else None

    def of_model(self, name: str) -> Deadlines:
        return self._models[name].policy

    def admitting(self, backend: Backend) -> Backend:
        self._backend = backend
        return Admission(backend, self._admits)

    def _admits(self, attempt: Attempt, sizes: Mapping[str, int], held: Mapping[str, int], now_ms: int) -> bool:
        self._offered += 1
        left, queue_name = time_left(attempt, now_ms), attempt.partition.queue.name
        self._queues[queue_name] = attempt.partition.queue
        for name, model in self._models.items():
            # A list that is too long for its deadline costs the model nothing, so it must not lower the rate.
            if self._drop != "predictive" or model.speed(now_ms).ms_for(sizes.get(name, 0)) <= left:
                model.note(sizes.get(name, 0))
        if self._drop != "predictive":
            return left >= 0
        forecast, queues = self._forecasts[queue_name], []
        for name in (sizes.keys() & self._required if self._stage.join == "all" else sizes.keys()) - self._covered:
            speed, size = self._models[name].speed(now_ms), sizes[name]
            least_ms = max(speed.least_ms, speed.ms_for(size)) if size else 0.0
            ahead = Wait(speed.ms_for(held[name] + size), speed.ms_for(speed.full + size), *speed[2:4])
            if self._is_plain:  # its own queue is no reason to refuse, since a drop from that wastes no more
                ahead, least_ms = Wait(0, 0, *speed[2:4]), speed.least_ms
            queues.append((ahead if size else Wait(), least_ms))
        queue, least_ms = self._slowest(queues, default=(Wait(), 0.0))
        return left >= least_ms + forecast.needs(now_ms)[0] and forecast.admits(left, queue, now_ms)

    def later_needs(self, now_ms: int) -> tuple[float, float]:
        least, safe = self._downstream.needs(now_ms)
        return least if self._drop == "predictive" else 0, safe + WRITING_MS

    def is_behind(self, now_ms: int) -> bool:
        """Whether it has a standing queue, of which a part may be unread."""
        return any(model.speed(now_ms).is_measured for model in self._models.values())

    def hear(self, report: Report, now_ms: int) -> None:
        if self._headroom:
            self._headroom.hear(report, now_ms)
        waiting = report.queues or {DEFAULT_QUEUE: report.waiting}
        for queue, forecast in self._forecasts.items():
            forecast.hear(replace(report, waiting=waiting.get(queue, 0.0)), self._waiting(queue), now_ms)

    def report(self, unread: Mapping[str, int], now_ms: int) -> Report:
        elapsed_ms = max(1, now_ms - self._reported_ms)
        busy = max(model.policy.busy_ms / elapsed_ms / model.policy.concurrency for model in self._models.values())
        report = Report(self._stage.name, self._names, 0, 0, round(busy, 3), now_ms, replica=self._replica)
        report.queues = {queue: round(self._waiting(queue) + unread.get(queue, 0), 1) for queue in self._forecasts}
        report.waiting, report.offered = sum(report.queues.values()), round(self._offered * 1000 / elapsed_ms, 1)
        names = self._always if self._stage.join == "all" else self._models.keys()
        models = [self._models[name] for name in names - self._covered or names]
        if known := [(model, speed) for model in models if (speed := model.speed(now_ms)).safe_ms]:
            report.least_ms = self._slowest(_least_ms(model, speed) for model, speed in known)
            report.safe_ms = self._slowest(speed.safe_ms + speed.ms_for(model.items - 1) for model, speed in known)
            model, speed = self._slowest(known, key=lambda each: each[1].ms_for(each[0].items))
            if model.items >= 1 / KEPT_REQUESTS:
                report.rate, report.full = speed.rate * 1000 / model.items, speed.full / model.items + 1
        if names <= self._covered:
            report.rate = report.least_ms = 0.0
        self._reported_ms, self._offered = now_ms, 0
        for model in self._models.values():
            model.policy.busy_ms, model.fewest_items = 0, inf
        for forecast in self._forecasts.values():
            forecast.tell(report, now_ms)
        return report

    def _waiting(self, queue: str) -> float:
        """Returns the requests that it has still to serve, with each taken to have the usual number of items."""
        if queue not in self._queues:
            return 0.0
        held = self._backend.held(self._queues[queue])
        counts = [held[name] / max(self._models[name].items, 1 / KEPT_REQUESTS) for name in self._always]
        return self._slowest(counts, default=0.0)


def _least_ms(model: _Model, speed: _Speed) -> float:
    """Returns the least time that a request needs.

    The next request may have a short list, unless none has had of late.
    """
    return speed.least_ms if model.fewest_items else 0.0

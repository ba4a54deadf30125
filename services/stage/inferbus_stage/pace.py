"""A stage as a whole: how much it can serve, which requests it admits, and what it tells the other stages.

A parallel stage takes as long as its slowest required branch, or with `join: first` as its fastest. A branch with
`each` grows with its items. A plain stage is the case of one branch and one item.

Each of the pipeline's queues is forecast as if it had the stages to itself, so that a backlog in one drops nothing of
another. A stage with a fallback sets no limit, since the fallback takes the excess.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from inferbus.config import StepSettings
from inferbus.config.pipeline import PipelineSettings
from inferbus.engine.decide.deadlines import Deadlines, StepDeadlines, time_left
from inferbus.engine.request import Request
from inferbus_schemas.control import DEFAULT_QUEUE
from inferbus_schemas.stages import Report
from inferbus_stage.downstream import Downstream, Wait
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


class Pace(StepDeadlines):
    def __init__(self, pipeline: PipelineSettings, index: int, replica: str) -> None:
        stage, *later = pipeline.stages[index:]
        self._stage, self._replica, self._names = stage, replica, [each.name for each in pipeline.stages]
        self._drop = stage.drop or pipeline.drop
        self.drops = self._drop != "never"
        passed, queues = [each.name for each in later if not each.when], (DEFAULT_QUEUE, *pipeline.queues)
        self._forecasts = {queue: Downstream(stage.name, passed, is_first=not index) for queue in queues}
        self._downstream = self._forecasts[DEFAULT_QUEUE]  # for what is the same in all
        self._has_fallback = bool(stage.fallback_name)
        policy, admits = (
            POLICIES[self._drop],
            None if stage.branches or stage.serving_variants else self._admits_plainly,
        )
        self._models = {each.name: _Model(each, policy(self._downstream, admits)) for each in stage.models}
        self._required = self._models.keys() - {branch.name for branch in stage.branches if branch.optional}
        self._always = self._required - {branch.name for branch in stage.branches if branch.when}
        self._slowest = max if stage.join == "all" else min
        self._reported_ms, self._offered = 0, 0

    def of_model(self, name: str) -> Deadlines:
        return self._models[name].policy

    def admits(self, request: Request, sizes: Mapping[str, int], now_ms: int) -> bool:
        self._offered += 1
        left = time_left(request, now_ms)
        for name, model in self._models.items():
            # A list that is too long for its deadline costs the model nothing, so it must not lower the rate.
            if self._drop != "predictive" or model.speed(now_ms).ms_for(sizes.get(name, 0)) <= left:
                model.note(sizes.get(name, 0))
        if self._drop != "predictive":
            return not (self.drops and request.is_late(now_ms))
        forecast = self._forecasts[request.partition.queue.name]
        held, queues, sizes = self.held(request.partition.queue.name), [], {} if self._has_fallback else sizes
        for name in sizes.keys() & self._required if self._stage.join == "all" else sizes:
            speed, size = self._models[name].speed(now_ms), sizes[name]
            least_ms = max(speed.least_ms, speed.ms_for(size)) if size else 0.0
            ahead = Wait(speed.ms_for(held[name] + size), speed.ms_for(speed.full + size), *speed[2:4])
            queues.append((ahead if size else Wait(), least_ms))
        queue, least_ms = self._slowest(queues, default=(Wait(), 0.0))
        return left >= least_ms + forecast.needs(now_ms)[0] and forecast.admits(left, queue, now_ms)

    def spare_ms(self, request: Request, now_ms: int, *, safely: bool) -> float:
        if not self.drops:
            return inf
        least, safe = self._downstream.needs(now_ms)
        later = safe + WRITING_MS if safely else least if self._drop == "predictive" else 0
        return time_left(request, now_ms) - later

    def is_behind(self, now_ms: int) -> bool:
        """Whether it has a standing queue, of which a part may be unread."""
        return any(model.speed(now_ms).is_measured for model in self._models.values())

    def hear(self, report: Report, now_ms: int) -> None:
        waiting = report.queues or {DEFAULT_QUEUE: report.waiting}
        for queue, forecast in self._forecasts.items():
            forecast.hear(replace(report, waiting=waiting.get(queue, 0.0)), self._waiting(queue), now_ms)

    def report(self, unread: Mapping[str, int], now_ms: int) -> Report:
        elapsed_ms = max(1, now_ms - self._reported_ms)
        busy = max(model.policy.busy_ms / elapsed_ms / model.policy.concurrency for model in self._models.values())
        report = Report(self._stage.name, self._names, 0, 0, round(busy, 3), now_ms, replica=self._replica)
        report.queues = {queue: round(self._waiting(queue) + unread.get(queue, 0), 1) for queue in self._forecasts}
        report.waiting, report.offered = sum(report.queues.values()), round(self._offered * 1000 / elapsed_ms, 1)
        models = [self._models[name] for name in (self._always if self._stage.join == "all" else self._models)]
        if known := [(model, speed) for model in models if (speed := model.speed(now_ms)).safe_ms]:
            report.least_ms = self._slowest(_least_ms(model, speed) for model, speed in known)
            report.safe_ms = self._slowest(speed.safe_ms + speed.ms_for(model.items - 1) for model, speed in known)
            model, speed = self._slowest(known, key=lambda each: each[1].ms_for(each[0].items))
            if model.items >= 1 / KEPT_REQUESTS:
                report.rate, report.full = speed.rate * 1000 / model.items, speed.full / model.items + 1
        if self._has_fallback:
            report.rate = report.least_ms = 0.0
        self._reported_ms, self._offered = now_ms, 0
        for model in self._models.values():
            model.policy.busy_ms, model.fewest_items = 0, inf
        for forecast in self._forecasts.values():
            forecast.tell(report, now_ms)
        return report

    def _admits_plainly(self, request: Request, now_ms: int) -> bool:
        """Its own queue is no reason to refuse, since a drop from that wastes no more than a drop now."""
        self._offered += 1
        (model,) = self._models.values()
        if model.policy.is_hopeless(request, now_ms):
            return False
        own = Wait(0, 0, *model.speed(now_ms)[2:4])
        forecast = self._forecasts[request.partition.queue.name]
        return self._drop != "predictive" or forecast.admits(time_left(request, now_ms), own, now_ms)

    def _waiting(self, queue: str) -> float:
        """The requests that it has still to serve, with each taken to have the usual number of items."""
        held = self.held(queue)
        counts = [held[name] / max(self._models[name].items, 1 / KEPT_REQUESTS) for name in self._always]
        return self._slowest(counts, default=0.0)


def _least_ms(model: _Model, speed: _Speed) -> float:
    """The next request may have a short list, unless none has had of late."""
    return speed.least_ms if model.fewest_items else 0.0

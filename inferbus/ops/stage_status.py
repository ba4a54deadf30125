"""How each stage of a pipeline is doing, and which one holds it back."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import mean, median_low

import msgspec

from inferbus.config import Config
from inferbus.kafka.connect import Admin
from inferbus.kafka.reader import open_reader
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.result import DROPPED, Error, Timing
from inferbus_schemas.stages import Report

RECENT_MS = 10_000


class BranchStatus(msgspec.Struct):
    name: str
    missing: int  # the requests for which it failed, was down or was late
    wait_ms: int | None = None  # medians
    model_ms: int | None = None


class StageStatus(msgspec.Struct):
    name: str
    consumers: int
    lag: int
    error: int = 0
    dropped: int = 0
    wait_ms: int | None = None  # medians, of its slowest branch if it has branches
    model_ms: int | None = None
    busy: float | None = None
    bottleneck: bool = False
    branches: list[BranchStatus] = []


async def latest_reports(admin: Admin, config: Config, name: str) -> list[Report]:
    """Those of the last seconds, or else the last ones written, which still name the stages."""
    reports = []
    async with open_reader(admin, config.kafka, config.topics(name).latency) as reader:
        starts, ends = await reader.offsets_at(epoch_ms() - RECENT_MS), await reader.end_offsets()
        if starts == ends:
            firsts = await reader.first_offsets()
            starts = {at: max(firsts[at], end - 1) for at, end in ends.items()}
        async for records in reader.between(starts, ends):
            for record in records:
                with suppress(ValueError, RecursionError):
                    reports.append(msgspec.json.decode(record.value or b"", type=Report))
    return sorted(reports, key=lambda report: report.sent_ms)


def summarise(
    stages: list[StageStatus], timings: Sequence[Timing], errors: Sequence[Error], reports: Sequence[Report]
) -> None:
    for stage in stages:
        codes = [error.code for error in errors if error.stage == stage.name]
        stage.dropped = sum(code in DROPPED for code in codes)
        stage.error = len(codes) - stage.dropped
        own = [timing for timing in timings if timing.stage == stage.name]
        models = [_of_branch(name, own) for name in dict.fromkeys(timing.branch for timing in own)]
        stage.branches = [each for each in models if each.name]
        if slowest := max(models, key=lambda each: (each.wait_ms or 0) + (each.model_ms or 0), default=None):
            stage.wait_ms, stage.model_ms = slowest.wait_ms, slowest.model_ms
        if stage.consumers and (busy := [report.busy for report in reports if report.stage == stage.name]):
            stage.busy = round(min(1, mean(busy)), 2)

    def strain(stage: StageStatus) -> tuple[bool, float, int]:
        # One with requests waiting and no calls made is stopped, or its model is down.
        stopped = stage.lag > 0 and not stage.busy
        return stopped, round(stage.busy or 0, 1), (stage.wait_ms or 0) + (stage.model_ms or 0)

    if stages and any(strain(worst := max(stages, key=strain))):
        worst.bottleneck = True


def _of_branch(name: str | None, timings: Sequence[Timing]) -> BranchStatus:
    own = [timing for timing in timings if timing.branch == name]
    branch = BranchStatus(name or "", sum(timing.missing not in (None, "unneeded") for timing in own))
    if calls := [timing for timing in own if timing.batch_size]:
        branch.wait_ms = median_low(timing.start_ms - timing.arrival_ms for timing in calls)
        branch.model_ms = median_low(timing.end_ms - timing.start_ms for timing in calls)
    return branch

"""How each stage of a pipeline is doing, and which one holds it back."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import mean

import msgspec

from inferbus.config import Config
from inferbus.kafka.connect import Admin
from inferbus.kafka.reader import open_reader
from inferbus.ops.activity import Totals
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry.figures import percentile
from inferbus_schemas.stages import Report

RECENT_MS = 10_000
STALLED_SECONDS = 3.0

_OF_MODELS = "calls", "branch"


class BranchStatus(msgspec.Struct):
    name: str
    missing: int  # the requests for which it failed, was down or was late
    wait_ms: int | None = None  # medians
    model_ms: int | None = None
    bottleneck: bool = False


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
    oldest_seconds: float | None = None


async def latest_reports(admin: Admin, config: Config, name: str) -> list[Report]:
    """Returns the stages' reports of the last seconds, or else the last ones written, which still name the stages."""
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


def summarise(stages: list[StageStatus], totals: Totals, reports: Sequence[Report]) -> None:
    for stage in stages:
        ended = totals.of("queue", stage=stage.name)
        stage.error, stage.dropped = ended.error, ended.dropped
        names = [name or branch for at, of, name, branch in totals.series if at == stage.name and of in _OF_MODELS]
        models = [_of_branch(stage.name, name, totals) for name in dict.fromkeys(names)]
        stage.branches = [each for each in models if each.name]
        if slowest := max(models, key=_time_in, default=None):
            stage.wait_ms, stage.model_ms = slowest.wait_ms, slowest.model_ms
        if stage.consumers and (busy := [report.busy for report in reports if report.stage == stage.name]):
            stage.busy = round(min(1, mean(busy)), 2)

    def strain(stage: StageStatus) -> tuple[bool, float, int]:
        # A request that has only just come shows nothing, however idle its stage is.
        has_waited = not stage.consumers or (stage.oldest_seconds or 0) > STALLED_SECONDS
        return stage.lag > 0 and has_waited and not stage.busy, round(stage.busy or 0, 1), _time_in(stage)

    if stages and any(strain(worst := max(stages, key=strain))):
        worst.bottleneck = True
        if worst.branches:
            max(worst.branches, key=_time_in).bottleneck = True


def _time_in(part: StageStatus | BranchStatus) -> int:
    return (part.wait_ms or 0) + (part.model_ms or 0)


def _of_branch(stage: str, name: str, totals: Totals) -> BranchStatus:
    ends, calls = totals.of("branch", stage=stage, name=name), totals.of("calls", stage=stage, branch=name)
    return BranchStatus(name, ends.error + ends.dropped, percentile(calls.wait_ms, 0.5), percentile(calls.ms, 0.5))

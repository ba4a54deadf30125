"""How each model is doing, read from Kafka alone."""

import asyncio
from collections import Counter
from collections.abc import Sequence

import msgspec

from inferbus.client.stage_status import StageStatus, latest_reports, summarise
from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.groups import committed_offsets, count_members
from inferbus.kafka.reader import open_reader
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas import commit
from inferbus_schemas.result import Error, Timing

MAX_SAMPLE = 50_000


class ModelStatus(msgspec.Struct):
    name: str
    consumers: int
    lag: int
    ok: int = 0
    error: int = 0
    dropped: int = 0
    rate: float = 0.0  # outcomes a second
    p50_ms: int | None = None
    p99_ms: int | None = None
    sampled: bool = False  # the window held more results than were read
    last_outcome_ms: int | None = None
    stages: list[StageStatus] = []


class _Summary(msgspec.Struct):
    """A result without its output, which is then skipped and not parsed."""

    status: str
    arrival_ms: int
    finished_ms: int
    error: Error | None = None
    timings: list[Timing] = []


_SUMMARY = msgspec.json.Decoder(_Summary)


async def gather_status(config: Config, names: Sequence[str], window: float) -> list[ModelStatus]:
    async with open_admin(config.kafka) as admin:
        existing = set(await admin.list_topics())
        for name in names:
            if config.topics(name).requests not in existing:
                raise InferbusError(f"there is no topic {config.topics(name).requests}; check the name")
        prefix = f"{config.kafka.prefix}."
        found = {
            topic.removeprefix(prefix).removesuffix(".requests")
            for topic in existing
            if topic.startswith(prefix) and topic.removeprefix(prefix).endswith(".requests")
        }
        shown = names or sorted(
            name for name in {*found, *config.models, *config.pipelines} if config.topics(name).requests in existing
        )
        at_once = asyncio.Semaphore(8)

        async def status_of(name: str) -> ModelStatus:
            topics = config.topics(name)
            async with at_once:
                members = await count_members(admin, topics.group)
                status = ModelStatus(name, members, await _lag(config, admin, topics.requests, topics.group))
                results = await _add_outcomes(status, config, admin, window) if topics.results in existing else []
                if topics.latency in existing:
                    await _add_stages(status, config, admin, results, existing)
            return status

        return await asyncio.gather(*map(status_of, shown))


async def _add_stages(
    status: ModelStatus, config: Config, admin: Admin, results: list[_Summary], existing: set[str]
) -> None:
    reports, pipeline = await latest_reports(admin, config, status.name), config.pipelines.get(status.name)
    names = [stage.name for stage in pipeline.stages] if pipeline else reports[-1].stages if reports else []
    for index, name in enumerate(names):
        topic, group = config.topics(status.name).of_stage(name if index else None)
        lag = await _lag(config, admin, topic, group) if topic in existing else 0
        status.stages.append(StageStatus(name, await count_members(admin, group), lag))
    timings = [timing for result in results for timing in result.timings]
    summarise(status.stages, timings, [result.error for result in results if result.error], reports)
    status.lag += sum(stage.lag for stage in status.stages[1:])
    status.consumers += sum(stage.consumers for stage in status.stages[1:])


async def _lag(config: Config, admin: Admin, topic: str, group: str) -> int:
    async with open_reader(admin, config.kafka, topic) as reader:
        firsts, ends = await reader.first_offsets(), await reader.end_offsets()
    commits = await committed_offsets(admin, group, list(ends))
    lag = 0
    for at, end in ends.items():
        offset, metadata = commits.get(at, (0, ""))
        finished = sum(run.stop - run.start for run in commit.decode(offset, metadata))
        lag += max(0, end - max(offset, firsts[at]) - finished)
    return lag


async def _add_outcomes(status: ModelStatus, config: Config, admin: Admin, window: float) -> list[_Summary]:
    results: list[_Summary] = []
    async with open_reader(admin, config.kafka, config.topics(status.name).results) as reader:
        starts, ends = await reader.offsets_at(epoch_ms() - round(window * 1000)), await reader.end_offsets()
        total = sum(ends[at] - starts[at] for at in ends)
        status.sampled = total > MAX_SAMPLE
        if status.sampled:
            starts = {at: end - (end - starts[at]) * MAX_SAMPLE // total for at, end in ends.items()}
        async for records in reader.between(starts, ends):
            for record in records:
                try:
                    results.append(_SUMMARY.decode(record.value or b""))
                except (msgspec.DecodeError, RecursionError):
                    continue
    counts = Counter(result.status for result in results)
    status.ok, status.error, status.dropped = counts["ok"], counts["error"], counts["dropped"]
    status.last_outcome_ms = max((result.finished_ms for result in results), default=None)
    status.rate = round((total if status.sampled else len(results)) / max(window, 0.001), 2)
    if latencies := sorted(result.finished_ms - result.arrival_ms for result in results if result.status == "ok"):
        status.p50_ms, status.p99_ms = latencies[len(latencies) // 2], latencies[len(latencies) * 99 // 100]
    return results

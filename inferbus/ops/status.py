"""How each model is doing, read from Kafka alone."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

import msgspec

from inferbus.config import Config, Topics
from inferbus.config.topics import waiting_part
from inferbus.control.state import ControlState
from inferbus.control.topic import read_control
from inferbus.errors import InferbusError
from inferbus.kafka.backlog import Backlog, read_backlog
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.reader import open_reader
from inferbus.ops import diagnosis
from inferbus.ops.diagnosis import Reason
from inferbus.ops.names import names_among
from inferbus.ops.rescore import RescoreStatus, of_rescore, rescore_status
from inferbus.ops.stage_status import StageStatus, latest_reports, summarise
from inferbus.ops.usage import spending
from inferbus.ops.variants import VariantStatus, in_force
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.result import Error, Timing, Usage

MAX_SAMPLE = 50_000
NEWEST = 100  # outcomes that show how it is doing now


class QueueStatus(msgspec.Struct):
    name: str
    paused: bool
    lag: int = 0  # at all stages
    oldest_seconds: float | None = None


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
    paused: bool = False  # by the operator
    lost: int = 0
    oldest_seconds: float | None = None
    backlogs: list[Backlog] = []  # one for each topic that it reads, its hooks' too
    reasons: list[str] = []  # what is wrong, in words
    queues: list[QueueStatus] = []  # only if it has more than the default one
    variants: list[VariantStatus] = []
    rescore: RescoreStatus | None = None
    usage: Usage | None = None  # the tokens of these outcomes, and of shadows
    needs_fix: bool = False  # one of the reasons is neither intended nor past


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
        existing, at_once = set(await admin.list_topics()), asyncio.Semaphore(8)
        found = names_among(config, existing, "requests", "control") | {*config.models, *config.pipelines}

        async def status_of(name: str) -> ModelStatus | None:
            async with at_once:
                status, _ = await examine(admin, config, name, window, existing)
            if not status and names:
                hint = next((f"did you mean `{each}`?" for each in get_close_matches(name, found - {name})), None)
                raise InferbusError(f"there is no topic {config.topics(name).requests}; {hint or 'check the name'}")
            return status

        return list(filter(None, await asyncio.gather(*map(status_of, names or sorted(found)))))


async def examine(
    admin: Admin, config: Config, name: str, window: float, existing: set[str]
) -> tuple[ModelStatus | None, list[Reason]]:
    """There is no status for a name that has no request topic among the existing ones."""
    control = await read_control(admin, config, name)
    config = config.knowing(name, control.layout)
    topics = config.topics(name)
    if topics.requests not in existing:
        return None, []
    inputs = [topic for topic in (*topics.of_queues(topics.requests), topics.source) if topic and topic in existing]
    backlogs = [await read_backlog(admin, config.kafka, topic, topics.group) for topic in inputs]
    first = max(backlogs, key=lambda backlog: (backlog.oldest_seconds or 0, backlog.lag))
    lag = sum(backlog.lag for backlog in backlogs)
    status = ModelStatus(name, first.consumers, lag, paused=bool(control.pause), backlogs=backlogs)
    results: list[_Summary] = []
    if topics.results in existing:
        results = await _add_outcomes(status, config, admin, window)
    _add_usage(status, results)
    if topics.usage in existing:
        accounts, total = await _read_newest(admin, config, topics.usage, window)
        status.sampled |= total > MAX_SAMPLE
        _add_usage(status, accounts)
    if topics.latency in existing:
        await _add_stages(status, config, admin, results, existing)
    status.queues = _by_queue(status, topics, control) if topics.queues[1:] else []
    status.variants = in_force(topics.variants, control.shares)
    status.oldest_seconds = max(filter(None, (each.oldest_seconds for each in status.backlogs)), default=None)
    for topic, group in (topics.of_hook(part) for hook in topics.hook_names for part in (hook, waiting_part(hook))):
        if topic in existing:
            status.backlogs.append(await read_backlog(admin, config.kafka, topic, group))
    status.lost = sum(loss.count for loss in control.losses) + sum(each.deleted for each in status.backlogs)

    newest = results[-NEWEST:]
    reasons = [*diagnosis.of_control(name, control, epoch_ms())]
    status.rescore = rescore_status(control, epoch_ms())
    reasons += of_rescore(status.rescore)
    reasons += diagnosis.of_variants(name, status.variants)
    calls = (timing.start_ms for result in newest for timing in result.timings if timing.batch_size)
    reasons += diagnosis.of_disobedience(control, max(calls, default=0))
    is_explained = bool(control.pauses or control.problems(epoch_ms()))
    reasons += [reason for backlog in status.backlogs for reason in diagnosis.of_backlog(backlog)]
    for topic, group in _stray_queues(status, topics, existing) if config.knows(name) else ():
        reasons += diagnosis.of_stray_queue(await read_backlog(admin, config.kafka, topic, group))
    if topics.source and topics.source not in existing:
        reasons.append(
            Reason(f"its source {topics.source} does not exist, or this user may not see it; check the name")
        )
    if topics.has_all_results:
        reasons += diagnosis.of_outcomes(name, [result.error for result in newest])
        reasons += [] if is_explained else diagnosis.of_silence(first, status.last_outcome_ms, epoch_ms())
    else:
        reasons.append(Reason("with `results: failures`, events that were served are not counted here", False))
    if topics.shadow in existing:
        copies, _ = await _read_newest(admin, config, topics.shadow, window)
        _add_usage(status, copies, is_shadow=True)
        for shadow in [each.name for each in status.variants if each.role == "shadow"]:
            own = [each.error for each in copies if each.timings and each.timings[-1].variant == shadow]
            reasons += diagnosis.of_outcomes(name, own[-NEWEST:], shadow)
    if not first.consumers and topics.dead_letter not in existing:
        reasons.append(Reason("nothing has ever served it", needs_fix=False))
    status.reasons = [reason.words for reason in reasons]
    status.needs_fix = any(reason.needs_fix for reason in reasons)
    return status, reasons


def _add_usage(status: ModelStatus, results: list[_Summary], *, is_shadow: bool = False) -> None:
    for result in results:
        for timing in spending(result.timings, is_shadow=is_shadow):
            status.usage = (status.usage or Usage()).plus(timing.usage)


def _places(status: ModelStatus, topics: Topics) -> list[tuple[str, str]]:
    """The plain topic and the group of each step."""
    return [topics.of_stage(name) for name in (None, *(stage.name for stage in status.stages[1:]))]


def _by_queue(status: ModelStatus, topics: Topics, control: ControlState) -> list[QueueStatus]:
    queues = {name: QueueStatus(name, any(pause.queue == name for pause in control.pauses)) for name in topics.queues}
    names = {topic: name for plain, _ in _places(status, topics) for topic, name in topics.of_queues(plain).items()}
    for backlog in status.backlogs:
        queue = queues[names.get(backlog.topic, topics.source_queue)]
        queue.lag += backlog.lag
        queue.oldest_seconds = max(filter(None, (queue.oldest_seconds, backlog.oldest_seconds)), default=None)
    return list(queues.values())


def _stray_queues(status: ModelStatus, topics: Topics, existing: set[str]) -> list[tuple[str, str]]:
    """Topics that are named as queues but are not read, as when a queue has been removed. Each has its group."""
    known, groups = (
        {*(each.topic for each in status.backlogs), *topics.all, *topics.emits},
        dict(_places(status, topics)),
    )
    return [(topic, group) for topic in sorted(existing - known) if (group := groups.get(topic.rpartition(".")[0]))]


async def _add_stages(
    status: ModelStatus, config: Config, admin: Admin, results: list[_Summary], existing: set[str]
) -> None:
    reports, pipeline = await latest_reports(admin, config, status.name), config.pipelines.get(status.name)
    names = [stage.name for stage in pipeline.stages] if pipeline else reports[-1].stages if reports else []
    topics = config.topics(status.name)
    status.stages += [StageStatus(name, status.consumers, status.lag) for name in names[:1]]
    for name in names[1:]:
        plain, group = topics.of_stage(name)
        backlogs = [
            await read_backlog(admin, config.kafka, topic, group) if topic in existing else Backlog(topic, 0)
            for topic in topics.of_queues(plain)
        ]
        status.backlogs += backlogs
        status.stages.append(StageStatus(name, backlogs[0].consumers, sum(backlog.lag for backlog in backlogs)))
    timings = [timing for result in results for timing in result.timings]
    summarise(status.stages, timings, [result.error for result in results if result.error], reports)
    status.lag += sum(stage.lag for stage in status.stages[1:])
    status.consumers += sum(stage.consumers for stage in status.stages[1:])


async def _read_newest(admin: Admin, config: Config, topic: str, window: float) -> tuple[list[_Summary], int]:
    """At most `MAX_SAMPLE` results, in the order in which they finished, and how many records the window has."""
    results: list[_Summary] = []
    async with open_reader(admin, config.kafka, topic) as reader:
        starts, ends = await reader.offsets_at(epoch_ms() - round(window * 1000)), await reader.end_offsets()
        total = sum(ends[at] - starts[at] for at in ends)
        if total > MAX_SAMPLE:
            starts = {at: end - (end - starts[at]) * MAX_SAMPLE // total for at, end in ends.items()}
        async for records in reader.between(starts, ends):
            for record in records:
                try:
                    results.append(_SUMMARY.decode(record.value or b""))
                except (msgspec.DecodeError, RecursionError):
                    continue
    return sorted(results, key=lambda result: result.finished_ms), total


async def _add_outcomes(status: ModelStatus, config: Config, admin: Admin, window: float) -> list[_Summary]:
    results, total = await _read_newest(admin, config, config.topics(status.name).results, window)
    status.sampled = total > MAX_SAMPLE
    counts = Counter(result.status for result in results)
    status.ok, status.error, status.dropped = counts["ok"], counts["error"], counts["dropped"]
    status.last_outcome_ms = max((result.finished_ms for result in results), default=None)
    status.rate = round((total if status.sampled else len(results)) / max(window, 0.001), 2)
    if latencies := sorted(result.finished_ms - result.arrival_ms for result in results if result.status == "ok"):
        status.p50_ms, status.p99_ms = latencies[len(latencies) // 2], latencies[len(latencies) * 99 // 100]
    return results

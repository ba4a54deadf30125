"""How each model is doing, read from Kafka alone."""

import asyncio
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Literal, Self, get_args

import msgspec

from inferbus.config import Config, Topics
from inferbus.config.topics import waiting_part
from inferbus.control.state import ControlState
from inferbus.control.topic import read_control
from inferbus.errors import InferbusError
from inferbus.kafka.backlog import Backlog, read_backlog
from inferbus.kafka.connect import Admin, open_admin
from inferbus.ops import diagnosis
from inferbus.ops.activity import Activity, Happening, Totals
from inferbus.ops.diagnosis import Reason
from inferbus.ops.history import MAX_SAMPLE, Histories, newest_messages, totals_of_results
from inferbus.ops.names import names_among
from inferbus.ops.rescore import RescoreStatus, of_rescore, rescore_status
from inferbus.ops.stage_status import StageStatus, latest_reports, summarise
from inferbus.ops.variants import VariantStatus, in_force
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry.figures import Figures, percentile
from inferbus_schemas.activity import MINUTE_MS, Subject
from inferbus_schemas.result import MAIN, Usage

NEWEST = 100  # outcomes that show how it is doing now
TIMELINE_SECONDS = 3600.0  # at least, so that a short window still shows what has just happened

# From the worst to the best.
State = Literal["not served", "paused", "needs attention", "partly paused", "serving"]


class Outcomes(msgspec.Struct, kw_only=True):
    ok: int = 0
    error: int = 0
    dropped: int = 0
    p50_ms: int | None = None  # of those that were served
    p99_ms: int | None = None

    def take(self, figures: Figures) -> Self:
        self.ok, self.error, self.dropped = figures.ok, figures.error, figures.dropped
        self.p50_ms, self.p99_ms = percentile(figures.ms, 0.5), percentile(figures.ms, 0.99)
        return self


class QueueStatus(Outcomes):
    name: str
    paused: bool
    lag: int = 0  # at all stages
    oldest_seconds: float | None = None


class Answerer(Outcomes):
    """A variant, `main` included, or a model version. Its times are those of its calls."""

    name: str
    stage: str
    branch: str | None


class ModelStatus(Outcomes):
    name: str
    consumers: int
    lag: int
    rate: float = 0.0  # outcomes a second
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
    by_variant: list[Answerer] = []
    by_version: list[Answerer] = []
    timeline: list[Happening] = []
    state: State = "serving"
    blames_calls: bool = False  # its calls keep failing, and `resume` would let those requests end as errors
    rescore: RescoreStatus | None = None
    usage: Usage | None = None  # the tokens of all its calls, retries and shadows too
    needs_fix: bool = False  # one of the reasons is neither intended nor past


async def gather_status(
    config: Config, names: Sequence[str], window: float, histories: Histories | None = None
) -> list[ModelStatus]:
    """A caller that asks again and again gives its own `histories`, so that only what is new is read."""
    histories = histories or Histories(max(window, TIMELINE_SECONDS), window)
    async with open_admin(config.kafka) as admin:
        existing, at_once = set(await admin.list_topics()), asyncio.Semaphore(8)
        found = names_among(config, existing, "requests", "control") | {*config.models, *config.pipelines}

        async def status_of(name: str) -> ModelStatus | None:
            async with at_once:
                status, _ = await examine(admin, config, name, window, existing, histories)
            if not status and names:
                hint = next((f"did you mean `{each}`?" for each in get_close_matches(name, found - {name})), None)
                raise InferbusError(f"there is no topic {config.topics(name).requests}; {hint or 'check the name'}")
            return status

        return list(filter(None, await asyncio.gather(*map(status_of, names or sorted(found)))))


async def examine(
    admin: Admin, config: Config, name: str, window: float, existing: set[str], histories: Histories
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
    activity, now_ms = await histories.of(admin, config.kafka, topics), epoch_ms()
    totals, newest = await _add_outcomes(status, config, admin, activity, window, existing)
    if topics.latency in existing:
        await _add_stages(status, config, admin, totals, existing)
    status.queues = _by_queue(status, topics, control, totals) if topics.queues[1:] else []
    status.variants = in_force(topics.variants, control.shares)
    status.by_variant, status.by_version = _answerers(totals, "variant", topics), _answerers(totals, "version", topics)
    status.timeline = activity.timeline(now_ms - round(1000 * max(window, TIMELINE_SECONDS)), now_ms)
    status.rescore = rescore_status(control, now_ms)
    status.oldest_seconds = _oldest(status.backlogs)
    for topic, group in (topics.of_hook(part) for hook in topics.hook_names for part in (hook, waiting_part(hook))):
        if topic in existing:
            status.backlogs.append(await read_backlog(admin, config.kafka, topic, group))
    status.lost = sum(loss.count for loss in control.losses) + sum(each.deleted for each in status.backlogs)

    reasons = [*diagnosis.of_control(name, control, now_ms), *of_rescore(status.rescore)]
    reasons += diagnosis.of_variants(name, status.variants)
    reasons += diagnosis.of_disobedience(control, newest.last_call_ms)
    reasons += [reason for backlog in status.backlogs for reason in diagnosis.of_backlog(backlog)]
    for topic, group in _stray_queues(status, topics, existing) if config.knows(name) else ():
        reasons += diagnosis.of_stray_queue(await read_backlog(admin, config.kafka, topic, group))
    if topics.source and topics.source not in existing:
        reasons.append(
            Reason(f"its source {topics.source} does not exist, or this user may not see it; check the name")
        )
    if activity.has_counts or topics.has_all_results:
        reasons += await _of_failures(admin, config, status, newest, existing)
        if not (control.pauses or control.problems(now_ms)):
            reasons += diagnosis.of_silence(first, status.last_outcome_ms, now_ms)
            reasons += diagnosis.of_growing_lag(
                activity.points(now_ms - MINUTE_MS, now_ms, 12)[1], status.oldest_seconds
            )
    elif first.consumers:
        reasons.append(
            Reason(f"its services write no counts to {topics.activity}, so only failed events are counted", False)
        )
    if not first.consumers and topics.dead_letter not in existing:
        reasons.append(Reason("nothing has ever served it", needs_fix=False))
    status.reasons = [reason.words for reason in reasons]
    status.needs_fix = any(reason.needs_fix for reason in reasons)
    status.blames_calls = any(f"`inferbus resume {name}`" in each.message for each in control.problems(now_ms))
    status.state = _state_of(status, reasons)
    return status, reasons


def worst_first(models: Iterable[ModelStatus]) -> list[ModelStatus]:
    def rank(model: ModelStatus) -> tuple[int, float]:
        failed = model.error + model.dropped
        return get_args(State).index(model.state), 0 if model.state == "serving" else -failed / (model.ok + failed or 1)

    return sorted(models, key=rank)


def _state_of(status: ModelStatus, reasons: list[Reason]) -> State:
    if not (status.consumers and all(stage.consumers for stage in status.stages)):
        return "not served"
    if status.paused:
        return "paused"
    if any(reason.needs_fix or reason.stands_out for reason in reasons):
        return "needs attention"
    return "partly paused" if any(queue.paused for queue in status.queues) else "serving"


async def _add_outcomes(
    status: ModelStatus, config: Config, admin: Admin, activity: Activity, window: float, existing: set[str]
) -> tuple[Totals, Totals]:
    """Returns the totals of the window, and those of its newest outcomes."""
    since_ms, count = epoch_ms() - round(window * 1000), 0
    totals, newest = activity.totals(since_ms), activity.totals(since_ms, enough=NEWEST)
    if not activity.has_counts and config.topics(status.name).results in existing:
        totals, count = await totals_of_results(admin, config, status.name, since_ms)
        newest, status.sampled = totals, count > MAX_SAMPLE
    status.take(outcomes := totals.of("queue"))
    status.rate = round((count if status.sampled else outcomes.ends.total()) / max(window, 0.001), 2)
    status.last_outcome_ms, status.usage = totals.last_outcome_ms, totals.usage
    return totals, newest


def _answerers(totals: Totals, of: Subject, topics: Topics) -> list[Answerer]:
    """A variant that has had no request is listed too, and `main` comes first in each place."""
    keys = [(stage, name, branch) for stage, subject, name, branch in totals.series if subject == of]
    for each in topics.variants if of == "variant" else ():
        keys += [(each.stage, name, each.branch or "") for name in (MAIN, each.name)]
    return [
        Answerer(name, stage, branch or None).take(totals.of(of, stage=stage, name=name, branch=branch))
        for stage, name, branch in sorted(set(keys), key=lambda key: (key[0], key[2], key[1] != MAIN, key[1]))
    ]


async def _of_failures(
    admin: Admin, config: Config, status: ModelStatus, newest: Totals, existing: set[str]
) -> list[Reason]:
    name, topics, reasons = status.name, config.topics(status.name), list[Reason]()
    for shadow in [None, *(each.name for each in status.variants if each.role == "shadow")]:
        outcomes = newest.of("variant", name=shadow) if shadow else newest.of("queue")
        if any(diagnosis.of_outcomes(name, outcomes, {}, shadow)):
            topic = topics.shadow if shadow else topics.dead_letter
            messages = await newest_messages(admin, config.kafka, topic, shadow) if topic in existing else {}
            reasons += diagnosis.of_outcomes(name, outcomes, messages, shadow)
    return reasons


def _oldest(backlogs: Iterable[Backlog]) -> float | None:
    return max(filter(None, (each.oldest_seconds for each in backlogs)), default=None)


def _places(status: ModelStatus, topics: Topics) -> list[tuple[str, str]]:
    """Returns the plain topic and the group of each step."""
    return [topics.of_stage(name) for name in (None, *(stage.name for stage in status.stages[1:]))]


def _by_queue(status: ModelStatus, topics: Topics, control: ControlState, totals: Totals) -> list[QueueStatus]:
    queues = {name: QueueStatus(name, any(pause.queue == name for pause in control.pauses)) for name in topics.queues}
    names = {topic: name for plain, _ in _places(status, topics) for topic, name in topics.of_queues(plain).items()}
    for backlog in status.backlogs:
        queue = queues[names.get(backlog.topic, topics.source_queue)]
        queue.lag += backlog.lag
        queue.oldest_seconds = max(filter(None, (queue.oldest_seconds, backlog.oldest_seconds)), default=None)
    return [queue.take(totals.of("queue", name=name)) for name, queue in queues.items()]


def _stray_queues(status: ModelStatus, topics: Topics, existing: set[str]) -> list[tuple[str, str]]:
    """Topics that are named as queues but are not read, as when a queue has been removed. Each has its group."""
    known, groups = (
        {*(each.topic for each in status.backlogs), *topics.all, *topics.emits},
        dict(_places(status, topics)),
    )
    return [(topic, group) for topic in sorted(existing - known) if (group := groups.get(topic.rpartition(".")[0]))]


async def _add_stages(status: ModelStatus, config: Config, admin: Admin, totals: Totals, existing: set[str]) -> None:
    reports, pipeline = await latest_reports(admin, config, status.name), config.pipelines.get(status.name)
    names = [stage.name for stage in pipeline.stages] if pipeline else reports[-1].stages if reports else []
    topics = config.topics(status.name)
    status.stages += [
        StageStatus(name, status.consumers, status.lag, oldest_seconds=_oldest(status.backlogs)) for name in names[:1]
    ]
    for name in names[1:]:
        plain, group = topics.of_stage(name)
        backlogs = [
            await read_backlog(admin, config.kafka, topic, group) if topic in existing else Backlog(topic, 0)
            for topic in topics.of_queues(plain)
        ]
        status.backlogs += backlogs
        status.stages.append(
            StageStatus(
                name, backlogs[0].consumers, sum(backlog.lag for backlog in backlogs), oldest_seconds=_oldest(backlogs)
            )
        )
    summarise(status.stages, totals, reports)
    status.lag += sum(stage.lag for stage in status.stages[1:])
    status.consumers += sum(stage.consumers for stage in status.stages[1:])

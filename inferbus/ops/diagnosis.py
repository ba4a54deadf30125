"""Says in words what is wrong with a name, and what to do. `status` and `check` both print these."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from inferbus.control.state import ControlState
from inferbus.kafka.backlog import Backlog
from inferbus.ops.variants import VariantStatus
from inferbus.telemetry.causes import gist, one_line
from inferbus_schemas.result import Error, ErrorCode

NEAR_RETENTION = 0.5
SILENT_MS = 10_000

_UNITS = ("d", 86400), ("h", 3600), ("m", 60)


class Reason(NamedTuple):
    words: str
    needs_fix: bool = True  # false for what is intended, past, or usual before a start


def as_time(epoch_ms: int) -> str:
    try:
        return datetime.fromtimestamp(epoch_ms / 1000, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    except (ValueError, OverflowError, OSError):
        return "an impossible time"


def as_age(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / size:.0f}{unit}"


def of_control(name: str, control: ControlState, now_ms: int) -> Iterator[Reason]:
    for pause in control.pauses:
        why = f" ({one_line(pause.reason)})" if pause.reason else ""
        subject, flag = (
            (f"the queue {one_line(pause.queue)}", f" --queue {one_line(pause.queue)}") if pause.queue else ("it", "")
        )
        ending = f"`inferbus resume {name}{flag}` ends that"
        yield Reason(f"{subject} has been paused since {as_time(pause.at_ms)}{why}; {ending}", False)
    for problem in control.problems(now_ms):
        subject = "it" if problem.step == name else one_line(problem.step)
        heading = f"{subject} is not serving: "
        if problem.serves:
            heading = "" if problem.step == name else f"{subject}: "
        yield Reason(heading + one_line(problem.message, 1000))
    if losses := control.losses:
        count, at_ms = sum(each.count for each in losses), max(each.at_ms for each in losses)
        yield Reason(
            f"{count:,} requests were lost, deleted before they were read; the last at {as_time(at_ms)}", False
        )


def of_variants(name: str, variants: Sequence[VariantStatus]) -> Iterator[Reason]:
    for each in variants:
        if each.taken_out:
            fix = f"`inferbus traffic {name} {each.name}=SHARE` puts it back"
            yield Reason(f"the canary {each.name} is taken out: {one_line(each.taken_out, 1000)}; {fix}")
        elif each.percent != each.configured:
            shares = f"{each.percent:g}% from `inferbus traffic`, not the config's {each.configured:g}%"
            yield Reason(f"the variant {each.name} has a share of {shares}", False)


def of_stray_queue(backlog: Backlog) -> Iterator[Reason]:
    if backlog.lag:
        yield Reason(
            f"{backlog.lag:,} requests wait in {backlog.topic}, which is no queue of its own; add it to `queues`", False
        )


def of_disobedience(control: ControlState, last_call_ms: int) -> Iterator[Reason]:
    if control.pause and last_call_ms > control.pause.at_ms + SILENT_MS:
        yield Reason("its model is called despite the pause; a replica is too old, or may not read the control topic")


def of_backlog(backlog: Backlog) -> Iterator[Reason]:
    topic, age, retention = backlog.topic, backlog.oldest_seconds, backlog.retention_seconds
    if backlog.lag and not backlog.consumers:
        yield Reason(f"requests are waiting in {topic}, and nothing consumes them", False)
    if backlog.deleted:
        yield Reason(f"{backlog.deleted:,} requests are lost: Kafka deleted them from {topic} with no outcome", False)
    if age is not None and retention is not None and age > NEAR_RETENTION * retention:
        yield Reason(
            f"the oldest request in {topic} has waited {as_age(age)}, and the topic's retention deletes it after "
            f"{as_age(retention)}; raise its retention.ms, or serve it sooner"
        )


def of_outcomes(name: str, newest: Sequence[Error | None], shadow: str | None = None) -> Iterator[Reason]:
    """`newest` has the error, if any, of each of the latest outcomes, or of a shadow's."""
    whose, command = (f"the shadow {shadow}'s", f"compare {name} {shadow}") if shadow else ("the", f"errors {name}")
    errors = [error for error in newest if error and error.code not in (ErrorCode.CANCELLED, ErrorCode.SUPERSEDED)]
    if 2 * len(errors) > len(newest):
        ((kind, _),) = Counter((error.code, gist(error.message)) for error in errors).most_common(1)
        example = next(error for error in reversed(errors) if (error.code, gist(error.message)) == kind)
        yield Reason(
            f"{len(errors)} of {whose} last {len(newest)} requests failed, most with {one_line(example.code)}: "
            f"{one_line(example.message)}; see `inferbus {command}`",
            needs_fix=len(newest) >= 10,
        )


def of_silence(backlog: Backlog, last_outcome_ms: int | None, now_ms: int) -> Iterator[Reason]:
    """For when nothing else explains it."""
    has_waited = (backlog.oldest_seconds or 0) * 1000 > SILENT_MS or backlog.oldest_seconds is None
    if backlog.lag and backlog.consumers and has_waited and now_ms - (last_outcome_ms or 0) > SILENT_MS:
        yield Reason("no outcome for over 10s, so its calls may be slow or hang. Its service's log says more", False)

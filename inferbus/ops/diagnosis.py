"""Says in words what is wrong with a name, and what to do. `status` and `check` both print these."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from inferbus.control.state import ControlState
from inferbus.kafka.backlog import Backlog
from inferbus.ops.activity import Point
from inferbus.ops.variants import VariantStatus
from inferbus.telemetry.causes import one_line
from inferbus.telemetry.figures import Figures
from inferbus_schemas.activity import OK
from inferbus_schemas.result import DROPPED, ErrorCode

NEAR_RETENTION = 0.5
SILENT_MS = 10_000
FAILING = 0.1  # the share of requests
GROWING_SECONDS = 5.0  # that the oldest request has waited

_NO_TROUBLE = OK, ErrorCode.CANCELLED, ErrorCode.SUPERSEDED
_UNITS = ("d", 86400), ("h", 3600), ("m", 60)


class Reason(NamedTuple):
    words: str
    needs_fix: bool = True  # false for what is intended, past, or usual before a start
    stands_out: bool = False  # `check` passes, but whoever is on call should look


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


def of_outcomes(name: str, newest: Figures, messages: Mapping[str, str], shadow: str | None = None) -> Iterator[Reason]:
    """`newest` has the latest outcomes, or a shadow's. `messages` has an example of some error codes."""
    whose, command = (f"the shadow {shadow}'s", f"compare {name} {shadow}") if shadow else ("the", f"errors {name}")
    failed, count = failures_in(newest), newest.ends.total()
    if not (is_failing(newest) or 2 * failed.total() > count):
        return
    ((code, _),) = failed.most_common(1)
    how = f"most with {one_line(code)}" + (f", such as: {one_line(messages[code])}" if code in messages else "")
    if code in DROPPED:
        words = f"were dropped or failed, {how}; it needs more replicas, a faster model or a longer deadline"
    else:
        words = f"failed, {how}; see `inferbus {command}`"
    needs_fix = count >= 10 and 2 * failed.total() > count
    yield Reason(f"{failed.total():,} of {whose} last {count:,} requests {words}", needs_fix, stands_out=count >= 10)


def failures_in(outcomes: Figures) -> Counter[str]:
    """Returns the count of each error code that nobody has asked for."""
    return Counter({end: count for end, count in outcomes.ends.items() if end not in _NO_TROUBLE})


def is_failing(outcomes: Figures) -> bool:
    return failures_in(outcomes).total() >= max(3, FAILING * outcomes.ends.total())


def of_growing_lag(points: Sequence[Point], oldest_seconds: float | None) -> Iterator[Reason]:
    """`points` are those of the last minute."""
    lags = [point.lag for point in points if point.lag is not None]
    if len(lags) < 3 or (oldest_seconds or 0) < GROWING_SECONDS:
        return
    first, middle, last = lags[0], lags[len(lags) // 2], lags[-1]
    if first < middle < last and last - first > max(10, first / 20):
        words = f"its lag keeps growing, from {first:,} to {last:,} within a minute"
        yield Reason(f"{words}; it needs more replicas, a higher concurrency or a faster model", False, stands_out=True)


def of_silence(backlog: Backlog, last_outcome_ms: int | None, now_ms: int) -> Iterator[Reason]:
    """Yields why a name gives no results, when nothing else explains it."""
    has_waited = (backlog.oldest_seconds or 0) * 1000 > SILENT_MS or backlog.oldest_seconds is None
    if backlog.lag and backlog.consumers and has_waited and now_ms - (last_outcome_ms or 0) > SILENT_MS:
        yield Reason("no outcome for over 10s, so its calls may be slow or hang. Its service's log says more", False)

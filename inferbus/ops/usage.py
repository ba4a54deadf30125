"""Adds up the tokens that a name has spent, from its results, its shadows' and its usage topic."""

from collections.abc import Iterator, Sequence

import msgspec

from inferbus.config import Config
from inferbus.control.topic import with_layout
from inferbus.errors import InferbusError
from inferbus.kafka.connect import open_admin
from inferbus.kafka.records import Record
from inferbus.kafka.topics import exists
from inferbus.ops.agreement import found_by
from inferbus.ops.compare import results_in
from inferbus.payload import exact
from inferbus.runtime.clock import epoch_ms
from inferbus.step.expressions import Expression
from inferbus_schemas import headers as h
from inferbus_schemas.control import DEFAULT_QUEUE
from inferbus_schemas.result import MAIN, Result, Timing, Usage

MAX_GROUPS = 10_000
OTHERS, NOTHING_FOUND = "(others)", "(none)"
NAMES = "queue", "caller", "variant", "stage", "branch", "status", "id", "key", "headers", "output"


class Spent(msgspec.Struct):
    by: str | None
    requests: int = 0
    usage: Usage = Usage()


class Account(msgspec.Struct):
    total: Spent
    groups: list[Spent]  # the largest first


async def add_up(config: Config, name: str, since: float, by: str | None) -> Account:
    grouping = Expression(by, "--by", NAMES) if by else None
    total, groups = Spent(None), dict[str, Spent]()
    async with open_admin(config.kafka) as admin:
        topics = (config := await with_layout(admin, config, name)).topics(name)
        if not await exists(admin, topics.results):
            raise InferbusError(f"there is no topic {topics.results}; check the name")
        for topic in (topics.results, topics.usage, topics.shadow):
            async for record, result in results_in(admin, config, topic, max(0, epoch_ms() - round(since * 1000))):
                is_shadow = topic == topics.shadow
                timings, counted = list(spending(result.timings, is_shadow=is_shadow)), set[str]()
                total.requests += bool(timings) and not is_shadow
                for timing in timings:
                    total.usage = total.usage.plus(timing.usage)
                    if grouping:
                        label = _group_of(grouping, record, result, timing)
                        label = label if label in groups or len(groups) < MAX_GROUPS else OTHERS
                        group = groups.setdefault(label, Spent(label))
                        group.requests, group.usage = (
                            group.requests + (label not in counted),
                            group.usage.plus(timing.usage),
                        )
                        counted.add(label)
    return Account(total, sorted(groups.values(), key=lambda group: (-group.usage.total_tokens, group.by)))


def spending(timings: Sequence[Timing], *, is_shadow: bool = False) -> Iterator[Timing]:
    """Yields those that spent tokens. A shadow's result repeats the earlier stages', which the real result has too."""
    return (each for each in timings if each.usage and not (is_shadow and each.stage != timings[-1].stage))


def _group_of(grouping: Expression, record: Record, result: Result, timing: Timing) -> str:
    headers = {name: None if value is None else h.as_text(value) for name, value in record.headers}
    known = {
        "queue": result.queue or DEFAULT_QUEUE,
        "caller": headers.get(h.OWNER),
        "variant": timing.variant or MAIN,
        "stage": timing.stage,
        "branch": timing.branch,
        "status": result.status,
        "id": result.id,
        "key": None if record.key is None else h.as_text(record.key),
        "headers": headers,
        "output": result.output,
    }
    if (value := found_by(grouping, known)) is None:
        return NOTHING_FOUND
    return (
        (value if isinstance(value, str) else exact.dumps(value).decode())[:200]
        .encode(errors="backslashreplace")
        .decode()
    )

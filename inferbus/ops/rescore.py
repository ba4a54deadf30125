"""Starts and cancels a rescore, and says how far it has come."""

from secrets import token_hex
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferbus.config import Config
from inferbus.control.state import PROBLEM_KEPT_MS, ControlState
from inferbus.control.topic import write_control
from inferbus.errors import InferbusError
from inferbus.kafka.reader import open_reader
from inferbus.ops.diagnosis import Reason, as_age, as_time
from inferbus.ops.steering import Warn, commanding
from inferbus.requester.requester import check_queue
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry.causes import one_line
from inferbus_schemas.control import Rescore

RATE_KEPT_MS = 5000
SHOWN_AFTER_MS = 3_600_000


class RescoreStatus(msgspec.Struct):
    token: str
    state: Literal["running", "done", "cancelled"]
    started_ms: int
    heard_ms: int  # when a replica last told of it
    served: int
    total: int  # an estimate, until every partition has been counted
    seconds_left: float | None = None
    problem: str | None = None

    @property
    def words(self) -> str:
        counts = f"{self.served:,} of {self.total:,} records"
        if self.state != "running":
            return f"the rescore of {as_time(self.started_ms)} is {self.state}, after {counts}"
        left = "" if self.seconds_left is None else f", about {as_age(self.seconds_left)} left"
        return f"a rescore has served {counts} ({self.served / max(1, self.total):.0%}){left}"


def rescore_status(control: ControlState, now_ms: int) -> RescoreStatus | None:
    """Returns None if there has been no rescore, or if the last one ended long ago."""
    if not (order := control.rescore):
        return None
    heard = control.rescored(order)
    parts = [heard.get(number) or order.unbegun(number) for number in range(len(order.ends))]
    spans = [end - start for start, end in zip(order.starts, order.ends, strict=True)]
    counted = [part for part in parts if part.total is not None]
    # A table's offsets are more than its keys, by about as much in every partition.
    spanned = sum(spans[part.partition] for part in counted)
    density = sum(part.total or 0 for part in counted) / spanned if spanned else 1
    total = left = 0
    for part, span, end in zip(parts, spans, order.ends, strict=True):
        guess = round(span * density)
        total += guess if part.total is None else part.total
        left += 0 if part.offset >= end else guess if part.total is None else part.left
    unfinished = [part for part in parts if part.offset < order.ends[part.partition]]
    rate = sum(part.rate for part in unfinished if now_ms - part.at_ms < RATE_KEPT_MS)
    heard_ms = max([order.at_ms, *(part.at_ms for part in parts)])
    status = RescoreStatus(order.token, "running", order.at_ms, heard_ms, max(0, total - left), total)
    if order.cancelled or not unfinished:
        status.state = "cancelled" if unfinished else "done"
        return status if now_ms - heard_ms < SHOWN_AFTER_MS else None
    status.seconds_left = round(left / rate, 1) if rate else None
    status.problem = next((part.problem for part in unfinished if part.problem), None)
    if now_ms - heard_ms > PROBLEM_KEPT_MS:
        status.problem = "no replica is at work on it; start one of this release, with the right to its control topic"
    return status


def of_rescore(status: RescoreStatus | None) -> list[Reason]:
    if not status:
        return []
    held_up = [Reason(f"the rescore is held up: {one_line(status.problem, 1000)}")] if status.problem else []
    return [Reason(status.words, needs_fix=False), *held_up]


async def start(config: Config, name: str, from_ms: int | None, queue: str | None, warn: Warn) -> Rescore:
    """Orders the source to be served again, as far as it reaches now."""
    async with commanding(config, name, warn) as (admin, control):
        if not (source := config.knowing(name, control.layout).topics(name).source):
            raise InferbusError(f"{name} has no `source` to serve again; to score a file, use `inferbus batch`")
        if control.running_rescore:
            raise InferbusError(f"a rescore of {name} is running; follow it with --wait, or end it with --cancel")
        if queue is not None:
            await check_queue(admin, config, name, queue)
        async with open_reader(admin, config.kafka, source) as reader:
            starts = await (reader.first_offsets() if from_ms is None else reader.offsets_at(from_ms))
            ends, partitions = await reader.end_offsets(), sorted(reader.partitions)
        order = Rescore(token_hex(6), epoch_ms(), [starts[at] for at in partitions], [ends[at] for at in partitions])
        await write_control(admin, config, name, order := replace(order, queue=queue))
    return order


async def cancel(config: Config, name: str, warn: Warn) -> str:
    """Says what it did."""
    async with commanding(config, name, warn) as (admin, control):
        if not (order := control.running_rescore):
            return f"No rescore of {name} is running."
        await write_control(admin, config, name, replace(order, cancelled=True))
    return f"Cancelled the rescore of {name}. What it has served stays."

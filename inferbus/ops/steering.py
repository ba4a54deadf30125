"""Pauses, resumes and shares of traffic, for the command line and the gateway."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from inferbus.config import Config
from inferbus.control.state import ControlState
from inferbus.control.topic import read_control, write_control
from inferbus.errors import BadUsage
from inferbus.kafka.connect import Admin, open_admin
from inferbus.ops.names import why_unheard
from inferbus.ops.variants import VariantStatus, check_shares, in_force
from inferbus.requester.requester import check_queue
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry.causes import one_line
from inferbus_schemas.control import Pause, Share

Warn = Callable[[str], None]

MAX_REASON = 200


@asynccontextmanager
async def commanding(config: Config, name: str, warn: Warn) -> AsyncIterator[tuple[Admin, ControlState]]:
    """Gives what the control topic says so far, after a warning if nothing may obey."""
    async with open_admin(config.kafka) as admin:
        control = await read_control(admin, config, name)
        if warning := await why_unheard(admin, config, name, control):
            warn(warning)
        yield admin, control


async def pause(config: Config, name: str, queue: str | None, reason: str, warn: Warn) -> str:
    """Says what it did."""
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise BadUsage(f"--reason must be one line of at most {MAX_REASON} characters")
    async with commanding(config, name, warn) as (admin, before):
        await _check_queue(admin, config, name, queue, before)
        await write_control(admin, config, name, Pause(True, epoch_ms(), reason, queue=queue))
    return f"Paused {_subject(name, queue)}."


async def resume(config: Config, name: str, queue: str | None, warn: Warn, *, ends_all: bool = False) -> str:
    """Says what it did, and which queues stay paused."""
    if ends_all and queue is not None:
        raise BadUsage("--all ends every queue's pause; leave out either it or --queue")
    async with commanding(config, name, warn) as (admin, before):
        await _check_queue(admin, config, name, queue, before)
        if queue and before.pause:
            warn(f"all of {name} stays paused, until `inferbus resume {name}`")
        if queue and not any(each.queue == queue for each in before.pauses):
            warn(f"{queue} had no pause of its own; `inferbus status {name}` shows which have")
        entries = [Pause(False, epoch_ms(), queue=queue)] if queue else before.resumes(epoch_ms(), ends_all=ends_all)
        await write_control(admin, config, name, *entries)
    if queue:
        return f"Resumed {_subject(name, queue)}."
    words = f"Resumed {name}. If it stays held up, `inferbus status {name}` says why."
    if entries[0].blames_requests:
        words = f"{name} had no pause of yours. If its calls keep failing, those requests now end as errors."
    elif not (before.pause or (ends_all and before.pauses)):
        words = f"{name} was resumed under a minute ago. To let failing requests end as errors, resume it again later."
    for kept in sorted(one_line(each.queue) for each in before.pauses if each.queue and not ends_all):
        words += f" The queue {kept} stays paused, until `inferbus resume {name} --queue {kept}`."
    return words


async def change_shares(
    config: Config, name: str, percents: Mapping[str, float], warn: Warn, *, reset: bool
) -> tuple[list[VariantStatus], list[VariantStatus]]:
    """Returns the shares that held before, and those that hold now."""
    async with commanding(config, name, warn) as (admin, control):
        # What runs counts, since a file may have changed since.
        variants = control.layout.variants if control.layout else config.topics(name).variants
        check_shares(name, in_force(variants, control.shares), percents)
        roles = {each.name: each.role for each in variants}
        changes = [Share(variant, percent, epoch_ms(), role=roles[variant]) for variant, percent in percents.items()]
        if entries := control.shares if reset else changes:
            await write_control(admin, config, name, *entries, deletes=reset)
    return in_force(variants, control.shares), in_force(variants, [] if reset else [*control.shares, *changes])


async def _check_queue(admin: Admin, config: Config, name: str, queue: str | None, control: ControlState) -> None:
    if queue is not None and not any(each.queue == queue for each in control.pauses):
        await check_queue(admin, config, name, queue)
        if not config.knowing(name, control.layout).topics(name).queues[1:]:
            raise BadUsage(f"{name} has only the default queue; leave out --queue")


def _subject(name: str, queue: str | None) -> str:
    return f"the queue {queue} of {name}" if queue else name

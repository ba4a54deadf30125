"""`inferbus rescore`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.control import warn
from inferbus.cli.options import Invocation, command

if TYPE_CHECKING:
    from inferbus.config import Config

LOOK_INTERVAL, SAY_INTERVAL = 0.5, 2.0


@command()
@click.argument("name", shell_complete=known_names)
@click.option(
    "--from", "since", metavar="TIME", help="Only events from this time on: 2026-01-31T09:00Z, or 2d for an age."
)
@click.option("--queue", help="Serve them as part of this queue. Without it, they go after all other requests.")
@click.option("--wait", is_flag=True, help="Show progress until it ends. If one is running, follow that.")
@click.option("--cancel", is_flag=True, help="End the rescore that is running.")
def rescore(invocation: Invocation, name: str, since: str | None, queue: str | None, wait: bool, cancel: bool) -> None:
    """Serve a name's source again, beside its live events.

    On a table, only each key's newest change is served, and a newer answer is never overwritten.
    The name's own services do the work, so it goes on after this command and through their restarts.
    """
    from inferbus.ops import rescore as rescoring
    from inferbus.runtime.loop import run

    if cancel and (since or queue or wait):
        raise click.UsageError("--cancel takes no other option")
    config, from_ms = invocation.config(), _epoch_ms(since) if since else None
    if cancel:
        click.echo(run(rescoring.cancel(config, name, warn)))
    else:
        run(_start(config, name, from_ms, queue, wait=wait))


async def _start(config: Config, name: str, from_ms: int | None, queue: str | None, *, wait: bool) -> None:
    from inferbus.control.topic import read_control
    from inferbus.kafka.connect import open_admin
    from inferbus.ops import rescore as rescoring

    async with open_admin(config.kafka) as admin:
        order = (await read_control(admin, config, name)).running_rescore
    if order and wait and from_ms is None and queue is None:
        click.echo(f"A rescore of {name} is running already. Following it.")
    else:
        order = await rescoring.start(config, name, from_ms, queue, warn)
        click.echo(f"Rescoring {name}. `inferbus status {name}` shows how far it has come.")
    if wait:
        await _follow(config, name, order.token)


async def _follow(config: Config, name: str, token: str) -> None:
    from time import monotonic

    from inferbus.control.state import ControlState
    from inferbus.errors import InferbusError
    from inferbus.kafka.connect import open_admin
    from inferbus.kafka.reader import open_reader
    from inferbus.ops.diagnosis import of_control
    from inferbus.ops.rescore import of_rescore, rescore_status
    from inferbus.runtime.clock import epoch_ms
    from inferbus.telemetry.causes import counted

    control, is_heard, say_at = ControlState(), False, monotonic() + SAY_INTERVAL
    async with (
        open_admin(config.kafka) as admin,
        open_reader(admin, config.kafka, config.topics(name).control) as topic,
    ):
        async for records in topic.follow(await topic.first_offsets(), beat=LOOK_INTERVAL):
            control.apply(records)
            status = rescore_status(control, epoch_ms())
            if not (status and status.token == token):
                if is_heard:
                    raise InferbusError("another rescore has taken its place")
                continue
            if status.state == "cancelled":
                raise InferbusError(status.words)
            if status.state == "done":
                click.echo(
                    f"Rescored {counted(status.total, 'record')}. `inferbus errors {name}` lists any that failed."
                )
                return
            is_heard = True
            if monotonic() >= say_at:
                say_at, reasons = (
                    monotonic() + SAY_INTERVAL,
                    [*of_rescore(status), *of_control(name, control, epoch_ms())],
                )
                click.echo(f"{name}: {'; '.join(reason.words for reason in reasons)}.", err=True)


def _epoch_ms(text: str) -> int:
    from inferbus.config.values import parse_duration, parse_time
    from inferbus.runtime.clock import epoch_ms

    try:
        return (
            epoch_ms() - round(parse_duration(text) * 1000)
            if text[:-1].replace(".", "").isdigit()
            else parse_time(text)
        )
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--from") from None

"""`inferbus pause` and `inferbus resume`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from inferbus.cli.options import Invocation, command

if TYPE_CHECKING:
    from inferbus.config import Config
    from inferbus_schemas.control import Pause

MAX_REASON = 200


@command()
@click.argument("name")
@click.option("--reason", default="", help="Shown by status, and in the services' logs.")
@click.option("--queue", help="Pause only this queue.")
def pause(invocation: Invocation, name: str, reason: str, queue: str | None) -> None:
    """Stop calling a model, or every model of a pipeline.

    Running calls finish. Requests wait, and those past their deadline are dropped. The pause lasts
    through restarts, until `inferbus resume`.
    """
    from inferbus.runtime.loop import run

    if len(reason) > MAX_REASON or not reason.isprintable():
        raise click.UsageError(f"--reason must be one line of at most {MAX_REASON} characters")
    run(_command(invocation.config(), name, queue, paused=True, reason=reason))
    click.echo(f"Paused {_subject(name, queue)}.")


@command()
@click.argument("name")
@click.option("--queue", help="End only this queue's pause.")
def resume(invocation: Invocation, name: str, queue: str | None) -> None:
    """End a pause, and those of all queues.

    If NAME was not paused by `inferbus pause`, but because its calls keep failing, this says that
    the requests are to blame. They then end as errors, until one is served.
    """
    from inferbus.runtime.loop import run

    entries = run(_command(invocation.config(), name, queue, paused=False))
    if queue:
        click.echo(f"Resumed {_subject(name, queue)}.")
    elif entries[0].blames_requests:
        click.echo(f"{name} had no pause of yours. If its calls keep failing, those requests now end as errors.")
    else:
        click.echo(f"Resumed {name}. If bad requests hold it up, resume it again after a minute to let them fail.")


async def _command(config: Config, name: str, queue: str | None, *, paused: bool, reason: str = "") -> list[Pause]:
    from inferbus.cli.control import commanding
    from inferbus.client.names import check_queue
    from inferbus.control.topic import write_control
    from inferbus.runtime.clock import epoch_ms
    from inferbus_schemas.control import Pause

    async with commanding(config, name) as (admin, before):
        if queue is not None and not any(each.queue == queue for each in before.pauses):
            await check_queue(admin, config, name, queue)
            if not config.knowing(name, before.layout).topics(name).queues[1:]:
                raise click.UsageError(f"{name} has only the default queue; leave out --queue")
        if queue and not paused and before.pause:
            click.echo(f"Warning: all of {name} stays paused, until `inferbus resume {name}`", err=True)
        if queue and not paused and not any(each.queue == queue for each in before.pauses):
            click.echo(f"Warning: {queue} had no pause of its own; `inferbus status {name}` shows which have", err=True)
        entries = [Pause(paused, epoch_ms(), reason, queue=queue)] if paused or queue else before.resumes(epoch_ms())
        await write_control(admin, config, name, *entries)
    return entries


def _subject(name: str, queue: str | None) -> str:
    return f"the queue {queue} of {name}" if queue else name

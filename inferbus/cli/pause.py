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
def pause(invocation: Invocation, name: str, reason: str) -> None:
    """Stop calling a model, or every model of a pipeline.

    Running calls finish. Requests wait, and those past their deadline are dropped. The pause lasts
    through restarts, until `inferbus resume`.
    """
    from inferbus.runtime.loop import run

    if len(reason) > MAX_REASON or not reason.isprintable():
        raise click.UsageError(f"--reason must be one line of at most {MAX_REASON} characters")
    run(_command(invocation.config(), name, paused=True, reason=reason))
    click.echo(f"Paused {name}.")


@command()
@click.argument("name")
def resume(invocation: Invocation, name: str) -> None:
    """End a pause.

    If NAME was not paused by `inferbus pause`, but because its calls keep failing, this says that
    the requests are to blame. They then end as errors, until one is served.
    """
    from inferbus.runtime.loop import run

    if run(_command(invocation.config(), name, paused=False)).blames_requests:
        click.echo(f"{name} had no pause of yours. If its calls keep failing, those requests now end as errors.")
    else:
        click.echo(f"Resumed {name}. If bad requests hold it up, resume it again after a minute to let them fail.")


async def _command(config: Config, name: str, *, paused: bool, reason: str = "") -> Pause:
    from inferbus.client.names import why_unserved
    from inferbus.control.topic import read_control, write_control
    from inferbus.kafka.connect import open_admin
    from inferbus.runtime.clock import epoch_ms
    from inferbus_schemas.control import Pause

    async with open_admin(config.kafka) as admin:
        before = await read_control(admin, config, name)
        if not before.layout:
            topic = config.topics(name).control
            unheard = f"no service has reported on {topic}, so one may be too old to obey, or lack the rights"
            click.echo(f"Warning: {await why_unserved(admin, config, name) or unheard}", err=True)
        entry = Pause(True, epoch_ms(), reason) if paused else before.resume(epoch_ms())
        await write_control(admin, config, name, entry)
    return entry

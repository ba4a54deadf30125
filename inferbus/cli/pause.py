"""`inferbus pause` and `inferbus resume`."""

import click

from inferbus.cli.completion import known_names
from inferbus.cli.control import warn
from inferbus.cli.options import Invocation, command


@command()
@click.argument("name", shell_complete=known_names)
@click.option("--reason", default="", help="Shown by status, and in the services' logs.")
@click.option("--queue", help="Pause only this queue.")
def pause(invocation: Invocation, name: str, reason: str, queue: str | None) -> None:
    """Stop calling a model, or every model of a pipeline.

    Running calls finish. Requests wait, and those past their deadline are dropped. The pause lasts
    through restarts, until `inferbus resume`.
    """
    from inferbus.ops import steering
    from inferbus.runtime.loop import run

    click.echo(run(steering.pause(invocation.config(), name, queue, reason, warn)))


@command()
@click.argument("name", shell_complete=known_names)
@click.option("--queue", help="End only this queue's pause.")
@click.option("--all", "ends_all", is_flag=True, help="End the pauses of its queues too.")
def resume(invocation: Invocation, name: str, queue: str | None, ends_all: bool) -> None:
    """End a pause.

    A queue that has a pause of its own stays paused, unless you give --queue or --all.

    If NAME was not paused by `inferbus pause`, but because its calls keep failing, this says that
    the requests are to blame. They then end as errors, until one is served.
    """
    from inferbus.ops import steering
    from inferbus.runtime.loop import run

    click.echo(run(steering.resume(invocation.config(), name, queue, warn, ends_all=ends_all)))

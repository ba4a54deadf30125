"""`inferbus remove`."""

import sys

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command


@command()
@click.argument("name", shell_complete=known_names)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--discard-waiting", is_flag=True, help="Go on even if requests wait. They get no outcome.")
def remove(invocation: Invocation, name: str, yes: bool, discard_waiting: bool) -> None:
    """Delete a name's own topics, groups and stored payloads.

    It lists them and asks first. It refuses while the name is served or requests wait, and it never
    deletes a source or a topic that `emit` names. The name need not be in the config any more.
    """
    from inferbus.ops.remove import plan_removal, remove_name
    from inferbus.runtime.loop import run
    from inferbus.telemetry.causes import counted

    config = invocation.config()
    removal = run(plan_removal(config, name, discards_waiting=discard_waiting))
    if removal.is_empty:
        raise click.ClickException(f"there is nothing of {name} to delete; `inferbus status` lists the names")
    lines = [*(f"the topic {each}" for each in removal.topics), *(f"the group {each}" for each in removal.groups)]
    if config.payloads.store:
        lines.append(f"{counted(removal.payloads, 'payload')} in {config.payloads.store}")
    click.echo("\n  ".join(["This deletes, for good:", *lines]))
    if removal.kept:
        click.echo(f"These are others' too, and stay: {', '.join(removal.kept)}")
    if not (yes or sys.stdin.isatty()):
        raise click.ClickException("nothing was deleted, since there is no terminal to ask on; give --yes")
    if not yes:
        click.confirm(f"Remove {name}?", abort=True)
        if run(plan_removal(config, name, discards_waiting=discard_waiting)) != removal:
            raise click.ClickException("nothing was deleted, since the list has changed meanwhile; run this again")
    run(remove_name(config, name, removal))
    click.echo(f"Removed {name}.")
    if config.first_step(name):
        click.echo("Take it out of the config too, or `up` and a gateway will create its topics again.")

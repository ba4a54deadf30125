"""`inferbus replay`."""

import click

from inferbus.cli.options import Invocation, command


@command()
@click.argument("name")
@click.option("--code", "codes", multiple=True, help="Only requests that failed with this error code.")
@click.option("--id", "ids", multiple=True, help="Only the request with this id.")
@click.option("--all", "again", is_flag=True, help="Include those that an earlier replay sent.")
@click.option("--dry-run", is_flag=True, help="List them, and send nothing.")
def replay(invocation: Invocation, name: str, codes: list[str], ids: list[str], again: bool, dry_run: bool) -> None:
    """Send dead letters to their request topic again.

    Each keeps its id, key and value, and gets a fresh arrival time and deadline. A replay with no
    filter remembers where it stopped, so the next one sends only newer dead letters.
    """
    from inferbus.client.replay import Selection, replay_dead_letters
    from inferbus.runtime.loop import run

    selection = Selection(frozenset(codes), frozenset(ids), again)
    count = run(replay_dead_letters(invocation.config(), name, selection, dry_run=dry_run, report=click.echo))
    click.echo(f"{'Would replay' if dry_run else 'Replayed'} {count:,} dead letter{'s' * (count != 1)}.", err=True)

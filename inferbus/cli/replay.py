"""`inferbus replay`."""

from functools import partial
from typing import Any

import click

from inferbus.cli.completion import known_names
from inferbus.cli.letters import ProgressLine, choosing_letters, selection_of
from inferbus.cli.options import Invocation, command


@command()
@click.argument("name", shell_complete=known_names)
@choosing_letters
@click.option("--id", "ids", multiple=True, help="Only the request with this id, even if it was replayed before.")
@click.option("--all", "again", is_flag=True, help="Include those that an earlier replay sent.")
@click.option("--limit", type=click.IntRange(1), help="Send at most this many.")
@click.option("--rate", type=click.FloatRange(0.001, 1e9), help="Send at most this many a second.")
@click.option("--dry-run", is_flag=True, help="List them, and send nothing.")
def replay(
    invocation: Invocation,
    name: str,
    limit: int | None,
    rate: float | None,
    as_json: bool,
    dry_run: bool,
    **choice: Any,
) -> None:
    """Send dead letters back to the topic that they came from.

    Each keeps its id, key and value, and gets a fresh arrival time and deadline. A replay
    remembers what it has sent, so the next one sends only the rest.
    """
    from inferbus.ops.replay import ReplayOptions, replay_dead_letters
    from inferbus.runtime.loop import run
    from inferbus.telemetry.causes import counted

    options = ReplayOptions(limit, rate, as_json, ProgressLine(), partial(click.echo, err=True))
    config, selection = invocation.config(), selection_of(**choice)
    count = run(replay_dead_letters(config, name, selection, dry_run=dry_run, report=click.echo, options=options))
    click.echo(f"{'Would replay' if dry_run else 'Replayed'} {counted(count, 'dead letter')}.", err=True)

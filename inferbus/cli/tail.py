"""`inferbus tail`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command

if TYPE_CHECKING:
    from inferbus.config import Config


@command()
@click.argument("name", shell_complete=known_names)
@click.option("--from-beginning", is_flag=True, help="Start with the oldest result, not the next new one.")
@click.option("--status", type=click.Choice(["ok", "error", "dropped"]), help="Show only these.")
@click.option("--count", "-n", type=click.IntRange(1), help="Stop after this many.")
@click.option("--follow/--no-follow", default=True, help="With --no-follow, stop at the end of the topic.")
def tail(
    invocation: Invocation, name: str, from_beginning: bool, status: str | None, count: int | None, follow: bool
) -> None:
    """Print results as they come, one JSON line each."""
    from inferbus.runtime.loop import run

    with suppress(KeyboardInterrupt):
        run(_tail(invocation.config(), name, from_beginning or not follow, status, count, follow))


async def _tail(
    config: Config, name: str, from_beginning: bool, status: str | None, count: int | None, follow: bool
) -> None:
    from inferbus.control.topic import with_layout
    from inferbus.kafka.connect import open_admin
    from inferbus.kafka.reader import open_reader
    from inferbus_schemas import headers as h

    shown = 0
    async with (
        open_admin(config.kafka) as admin,
        open_reader(admin, config.kafka, (await with_layout(admin, config, name)).topics(name).results) as reader,
    ):
        async for records in await reader.stream(from_beginning=from_beginning, follow=follow):
            for record in records:
                if status is None or h.find(record.headers, h.STATUS) == status.encode():
                    click.echo(record.value or b"")
                    shown += 1
                    if shown == count:
                        return

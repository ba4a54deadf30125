"""`inferbus result`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from inferbus.client.lookup import Found

UNFINISHED = 3


@command()
@click.argument("name")
@click.argument("request_id", metavar="ID")
@click.option(
    "--since",
    type=duration,
    default="24h",
    show_default=True,
    help="How far back to look for an id of your own making.",
)
def result(invocation: Invocation, name: str, request_id: str, since: float) -> None:
    """Print a request's outcome, or that it is pending or started.

    The exit status is 0 for ok, 1 for error or dropped, and 3 if there is no outcome yet. Only a
    forwarder with track_started tells started from pending.
    """
    from inferbus.client.lookup import look_up
    from inferbus.kafka.connect import open_admin
    from inferbus.runtime.loop import run

    config = invocation.config()
    dialect = config.dialect(name, among=("native", "llm-engine"))

    async def find() -> Found:
        async with open_admin(config.kafka) as admin:
            return await look_up(admin, config, name, request_id, since)

    state, record = run(find())
    if record and state != "started":
        click.echo(record.value)
        raise SystemExit(0 if state == "ok" else 1)
    if dialect == "llm-engine":
        task = {"task_id": request_id, "status": state.upper(), "result": None, "traceback": None, "status_code": None}
        click.echo(json.dumps(task))
    else:
        click.echo(json.dumps({"id": request_id, "status": state, "model": name}))
    raise SystemExit(UNFINISHED)

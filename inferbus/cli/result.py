"""`inferbus result`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from inferbus.client.lookup import Found
    from inferbus.kafka.records import Record

UNFINISHED = 3


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("request_id", metavar="ID")
@click.option(
    "--since",
    type=duration,
    default="24h",
    show_default=True,
    help="How far back to look for an id of your own making.",
)
@click.option("--request", "with_request", is_flag=True, help="Add the request itself, without its credentials.")
def result(invocation: Invocation, name: str, request_id: str, since: float, with_request: bool) -> None:
    """Print a request's outcome, or that it is pending or started.

    The exit status is 0 for ok, 1 for error or dropped, and 3 if there is no outcome yet. Only a
    forwarder with track_started tells started from pending.
    """
    from inferbus.client.lookup import find_request, look_up
    from inferbus.control.topic import with_layout
    from inferbus.kafka.connect import open_admin
    from inferbus.runtime.loop import run

    config = invocation.config()
    dialect = config.dialect(name, among=("native", "llm-engine"))

    async def find() -> tuple[Found, Record | None]:
        async with open_admin(config.kafka) as admin:
            question = admin, await with_layout(admin, config, name), name, request_id, since
            return await look_up(*question), await find_request(*question) if with_request else None

    (state, record), request = run(find())
    if has_ended := record is not None and state != "started":
        line = record and record.value
    elif dialect == "llm-engine":
        task = {"task_id": request_id, "status": state.upper(), "result": None, "traceback": None, "status_code": None}
        line = json.dumps(task).encode()
    else:
        line = json.dumps({"id": request_id, "status": state, "model": name}).encode()
    click.echo(_with_request(line or b"{}", request) if with_request else line)
    raise SystemExit(int(state != "ok") if has_ended else UNFINISHED)


def _with_request(line: bytes, request: Record | None) -> bytes:
    from inferbus.client.lookup import as_shown
    from inferbus.payload import jsontext

    if request is None:
        click.echo("The request was not found: it has left its topic, or is older than --since.", err=True)
    return b'%b,"request":%b}' % (line.rstrip().removesuffix(b"}"), jsontext.encode(request and as_shown(request)))

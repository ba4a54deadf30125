"""`inferbus result`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from inferbus.kafka.records import Record
    from inferbus.requester.lookup import State

EXIT_STATUSES = {"ok": 0, "error": 1, "dropped": 1, "pending": 3, "started": 3, "expired": 4, "unknown": 4}


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("request_id", metavar="ID")
@click.option("--since", type=duration, help="How far back to look for an id of your own. Unset means no limit.")
@click.option("--request", "with_request", is_flag=True, help="Add the request itself, without its credentials.")
def result(invocation: Invocation, name: str, request_id: str, since: float | None, with_request: bool) -> None:
    """Print a request's newest outcome, or why it has none.

    The exit status is 0 for ok, 1 for error or dropped, 3 for pending or started, and 4 for expired or unknown.
    Only a forwarder with track_started tells started from pending.
    """
    from inferbus.control.topic import with_layout
    from inferbus.kafka.connect import open_admin, open_client
    from inferbus.kafka.probe import Probe
    from inferbus.kafka.topics import exists
    from inferbus.ops.requests import find_request
    from inferbus.requester.lookup import look_up
    from inferbus.requester.records import as_spelled
    from inferbus.runtime.loop import run

    config, request_id = invocation.config(), as_spelled(request_id)
    dialect = config.dialect(name, among=("native", "llm-engine"))

    async def find() -> tuple[State, Record | None]:
        async with open_admin(config.kafka) as admin, open_client(config.kafka) as client:
            known = await with_layout(admin, config, name)
            topics = known.topics(name)
            if not (await exists(admin, topics.results) or await exists(admin, topics.requests)):
                raise click.ClickException(f"the topic {topics.results} does not exist; check the name")
            question = admin, Probe(client), known, name, request_id
            state = await look_up(*question, since)
            return state, await find_request(*question, state) if with_request else None

    state, request = run(find())
    if state.result:
        line = state.result.value
    elif dialect == "llm-engine":
        empty = dict.fromkeys(("result", "traceback", "status_code"))
        line = json.dumps({"task_id": request_id, "status": state.status.upper(), **empty}).encode()
    else:
        line = json.dumps({"id": request_id, "status": state.status, "model": name}).encode()
    click.echo(_with_request(line or b"{}", request) if with_request else line)
    raise SystemExit(EXIT_STATUSES[state.status])


def _with_request(line: bytes, request: Record | None) -> bytes:
    from inferbus.ops.requests import as_shown
    from inferbus.payload import jsontext

    if request is None:
        click.echo("The request was not found: it was never sent, or has left its topic.", err=True)
    return b'%b,"request":%b}' % (line.rstrip().removesuffix(b"}"), jsontext.encode(request and as_shown(request)))

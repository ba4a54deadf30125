"""`inferbus usage`."""

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration


@command()
@click.argument("name", shell_complete=known_names)
@click.option("--since", type=duration, default="1d", show_default=True, help="The window for outcomes.")
@click.option("--by", metavar="EXPR", help="Group by queue, caller, variant, stage, or such as headers.tenant.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def usage(invocation: Invocation, name: str, since: float, by: str | None, as_json: bool) -> None:
    """Add up the tokens that a language model has spent.

    Retries, failures and shadows all count. --by sees queue, caller, variant, stage, branch, status, id, key,
    headers and output.
    """
    from rich.console import Console

    from inferbus.cli.status import new_table
    from inferbus.ops.usage import add_up
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run
    from inferbus.telemetry.causes import one_line

    account = run(add_up(invocation.config(), name, since, by))
    if as_json:
        click.echo(jsontext.encode(account))
        return
    table = new_table(by or "", "requests", "prompt tokens", "completion tokens", "total tokens")
    for spent in (*account.groups, account.total):
        counts = spent.requests, spent.usage.prompt_tokens, spent.usage.completion_tokens, spent.usage.total_tokens
        table.add_row("in all" if spent.by is None else one_line(spent.by), *(f"{count:,}" for count in counts))
    Console(highlight=False, markup=False, emoji=False, width=1000).print(table)
    if not account.total.usage.total_tokens:
        click.echo("No outcome in this window has token counts. Only the protocol `openai` reads them.")

"""`inferbus errors`."""

from typing import Any

import click

from inferbus.cli.completion import known_names
from inferbus.cli.letters import ProgressLine, choosing_letters, selection_of
from inferbus.cli.options import Invocation, command

SHOWN = 20


@command()
@click.argument("name", shell_complete=known_names)
@choosing_letters
@click.option("--all", "again", is_flag=True, help="Include those that have been replayed.")
def errors(invocation: Invocation, name: str, as_json: bool, **choice: Any) -> None:
    """Group a name's dead letters by their cause, leaving out those that have been replayed.

    The most common cause comes first. `inferbus result NAME ID --request` shows an example whole.
    """
    from inferbus.ops.causes import gather_causes
    from inferbus.ops.diagnosis import as_time
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run
    from inferbus.telemetry.causes import counted, one_line

    causes = run(gather_causes(invocation.config(), name, selection_of(**choice), ProgressLine()))
    if as_json:
        click.echo(jsontext.encode(causes))
        return
    total = sum(cause.count for cause in causes)
    among = " among those chosen" if any(value for name, value in choice.items() if name != "again") else ""
    click.echo(f"{name} has {counted(total, 'dead letter')}{among}.")
    if not (total or choice["again"]):
        click.echo("Any that have been replayed are left out. --all lists those too.")
    for cause in causes[:SHOWN]:
        at = f" at {cause.stage}" if cause.stage not in (name, "") else ""
        click.echo(f"\n{cause.count:>9,}  {one_line(f'{cause.code}{at}: {cause.message}', 2000)}")
        times = f"first {as_time(cause.first_ms)}, last {as_time(cause.last_ms)}"
        varies = "; its numbers vary" if cause.varies else ""
        click.echo(f"{'':11}{times}, example {one_line(cause.example_id)}{varies}")
    if rest := causes[SHOWN:]:
        click.echo(f"\n{sum(cause.count for cause in rest):>9,}  of {len(rest):,} other causes, which --json lists")

"""`inferbus status`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from inferbus.cli.options import DurationType, Invocation, command

if TYPE_CHECKING:
    from inferbus.client.status import ModelStatus


@command()
@click.argument("names", nargs=-1)
@click.option("--since", type=DurationType(), default="5m", show_default=True, help="The window for outcomes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def status(invocation: Invocation, names: list[str], since: float, as_json: bool) -> None:
    """Show each model's lag, consumers and outcomes."""
    from inferbus import jsontext
    from inferbus.client.status import gather_status
    from inferbus.loop import run

    models = run(gather_status(invocation.config(), names, since))
    if as_json:
        click.echo(jsontext.encode(models))
    elif models:
        _print_table(models, since)
    else:
        click.echo("No model has topics here yet. Start one with `inferbus forwarder NAME --url URL`.")


def _print_table(models: list[ModelStatus], since: float) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, header_style="bold", pad_edge=False)
    table.add_column("model", overflow="fold")
    for heading in ("consumers", "lag", "ok", "error", "dropped", "per s", "p50 ms", "p99 ms"):
        table.add_column(heading, justify="right", no_wrap=True)
    notes = [f"Outcomes are those of the last {since:g}s."]
    for model in models:
        numbers = (
            model.consumers,
            model.lag,
            model.ok,
            model.error,
            model.dropped,
            model.rate,
            model.p50_ms,
            model.p99_ms,
        )
        table.add_row(model.name, *("-" if number is None else f"{number:,}" for number in numbers))
        if model.sampled:
            notes.append(f"{model.name}: only its newest results were counted; the rate covers all.")
        if model.lag and not model.consumers:
            notes.append(f"{model.name}: requests are waiting, and nothing consumes them.")
    console = Console(highlight=False, markup=False)
    console.print(table)
    console.print("\n".join(notes), style="dim")

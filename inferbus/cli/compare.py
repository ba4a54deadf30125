"""`inferbus compare`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from inferbus.ops.agreement import Comparison


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("variant")
@click.option("--since", type=duration, default="1h", show_default=True, help="The window for outcomes.")
@click.option("--on", metavar="EXPR", help="Compare only this part of each output, such as output.predictions[0].")
@click.option("--tolerance", type=click.FloatRange(0), default=0.0, help="Numbers this far apart still agree.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def compare(
    invocation: Invocation, name: str, variant: str, since: float, on: str | None, tolerance: float, as_json: bool
) -> None:
    """Compare a variant's errors and latency with main's.

    For a shadow, it also says how often the two outputs agree, and shows some that differ.
    """
    from inferbus.ops import compare
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run

    found = run(compare.compare(invocation.config(), name, variant, since, on, tolerance))
    click.echo(jsontext.encode(found) if as_json else "\n".join(_lines(found)))


def _lines(found: Comparison) -> Iterator[str]:
    from inferbus.telemetry.causes import one_line

    name, width = found.variant.name, max(len(found.main.name), len(found.variant.name))
    yield f"{'':{width}}  {'requests':>10}  {'errors':>7}  {'call p50 ms':>11}  {'p99 ms':>6}"
    for side in (found.main, found.variant):
        rate = f"{side.errors / side.requests:.2%}" if side.requests else "-"
        p50, p99 = ("-" if each is None else f"{each:,}" for each in (side.p50_ms, side.p99_ms))
        yield f"{side.name:{width}}  {side.requests:>10,}  {rate:>7}  {p50:>11}  {p99:>6}"
    if found.compared:
        yield f"\n{found.agreed:,} of {found.compared:,} outputs agree ({found.agreed / found.compared:.2%})."
    elif found.role == "shadow":
        yield "\nNo two outputs could be compared."
    for each in found.examples:
        at = f" at {each.at}" if each.at else ""
        yield "  " + one_line(f"{each.id}{at}: {found.main.name} has {each.main}, and {name} has {each.variant}", 1000)
    if found.unreadable:
        yield f"In {found.unreadable:,} pairs, --on finds nothing in either output; check it against a result."
    if found.passed_on:
        yield f"{found.passed_on:,} requests went on to a join or a later stage, so their results lack main's output."
    if found.unmatched:
        yield f"{found.unmatched:,} of {name}'s outcomes have no real one on the result topic yet, and are left out."

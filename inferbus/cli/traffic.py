"""`inferbus traffic`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.control import warn
from inferbus.cli.options import Invocation, command

if TYPE_CHECKING:
    from inferbus.ops.variants import VariantStatus


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("shares", nargs=-1, metavar="[VARIANT=SHARE]...")
@click.option("--reset", is_flag=True, help="Go back to the config's shares, even for a canary that was taken out.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def traffic(invocation: Invocation, name: str, shares: tuple[str, ...], reset: bool, as_json: bool) -> None:
    """Show the variants' shares, or change them, as in v2=25%.

    A change needs no restart. It lasts through restarts and overrides the config, until --reset, or
    until a shadow is made a canary or the other way round.
    """
    from inferbus.ops.steering import change_shares
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run

    if shares and reset:
        raise click.UsageError("give new shares or --reset, not both")
    percents = dict(map(_parse, shares))
    if len(percents) < len(shares):
        raise click.UsageError("give each variant one share")
    _, variants = run(change_shares(invocation.config(), name, percents, warn, reset=reset))
    if as_json:
        click.echo(jsontext.encode(variants))
    else:
        done = [f"Cleared the shares of {name}."] if reset else []
        click.echo("\n".join(done + _lines(name, variants)) or f"{name} has no variants.")


def _parse(assignment: str) -> tuple[str, float]:
    from inferbus.config.values import parse_percent

    variant, equals, share = assignment.partition("=")
    try:
        return variant, parse_percent(share)
    except ValueError as error:
        raise click.UsageError(
            str(error) if equals else f"write {assignment} as VARIANT=SHARE, such as v2=25%"
        ) from None


def _lines(name: str, variants: list[VariantStatus]) -> list[str]:
    from inferbus.ops.variants import canaries_of
    from inferbus.telemetry.causes import one_line
    from inferbus_schemas.result import MAIN, label_of

    rows = []
    for (stage, branch), one in {(each.stage, each.branch): each for each in variants}.items():
        rest = max(0.0, 100 - sum(each.percent for each in canaries_of(one, variants)))
        rows.append((MAIN if stage == name else label_of(label_of(stage, branch), MAIN), f"{rest:g}%", ""))
        for each in (each for each in variants if (each.stage, each.branch) == (stage, branch)):
            note = f", {each.configured:g}% in the config" if each.percent != each.configured else ""
            if each.taken_out:
                note += f", taken out: {one_line(each.taken_out, 1000)}"
            rows.append((each.name, "" if each.role == "fallback" else f"{each.percent:g}%", each.role + note))
    width = max((len(label) for label, *_ in rows), default=0)
    return [f"{label:{width}}  {share:>6}  {words}".rstrip() for label, share, words in rows]

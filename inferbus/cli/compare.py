"""`inferbus compare`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import PATH, Invocation, command, duration

if TYPE_CHECKING:
    from inferbus.ops.accuracy import Estimate, Verdict
    from inferbus.ops.agreement import Comparison


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("variant", required=False)
@click.argument("other", required=False)
@click.option("--since", type=duration, help="The window for outcomes.  [default: 1h, or all with --labels]")
@click.option("--on", metavar="EXPR", help="Compare only this part of each output, such as output.predictions[0].")
@click.option("--tolerance", type=click.FloatRange(0), default=0.0, help="Numbers this far apart still agree.")
@click.option("--labels", type=PATH, metavar="TOPIC_OR_FILE", help="The right answers, as JSON or in a CSV file.")
@click.option("--label", metavar="EXPR", help="The right answer in each of those, such as label.truth.")
@click.option("--label-key", metavar="EXPR", help="Its request's key or id. Unset means the label's own key.")
@click.option("--result-key", metavar="EXPR", help="What to join a result by. Unset means its key, or else its id.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def compare(
    invocation: Invocation,
    name: str,
    variant: str | None,
    other: str | None,
    since: float | None,
    on: str | None,
    tolerance: float,
    labels: str | None,
    as_json: bool,
    **of_labels: str | None,
) -> None:
    """Compare a variant with main, or with another.

    It gives their errors and latency. For a shadow, it also says how often the two outputs agree, and shows
    some that differ. With --labels, it gives each variant's accuracy or mean absolute error instead.
    """
    from inferbus.ops import compare
    from inferbus.ops.accuracy import Question
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run

    variants = [each for each in (variant, other) if each]
    if not (variants or labels):
        raise click.UsageError("name one variant to compare with main, or two, or give --labels")
    if labels:
        question = Question(on, tolerance, **of_labels)
        verdict = run(compare.judge(invocation.config(), name, variants, since, labels, question))
        click.echo(jsontext.encode(verdict) if as_json else "\n".join(_verdict_lines(verdict)))
        return
    if any(of_labels.values()):
        raise click.UsageError("--label, --label-key and --result-key go with --labels")
    found = run(compare.compare(invocation.config(), name, variants, 3600 if since is None else since, on, tolerance))
    click.echo(jsontext.encode(found) if as_json else "\n".join(_lines(found)))


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    from inferbus.telemetry.causes import one_line

    def shown(estimate: Estimate | None, form: str) -> str:
        if not estimate:
            return "-"
        interval = "" if estimate.low is None else f" ({estimate.low:{form}} to {estimate.high:{form}})"
        return f"{estimate.value:{form}}{interval}"

    columns = [
        ["", *(one_line(each.variant) for each in verdict.scores)],
        ["labelled", *(f"{each.count:,}" for each in verdict.scores)],
    ]
    if any(each.accuracy for each in verdict.scores):
        columns.append(["accuracy", *(shown(each.accuracy, ".1%") for each in verdict.scores)])
    if any(each.mean_absolute_error for each in verdict.scores):
        columns.append(["mean absolute error", *(shown(each.mean_absolute_error, ",.4g") for each in verdict.scores)])
    for row in zip(*columns, strict=True):
        yield "  ".join(cell.ljust(max(map(len, column))) for cell, column in zip(row, columns, strict=True)).rstrip()
    yield "\nEach interval holds the true figure with 95% confidence."
    if verdict.unmatched:
        yield f"{verdict.unmatched:,} of {verdict.labels:,} labels match no answer by key or id, and are left out."
    if verdict.unreadable_labels:
        yield f"{verdict.unreadable_labels:,} labels have no key, or no class or number; check --label and --label-key."
    if verdict.words_for_numbers:
        yield f"{verdict.words_for_numbers:,} answers are numbers whose labels are text; write those as plain numbers."
    if verdict.unreadable_outputs:
        yield f"In {verdict.unreadable_outputs:,} answers, --on finds nothing like the label; check it against one."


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
        why = f"so their results lack {found.main.name}'s output"
        yield f"{found.passed_on:,} requests went on to a join or a later stage, {why}."
    if found.unmatched:
        yield f"{found.unmatched:,} of the shadow's outcomes have none to be compared with yet, and are left out."

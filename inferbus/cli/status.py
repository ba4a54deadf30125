"""`inferbus status`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from rich.table import Table

    from inferbus.ops.status import ModelStatus


@command()
@click.argument("names", nargs=-1, shell_complete=known_names)
@click.option("--since", type=duration, default="5m", show_default=True, help="The window for outcomes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def status(invocation: Invocation, names: list[str], since: float, as_json: bool) -> None:
    """Show each model's lag and outcomes, and say what is wrong."""
    from inferbus.ops.status import gather_status
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run

    models = run(gather_status(invocation.config(), names, since))
    if as_json:
        click.echo(jsontext.encode(models))
    elif models:
        _print_table(models, since)
    else:
        click.echo("No model has topics here yet. Start one with `inferbus forwarder NAME --url URL`.")


def _print_table(models: list[ModelStatus], since: float) -> None:
    from rich.console import Console

    from inferbus.ops.diagnosis import as_age
    from inferbus.ops.variants import role_in_words

    table = new_table("model", "consumers", "lag", "oldest", "ok", "error", "dropped", "per s", "p50 ms", "p99 ms")
    notes = [f"Outcomes are those of the last {since:g}s."]
    for model in models:
        waiting = (
            *map(_number, (model.consumers, model.lag)),
            as_age(model.oldest_seconds) if model.oldest_seconds else "-",
        )
        numbers = model.ok, model.error, model.dropped, model.rate, model.p50_ms, model.p99_ms
        table.add_row(f"{model.name} (paused)" if model.paused else model.name, *waiting, *map(_number, numbers))
        for queue in model.queues:
            oldest = as_age(queue.oldest_seconds) if queue.oldest_seconds else "-"
            table.add_row(
                f"  {queue.name} (paused)" if queue.paused else f"  {queue.name}", "", _number(queue.lag), oldest
            )
        if usage := model.usage:
            parts = f"{usage.prompt_tokens:,} in prompts, and {usage.completion_tokens:,} in completions"
            notes.append(f"{model.name}: {usage.total_tokens:,} tokens were spent, {parts}.")
        for each in model.variants:
            notes.append(f"{model.name}: {each.name} is {role_in_words(each.role, each.percent)}.")
        notes += [f"{model.name}: the bottleneck is {stage.name}." for stage in model.stages if stage.bottleneck]
        notes += [
            f"{model.name}: {stage.name}/{branch.name} gave no answer to {branch.missing:,} of the requests."
            for stage in model.stages
            for branch in stage.branches
            if branch.missing
        ]
        if model.sampled:
            notes.append(f"{model.name}: only its newest results were counted; the rate covers all.")
    console = Console(highlight=False, markup=False, width=1000)  # or it would split names to fit
    console.print(table)
    for model in models:
        if model.stages:
            console.print()
            console.print(_stage_table(model))
    console.print("\n".join(notes), style="dim")
    for model in models:
        for reason in model.reasons:
            console.print(f"{model.name}: {reason}.", style="yellow", soft_wrap=True, emoji=False)


def _stage_table(model: ModelStatus) -> Table:
    table = new_table(model.name, "consumers", "lag", "error", "dropped", "wait ms", "model ms", "busy")
    for stage in model.stages:
        numbers = stage.consumers, stage.lag, stage.error, stage.dropped, stage.wait_ms, stage.model_ms
        busy = "-" if stage.busy is None else f"{stage.busy:.0%}"
        table.add_row(f"{'▶' if stage.bottleneck else ' '} {stage.name}", *map(_number, numbers), busy)
        for branch in stage.branches:
            table.add_row(f"    {branch.name}", *[""] * 4, _number(branch.wait_ms), _number(branch.model_ms))
    return table


def new_table(first: str, *others: str) -> Table:
    from rich.table import Table

    table = Table(box=None, header_style="bold", pad_edge=False)
    table.add_column(first)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _number(number: float | None) -> str:
    return "-" if number is None else f"{number:,}"

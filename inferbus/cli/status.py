"""`inferbus status`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from rich.table import Table

    from inferbus.ops.status import ModelStatus, Outcomes

DEFAULT_SINCE, LEAST_EVENTS = 300, 10


@command()
@click.argument("names", nargs=-1, shell_complete=known_names)
@click.option(
    "--since",
    type=duration,
    default="5m",
    show_default=True,
    help="The window for outcomes. Past an hour, for the timeline too.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def status(invocation: Invocation, names: list[str], since: float, as_json: bool) -> None:
    """Show each model's lag and outcomes, what has happened to it, and what is wrong."""
    from inferbus.ops.jobs import describe_jobs
    from inferbus.ops.status import gather_status, worst_first
    from inferbus.payload import jsontext
    from inferbus.runtime.loop import run

    models = run(gather_status(invocation.config(), names, since))
    if as_json:
        click.echo(jsontext.encode(models))
    elif models:
        _print_table(worst_first(models), since)
        for line in run(describe_jobs(invocation.config(), names)):
            click.echo(line)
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
        table.add_row(f"{model.name} (paused)" if model.paused else model.name, *waiting, *_outcomes(model, model.rate))
        for queue in model.queues:
            oldest = as_age(queue.oldest_seconds) if queue.oldest_seconds else "-"
            label = f"  {queue.name} (paused)" if queue.paused else f"  {queue.name}"
            table.add_row(label, "", _number(queue.lag), oldest, *_outcomes(queue))
        for kind, answerers in (("variant", model.by_variant), ("version", model.by_version)):
            for each in answerers:
                place = f" of {each.branch or each.stage}" if model.stages else ""
                table.add_row(f"  {kind} {each.name}{place}", "", "", "", *_outcomes(each))
        if usage := model.usage:
            parts = f"{usage.prompt_tokens:,} in prompts, and {usage.completion_tokens:,} in completions"
            notes.append(f"{model.name}: {usage.total_tokens:,} tokens were spent, {parts}.")
        notes += [f"{model.name}: {v.name} is {role_in_words(v.role, v.percent)}." for v in model.variants]
        for stage in (stage for stage in model.stages if stage.bottleneck):
            branch = "".join(f", in its branch {each.name}" for each in stage.branches if each.bottleneck)
            notes.append(f"{model.name}: the bottleneck is {stage.name}{branch}.")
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
    for line in _timeline(models, since):
        console.print(line, soft_wrap=True, emoji=False)
    for model in models:
        for reason in model.reasons:
            console.print(f"{model.name}: {reason}.", style="yellow", soft_wrap=True, emoji=False)


def _outcomes(of: Outcomes, rate: float | None = None) -> list[str]:
    counts, times = map(_number, (of.ok, of.error, of.dropped)), map(_number, (of.p50_ms, of.p99_ms))
    return [*counts, "" if rate is None else _number(rate), *times]


def _timeline(models: list[ModelStatus], since: float) -> list[str]:
    """Returns all events of the window, or more than that if they are few."""
    from inferbus.ops.diagnosis import as_time
    from inferbus.runtime.clock import epoch_ms
    from inferbus.telemetry.causes import one_line

    events = sorted(((each, model) for model in models for each in model.timeline), key=lambda pair: pair[0].at_ms)
    if since <= DEFAULT_SINCE:  # or a start of fifty models would fill the screen
        events = [pair for pair in events if pair[0].what not in ("start", "stop")]
    within = sum(event.at_ms >= epoch_ms() - 1000 * since for event, _ in events)
    lines = []
    for event, model in events[-max(within, LEAST_EVENTS) :]:
        place = f"{model.name}/{event.stage}" if model.stages and event.stage else model.name
        times = f" ({event.times} times)" if event.times > 1 and event.what in ("start", "stop", "crash") else ""
        lines.append(f"{as_time(event.at_ms)}  {one_line(place)}: {one_line(event.words, 1000)}{times}")
    return lines


def _stage_table(model: ModelStatus) -> Table:
    table = new_table(model.name, "consumers", "lag", "error", "dropped", "wait ms", "model ms", "busy")
    for stage in model.stages:
        numbers = stage.consumers, stage.lag, stage.error, stage.dropped, stage.wait_ms, stage.model_ms
        busy = "-" if stage.busy is None else f"{stage.busy:.0%}"
        table.add_row(f"{'▶' if stage.bottleneck else ' '} {stage.name}", *map(_number, numbers), busy)
        for branch in stage.branches:
            table.add_row(
                f"  {'▶' if branch.bottleneck else ' '} {branch.name}",
                *[""] * 4,
                _number(branch.wait_ms),
                _number(branch.model_ms),
            )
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

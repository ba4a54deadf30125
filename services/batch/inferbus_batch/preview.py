"""`inferbus batch --dry-run`: how the input is read, and what the config makes of its first records."""

from collections.abc import Sequence
from itertools import islice

import click

from inferbus.config import Config
from inferbus.payload import media
from inferbus.requester.records import headers_of
from inferbus.runtime.loop import run
from inferbus.step.flow import Flow
from inferbus_batch.inputs.item import Item, Problem
from inferbus_batch.inputs.reader import printable
from inferbus_batch.score import read, sources_of
from inferbus_batch.spec import JobSpec

PREVIEWED, PREVIEWED_BYTES = 5, 2000


def preview(spec: JobSpec, config: Config) -> bool:
    """Prints it all, and says whether every expression and template worked."""
    flow = Flow(spec.name, config.owner(spec.name)) if config.first_step(spec.name) else None
    with sources_of(spec) as sources:
        reader, described = read(spec, sources)
        items = list(islice(reader.items(), PREVIEWED))
    click.echo(described)
    if flow and not flow.starts_as_is:
        is_well = run(_show_mapped(items, spec, config))
    else:
        click.echo("\n".join(map(_shown, items)))
        is_well = True
    return is_well and not any(isinstance(each.body, Problem) and each.body.is_of_expression for each in items)


async def _show_mapped(items: Sequence[Item], spec: JobSpec, config: Config) -> bool:
    from inferbus.worker.sample import FIX, open_preview  # a job that is no dry run needs none of a service's code
    from inferbus.worker.trial import record_of

    is_well = True
    async with open_preview(config, spec.name) as mapped:
        for item in items:
            lines = []
            if not isinstance(item.body, Problem):
                headers = headers_of({"content_type": item.content_type, "method": item.method or spec.method})
                lines = await mapped.lines(record_of(config.topics(spec.name).requests, None, item.body, headers))
            click.echo("\n  ".join([_shown(item), *lines]))
            is_well &= not any(line.startswith(FIX) for line in lines)
    return is_well


def _shown(item: Item) -> str:
    if isinstance(item.body, Problem):
        body = f"fails, since {item.body.message}"
    elif media.kind_of(item.content_type) == "binary":
        body = f"{len(item.body):,} bytes of {item.content_type}"
    else:
        body = item.body[:PREVIEWED_BYTES].decode(errors="replace")
        if len(item.body) > PREVIEWED_BYTES:
            body += "…"
    return printable(f"{f'{item.file}, ' if item.file else ''}line {item.line}: {body}")

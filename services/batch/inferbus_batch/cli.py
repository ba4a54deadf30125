"""`inferbus batch`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import PATH, Invocation, command, duration

MODEL_FLAGS = (
    "url",
    "fleet",
    "label",
    "function",
    "mlflow",
    "workers",
    "protocol",
    "model",
    "concurrency",
    "max_batch",
    "timeout",
)
PROMPT_FLAGS = "prompt", "prompt_file", "prompt_system", "prompt_schema"
SOME_ROWS_FAILED = 3


def _names(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in value.split(","))) if value else ()


def _delimiter(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    from inferbus_batch.inputs.delimited import NO_DELIMITER

    value = value and {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}.get(value, value)
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise click.BadParameter("give one character, `tab` or `none`")
    return value


def _size(context: click.Context, parameter: click.Parameter, value: str | None) -> int | None:
    from inferbus.config.values import parse_size

    try:
        return None if value is None else parse_size(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _batch_id(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not (0 < len(value) <= 200 and value.isprintable()):
        raise click.BadParameter("give 1 to 200 printable characters")
    return value


@command(model_flags=(*MODEL_FLAGS, *PROMPT_FLAGS))
@click.argument("name", shell_complete=known_names)
@click.argument("more", nargs=-1, type=PATH, metavar="")
@click.option(
    "--input",
    "-i",
    "sources",
    type=PATH,
    required=True,
    multiple=True,
    metavar="IN...",
    help="Files, folders, globs or storage URLs, or - for standard input.",
)
@click.option(
    "--output", "-o", "target", type=PATH, metavar="OUT", help="JSON Lines, or .csv, .tsv or .parquet.  [required]"
)
@click.option("--dry-run", is_flag=True, help="Print how the input is read and its first requests, and stop.")
@click.option("--typed", is_flag=True, help="In Parquet, give `prediction` and kept columns real types.")
@click.option("--resume", is_flag=True, help="Finish a job that was stopped.")
@click.option("--retry-failed", is_flag=True, help="Redo only the records that failed.")
@click.option("--overwrite", is_flag=True, help="Replace the output.")
@click.option(
    "--columns", callback=_names, metavar="A,B", help="A table's features. Unset means all that are not kept."
)
@click.option("--keep", callback=_names, metavar="A,B", help="Columns or JSON fields to carry to the output.")
@click.option("--as", "shape", type=click.Choice(["v1", "v2", "seldon", "json"]), help="How a row becomes a request.")
@click.option("--body", metavar="EXPR", help="In place of --as, an expression such as '{prompt: request.text}'.")
@click.option("--input-name", default="input-0", show_default=True, help="The tensor's name, for v2.")
@click.option("--datatype", help="The tensor's datatype, for v2. Unset means INT64 or FP64.")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "json", "text", "csv", "tsv", "parquet", "files", "openai-batch"]),
    help="If IN's name does not say.",
)
@click.option("--encoding", help="Such as cp1252. UTF-8 and UTF-16 need no mention.")
@click.option(
    "--delimiter", callback=_delimiter, help="A table's delimiter, `tab` or `none`. Unset means that it is detected."
)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="A table's decimal mark. Unset means that it is detected."
)
@click.option("--header/--no-header", default=None, help="With no header, columns are named 1, 2, 3 and so on.")
@click.option("--skip-lines", type=click.IntRange(0), default=0, help="Lines at a file's start to pass over.")
@click.option("--skip-footer", type=click.IntRange(0, 10_000), help="Rows at a table's end to pass over.")
@click.option("--score-subtotals", is_flag=True, help="Score rows in a table's middle that look like totals.")
@click.option("--quoting/--no-quoting", default=None, help="With no quoting, a quote in a table is plain text.")
@click.option("--text", callback=_names, metavar="A,B", help="Columns to read as text, whatever they look like.")
@click.option("--numbers", callback=_names, metavar="A,B", help="Columns to read as numbers. A word fails its row.")
@click.option(
    "--max-record-bytes",
    callback=_size,
    help="A longer record fails.  [default: 1MiB, or with a payload store, its limit]",
)
@click.option("--method", help="predict, explain, feedback, or a route that the config names.")
@click.option("--queue", help="One of the name's queues, such as one with a low priority.")
@click.option(
    "--emit/--no-emit", default=None, help="Whether outcomes are emitted.  [default: only if NAME has no source]"
)
@click.option("--batch-id", callback=_batch_id, help="Goes in every row. Unset means a new UUID.")
@click.option("--ledger", type=click.Path(dir_okay=False, path_type=Path), help="Unset means OUT.ledger.")
@click.option(
    "--window", type=click.IntRange(1), default=10_000, show_default=True, help="The most requests in flight."
)
@click.option("--rate", type=click.FloatRange(0, 1e9, min_open=True), help="The most requests a second.")
@click.option("--max-errors", type=click.IntRange(0), help="Stop when more records than this have failed.")
@click.option(
    "--stall-timeout", type=duration, default="5m", show_default=True, help="Stop after so long with no result."
)
@click.option(
    "--consumer-timeout", type=duration, default="20s", show_default=True, help="The same, if nothing serves NAME."
)
def batch(invocation: Invocation, name: str, more: tuple[str, ...], dry_run: bool, **flags: Any) -> None:
    """Score a file or a data set: one output row for each record, in order.

    With --url, --function or --mlflow, the job starts its own forwarder, and its own Kafka if no bootstrap is set.
    The exit status is 0 if every record is ok, 3 if some failed, and 1 if the job could not run or finish.
    """
    from inferbus.step.flow import Flow
    from inferbus_batch.inputs.item import ReadOptions
    from inferbus_batch.preview import preview
    from inferbus_batch.score import score
    from inferbus_batch.spec import JobSpec

    flags["sources"] += more  # as a shell expands a glob
    if not (flags["target"] or dry_run):
        raise click.UsageError("Missing option '--output' / '-o'.")
    if flags["body"] and flags["shape"]:
        raise click.UsageError("--body and --as both say what a row becomes; give one of them")
    has_prompt = bool(invocation.flags.keys() & PROMPT_FLAGS)
    if (has_prompt or flags["format"] == "openai-batch") and "url" in invocation.flags:
        invocation.flags.setdefault("protocol", ("openai", "--prompt" if has_prompt else "--format"))
    own = bool(invocation.flags.keys() & {"url", "fleet", "function", "mlflow"})
    given = [place for flag, (_, place) in invocation.flags.items() if flag in (*MODEL_FLAGS, *PROMPT_FLAGS)]
    stray = [place for place in given if place.startswith("--")]
    if stray and not own:
        raise click.UsageError(f"{stray[0]} is for the job's own forwarder, so it needs --url or --function")
    if own and flags["queue"]:
        raise click.UsageError("the job's own forwarder has no queues; leave out --queue, or --url and --function")
    if own and flags["emit"]:
        raise click.UsageError("the job's own forwarder emits nothing; leave out --emit, or --url and --function")
    config = invocation.config_for_model(name) if own else invocation.config()
    if not own:
        config.dialect(name, among=("native",))
    step = config.first_step(name)
    flags["max_record_bytes"] = flags["max_record_bytes"] or (
        config.payloads.max_bytes if config.payloads.store else 2**20
    )
    reading = {field.name: flags.pop(field.name) for field in fields(ReadOptions) if field.name in flags}
    spec = JobSpec(name, reading=ReadOptions(name=name, protocol=step.protocol if step else None, **reading), **flags)
    if dry_run:
        raise SystemExit(0 if preview(spec, config) else 1)
    if own:
        Flow(name, config.models[name])  # a wrong expression or template is refused before Kafka is started
    own_model = (
        config.models[name].model_dump(mode="json", by_alias=True, exclude={"variants", "queues"}) if own else None
    )
    connection = [each for each in invocation.as_arguments() if not each.startswith("--set")]  # those may hold secrets
    if score(spec, config, own_model, connection):
        raise SystemExit(SOME_ROWS_FAILED)

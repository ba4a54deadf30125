"""What `inferbus batch` does: starts or resumes a job, and writes its output."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from time import monotonic
from typing import Any

import click

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.payload import media, redact
from inferbus_batch.inputs import read_input
from inferbus_batch.inputs.item import Item, Problem
from inferbus_batch.inputs.reader import Reader, printable
from inferbus_batch.inputs.sources import Sources, open_sources
from inferbus_batch.job import Cancelled, Job, Pace, Stopped
from inferbus_batch.ledger import open_ledger
from inferbus_batch.order import Order
from inferbus_batch.outputs import Output
from inferbus_batch.progress import summary, tracked
from inferbus_batch.resume import begin, ledger_path
from inferbus_batch.rows import OpenAiRows, Rows
from inferbus_batch.run import Patience, run_job, window_for

PREVIEWED, PREVIEWED_BYTES = 5, 2000


def preview(order: Order) -> None:
    """Prints how the input is read, and its first requests."""
    with _sources_of(order) as sources:
        reader, described = _read(order, sources)
        click.echo("\n".join([described, *map(_shown, islice(reader.items(), PREVIEWED))]))


def score(order: Order, config: Config, own_model: dict[str, Any] | None, connection: Sequence[str] = ()) -> int:
    """Says how many records failed. `connection` has the flags that another command would need to reach Kafka."""
    started, output = monotonic(), Output(order.target)
    output.check_for(order.reading)
    with ExitStack() as stack:
        path, sources = order.ledger or ledger_path(output, stack), stack.enter_context(_sources_of(order))
        if output.is_among(sources):
            raise InferbusError(f"{output.name} is the input, or would become part of it; choose another output")
        if not path.exists():
            if order.retry_failed:
                raise InferbusError(f"there is no ledger at {path}, so no failed records are known")
            if output.exists() and not order.overwrite:
                finished = "; it has no ledger, so its job is not unfinished" * order.resume
                raise InferbusError(f"{output.name} exists{finished}; give --overwrite, or choose another output")
        reader, described = _read(order, sources)
        print(described, file=sys.stderr)
        with open_ledger(path) as ledger:
            begin(order, ledger, output, sources, reader)
            window = window_for(config, order.name, order.window)
            pace = Pace(window, order.rate, order.max_errors, order.method, order.emit)
            rows = (OpenAiRows if order.reading.format == "openai-batch" else Rows)(order.name, ledger.fact("batch_id"))
            job, patience = (
                Job(reader.items(), ledger, rows, pace),
                Patience(order.stall_timeout, order.consumer_timeout),
            )
            advice = "" if output.is_stream and not order.ledger else "; to go on, run the same command with --resume"
            try:
                run_job(job, reader.count, config, order.name, patience, own_model, ledger.fact("token"), order.queue)
            except (Stopped, KeyboardInterrupt) as stop:
                print(summary(ledger, monotonic() - started, finished=False), file=sys.stderr)
                if job.in_flight and not (own_model or isinstance(stop, Cancelled)):
                    cancel = shlex.join(["inferbus", "cancel", order.name, f"--batch-id={job.batch_id}", *connection])
                    print(f"{job.in_flight:,} requests may still be served. To cancel them: {cancel}", file=sys.stderr)
                raise InferbusError(f"{str(stop) or 'interrupted'}{advice}") from None
            except InferbusError:
                if not job.done:
                    stack.callback(path.unlink)  # with nothing to resume, the same command should work next time
                raise
            words = "writing the output: {} of {} rows"
            notes = output.write(lambda: tracked(ledger.batches(), words, job.done, len), reader)
            ledger.save(exported=True)
            print(summary(ledger, monotonic() - started), *notes, sep="\n", file=sys.stderr)
        if not job.failed:
            path.unlink()
        elif advice:
            print(
                f"--retry-failed redoes the failures from {path}. If you mend the input, use --overwrite.",
                file=sys.stderr,
            )
    return job.failed


@contextmanager
def _sources_of(order: Order) -> Iterator[Sources]:
    any_name = order.reading.format == "files"
    with open_sources(order.sources, order.encoding, order.max_record_bytes, any_name=any_name) as sources:
        yield sources


def _read(order: Order, sources: Sources) -> tuple[Reader, str]:
    words = "looking at the input: {} of {} files"
    reader = read_input(sources, order.reading, lambda files: tracked(files, words, len(files)))
    others = f" and {len(order.sources) - 1:,} more" * (len(order.sources) > 1)
    return reader, reader.describe(
        "standard input" if order.sources == ("-",) else redact.urls(order.sources[0]) + others
    )


def _shown(item: Item) -> str:
    if isinstance(item.body, Problem):
        body = f"fails, since {item.body.message}"
    elif media.kind_of(item.content_type) == "binary":
        body = f"{len(item.body):,} bytes of {item.content_type}"
    else:
        body = item.body[:PREVIEWED_BYTES].decode(errors="replace") + "…" * (len(item.body) > PREVIEWED_BYTES)
    return printable(f"{f'{item.file}, ' if item.file else ''}line {item.line}: {body}")

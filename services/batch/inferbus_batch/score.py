"""What `inferbus batch` does: starts or resumes a job, and writes its output."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.payload import redact
from inferbus_batch.blocks import CALLS_A_WORKER, block_size_for
from inferbus_batch.inputs import read_input
from inferbus_batch.inputs.reader import Reader
from inferbus_batch.inputs.sources import Sources, open_sources
from inferbus_batch.job import Cancelled, Job, SendOptions, Stopped
from inferbus_batch.ledger import open_ledger
from inferbus_batch.outputs import Output
from inferbus_batch.progress import summary, tracked
from inferbus_batch.resume import begin, fixed_version, ledger_path
from inferbus_batch.rows import OpenAiRows, Rows
from inferbus_batch.run import Timeouts, run_job, window_for
from inferbus_batch.spec import JobSpec
from inferbus_batch.window import Window


def score(spec: JobSpec, config: Config, own_model: dict[str, Any] | None, connection: Sequence[str] = ()) -> int:
    """Says how many records failed. `connection` has the flags that another command would need to reach Kafka."""
    started, output = monotonic(), Output(spec.target)
    output.check_for(spec.reading)
    with ExitStack() as stack:
        path, sources = spec.ledger or ledger_path(output, stack), stack.enter_context(sources_of(spec))
        if output.is_among(sources):
            raise InferbusError(f"{output.name} is the input, or would become part of it; choose another output")
        if not path.exists():
            if spec.retry_failed:
                raise InferbusError(f"there is no ledger at {path}, so no failed records are known")
            if output.exists() and not spec.overwrite:
                finished = "; it has no ledger, so its job is not unfinished" if spec.resume else ""
                raise InferbusError(f"{output.name} exists{finished}; give --overwrite, or choose another output")
        reader, described = read(spec, sources)
        print(described, file=sys.stderr)
        with open_ledger(path) as ledger:
            begin(spec, ledger, output, sources, reader)
            if own_model and own_model.get("mlflow"):
                own_model = own_model | {"mlflow": fixed_version(own_model["mlflow"], ledger)}
            block_size = block_size_for(config.models[spec.name]) if own_model and not spec.method else None
            if own_model and block_size and own_model["concurrency"] == own_model["workers"]:
                own_model = own_model | {"concurrency": CALLS_A_WORKER * own_model["workers"]}
            window = Window(spec.window, spec.window, 0) if block_size else window_for(config, spec.name, spec.window)
            options = SendOptions(window, spec.rate, spec.max_errors, spec.method, spec.emit, block_size=block_size)
            rows = (OpenAiRows if spec.reading.format == "openai-batch" else Rows)(spec.name, ledger.fact("batch_id"))
            job, timeouts = (
                Job(reader.items(), ledger, rows, options),
                Timeouts(spec.stall_timeout, spec.consumer_timeout),
            )
            advice = "" if output.is_stream and not spec.ledger else "; to go on, run the same command with --resume"
            try:
                run_job(job, reader.count, config, spec.name, timeouts, own_model, ledger.fact("token"), spec.queue)
            except (Stopped, KeyboardInterrupt) as stop:
                print(summary(ledger, monotonic() - started, finished=False), file=sys.stderr)
                if job.in_flight and not (own_model or isinstance(stop, Cancelled)):
                    cancel = shlex.join(["inferbus", "cancel", spec.name, f"--batch-id={job.batch_id}", *connection])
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
def sources_of(spec: JobSpec) -> Iterator[Sources]:
    any_name = spec.reading.format == "files"
    with open_sources(spec.sources, spec.encoding, spec.max_record_bytes, any_name=any_name) as sources:
        yield sources


def read(spec: JobSpec, sources: Sources) -> tuple[Reader, str]:
    words = "looking at the input: {} of {} files"
    reader = read_input(sources, spec.reading, lambda files: tracked(files, words, len(files)))
    others = f" and {len(spec.sources) - 1:,} more" if len(spec.sources) > 1 else ""
    return reader, reader.describe(
        "standard input" if spec.sources == ("-",) else redact.urls(spec.sources[0]) + others
    )

"""What `inferbus batch` does: starts or resumes a job, and writes its output."""

import hashlib
import shlex
import sys
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.local.folders import default_data_dir
from inferbus_batch.inputs import read_items
from inferbus_batch.inputs.file import open_input
from inferbus_batch.inputs.item import ReadOptions
from inferbus_batch.job import Cancelled, Job, Pace, Stopped
from inferbus_batch.ledger import JobLedger, open_ledger
from inferbus_batch.outputs import Output
from inferbus_batch.progress import summary
from inferbus_batch.rows import Rows
from inferbus_batch.run import Patience, run_job, window_for


@dataclass(frozen=True)
class Order:
    """A job as it was asked for. The fields are the command's flags."""

    name: str
    source: str
    target: str
    reading: ReadOptions
    encoding: str | None
    max_record_bytes: int
    batch_id: str | None
    ledger: Path | None
    resume: bool
    retry_failed: bool
    overwrite: bool
    method: str | None
    window: int
    rate: float | None
    max_errors: int | None
    stall_timeout: float
    consumer_timeout: float
    queue: str | None = None


def score(order: Order, config: Config, own_model: dict[str, Any] | None, connection: Sequence[str] = ()) -> int:
    """Says how many records failed. `connection` has the flags that another command would need to reach Kafka."""
    started, output = monotonic(), Output(order.target, order.reading.keep)
    if output.is_same_as(order.source):
        raise InferbusError(f"{output.name} is the input; choose another output")
    with ExitStack() as stack:
        path = order.ledger or _ledger_path(output, stack)
        if not path.exists():
            if order.retry_failed:
                raise InferbusError(f"there is no ledger at {path}, so no failed records are known")
            if output.exists() and not order.overwrite:
                finished = "; it has no ledger, so its job is not unfinished" * order.resume
                raise InferbusError(f"{output.name} exists{finished}; give --overwrite, or choose another output")
        file = stack.enter_context(open_input(order.source, order.encoding, order.max_record_bytes))
        items = read_items(file, order.reading)
        with open_ledger(path) as ledger:
            how = repr((order.name, order.method, file.encoding, asdict(order.reading)))
            _begin(order, ledger, output, {"input": file.digest(), "how": how})
            pace = Pace(window_for(config, order.name, order.window), order.rate, order.max_errors, order.method)
            job = Job(items, ledger, Rows(order.name, ledger.fact("batch_id")), pace)
            patience = Patience(order.stall_timeout, order.consumer_timeout)
            advice = "" if output.is_stream and not order.ledger else "; to go on, run the same command with --resume"
            try:
                run_job(job, file, config, order.name, patience, own_model, ledger.fact("token"), order.queue)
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
            output.write(ledger.rows())
            ledger.save(exported=True)
            print(summary(ledger, monotonic() - started), file=sys.stderr)
        if not job.failed:
            path.unlink()
        elif advice:
            print(
                f"--retry-failed redoes the failures from {path}. If you mend the input, use --overwrite.",
                file=sys.stderr,
            )
    return job.failed


def _begin(order: Order, ledger: JobLedger, output: Output, facts: dict[str, str]) -> None:
    if ledger.fact("token") and (order.resume or order.retry_failed):
        if ledger.fact("input") != facts["input"]:
            raise InferbusError("the input has changed since the job began; start again with --overwrite")
        if ledger.fact("how") != facts["how"] or order.batch_id not in (None, ledger.fact("batch_id")):
            raise InferbusError("the job began with another name or other options; give those, or --overwrite")
        if order.retry_failed:
            ledger.forget_failures()
        return
    if not order.overwrite and output.exists():
        raise InferbusError(f"{output.name} exists; give --overwrite, or --retry-failed to redo its failures")
    if not order.overwrite and not ledger.fact("exported") and ledger.counts()[0]:
        raise InferbusError(f"the job for {output.name} is unfinished; give --resume, or --overwrite to start again")
    ledger.start_afresh(batch_id=order.batch_id or str(uuid.uuid4()), **facts)


def _ledger_path(output: Output, stack: ExitStack) -> Path:
    if output.is_stream:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inferbus-ledger-")), "ledger")
    if output.local:
        return output.local.with_name(f"{output.local.name}.ledger")
    folder = default_data_dir().with_name("ledgers")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(output.name.encode()).hexdigest()[:16]

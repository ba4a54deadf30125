"""Batch jobs beside the last release and the real seldon-batch-processor: `make bench-batch`.

Times are of the whole command, start-up included, on a broker that is already running.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow.csv
import pyarrow.parquet

from benchmarks.rig import INFERBUS, LAST_RELEASE, Rig, median_and_spread, print_table, released, run_parts, tools_of
from inferbus.runtime.processes import free_port

SERVERS = Path(__file__).parent.parent / "tests" / "servers"
MILLION = 1_000_000


class Job(NamedTuple):
    seconds: float
    resident_mb: float  # the most, in the command's own process
    ledger_mb: float  # the most
    output_mb: float


def timed(command: Sequence[str], output: Path, lines: int) -> Job:
    started, resident, ledger = time.monotonic(), 0, 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=output.parent) as process:
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(FileNotFoundError):
                ledger = max(ledger, sum(each.stat().st_size for each in output.parent.glob(f"{output.name}.ledger*")))
            resident = max(resident, watched.memory_info().rss)
            time.sleep(0.05)
    job = Job(time.monotonic() - started, resident / 1e6, ledger / 1e6, 0)
    if process.returncode or (good := _good_rows(output)) != lines:
        sys.exit(
            f"{' '.join(command)} ended with status {process.returncode} and {process.returncode or good} good rows"
        )
    job = job._replace(output_mb=output.stat().st_size / 1e6)
    output.unlink()
    return job


def _good_rows(output: Path) -> int:
    if output.suffix == ".parquet":
        return int(pyarrow.parquet.read_metadata(output).num_rows)
    with output.open("rb") as written:
        return sum(b"FAILURE" not in line for line in written) - (output.suffix == ".csv")


def beside_seldon(rig: Rig, runs: int) -> None:
    tools = tools_of("seldon")
    port = free_port()
    ports = f"--http-port={port}", f"--grpc-port={free_port()}", f"--metrics-port={free_port()}"
    rig.serve(
        port, str(tools / "python"), str(SERVERS / "run_seldon.py"), "run_seldon.Sum", *ports, "--log-level=ERROR"
    )
    original = (str(tools / "seldon-batch-processor"),)
    ours = *INFERBUS, "seldon-batch", f"--bootstrap={rig.bootstrap}"

    def seconds(program: Sequence[str], lines: int, workers: int, size: int) -> float:
        source, output = rig.folder / "in.txt", rig.folder / "out.txt"
        source.write_text("".join(f"[[{n}, 2.5, 3]]\n" for n in range(lines)))
        flags = (
            "-d",
            "sum",
            "-g",
            "seldon",
            "-h",
            f"127.0.0.1:{port}",
            "-l",
            "error",
            "-w",
            str(workers),
            "-s",
            str(size),
        )
        return timed([*program, *flags, "-i", str(source), "-o", str(output)], output, lines).seconds

    # The original imports TensorFlow if it is there. That is not held against it.
    start_up = median(seconds(original, 1, 1, 1) for _ in range(3))
    rates: dict[str, dict[tuple[int, int], float]] = {"one line a call": {}, "mini-batches": {}}
    for workers in (1, 2, 4, 16):
        rates["one line a call"][workers, 1] = 2000 / (seconds(original, 2000, workers, 1) - start_up)
    for workers, size in ((2, 10), (2, 25), (4, 25), (2, 50), (2, 100)):
        rates["mini-batches"][workers, size] = 20_000 / (seconds(original, 20_000, workers, size) - start_up)
    own = [200_000 / seconds(ours, 200_000, 2, 500) for _ in range(runs)]
    print(rates, file=sys.stderr)
    rows = [("inferbus seldon-batch, `-w 2 -s 500`", median_and_spread(own), "")]
    for name, tried in rates.items():
        (workers, size), rate = max(tried.items(), key=lambda pair: pair[1])
        rows.append(
            (
                f"the original, {name}, at its best: `-w {workers} -s {size}`",
                f"{rate:,.0f}",
                f"{median(own) / rate:.1f}×",
            )
        )
    print_table(("", "lines a second", "inferbus is"), rows)


class Tables:
    """Jobs on a table of an id and eight numbers, each with its own forwarder at 64 a call.

    The model is a function that does nothing, so that all of the time is inferbus's.
    """

    def __init__(self, rig: Rig) -> None:
        self._folder = rig.folder
        (rig.folder / "nothing.py").write_text("def score(rows):\n    return [0] * len(rows)\n")
        self._flags = f"--bootstrap={rig.bootstrap}", "--function=nothing:score", "--max-batch=64", "--keep=id"

    def write(self, form: str, rows: int, files: int = 1) -> str:
        numbers = np.random.default_rng(1).normal(50, 20, (8, rows)).round(4)
        table = pyarrow.table({"id": np.arange(rows)} | {f"x{at}": column for at, column in enumerate(numbers)})
        shutil.rmtree(folder := self._folder / "in", ignore_errors=True)
        folder.mkdir()
        write = pyarrow.csv.write_csv if form == "csv" else pyarrow.parquet.write_table
        for part in range(files):
            write(table.slice(part * rows // files, rows // files), folder / f"part-{part:05}.{form}")
        return "in" if files > 1 else f"in/part-00000.{form}"

    def score(self, source: str, form: str, rows: int, program: Sequence[str] = INFERBUS) -> Job:
        output = self._folder / f"out.{form}"
        return timed([*program, "batch", "m", "-i", source, "-o", output.name, *self._flags], output, rows)


def beside_release(rig: Rig, runs: int) -> None:
    release = released(LAST_RELEASE, "parquet")
    tables, rows = Tables(rig), []
    for form in ("parquet", "csv"):
        source = tables.write(form, MILLION)
        pairs = [[tables.score(source, form, MILLION, each) for each in (INFERBUS, release)] for _ in range(runs)]
        ours, theirs = zip(*pairs, strict=True)
        rates = [median_and_spread(MILLION / job.seconds for job in jobs) for jobs in (ours, theirs)]
        ratio = median_and_spread((old.seconds / new.seconds for new, old in pairs), 2)
        sizes = max(job.ledger_mb for job in ours), theirs[0].ledger_mb, ours[0].output_mb
        rows.append((form, *rates, ratio, *(f"{size:.0f}" for size in sizes)))
    print_table(("", "rows a second", "the release", "ratio", "ledger MB", "the release's", "output MB"), rows)


def memory(rig: Rig, runs: int) -> None:
    tables, rows = Tables(rig), []
    for count, files in ((100_000, 10), (MILLION, 10), (MILLION, 10_000)):
        jobs = [tables.score(tables.write(form, count, files), form, count) for form in ("parquet", "csv")]
        rows.append((f"{count:,}", f"{files:,}", *(f"{job.resident_mb:.0f} MB, {job.seconds:.0f} s" for job in jobs)))
    print_table(("rows", "files", "Parquet", "CSV"), rows)


PARTS = {"release": beside_release, "memory": memory, "seldon": beside_seldon}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)

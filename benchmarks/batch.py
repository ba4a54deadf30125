"""`inferbus seldon-batch` beside the real seldon-batch-processor, and a job's memory: `make bench-batch`.

Times are of the whole command, start-up included, on a broker that is already running.
"""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import psutil

from benchmarks.rig import INFERBUS, REQUEST, Rig, median_and_spread, open_rig, print_table, tools_of
from inferbus.runtime.processes import free_port

SERVERS = Path(__file__).parent.parent / "tests" / "servers"


def timed(command: Sequence[str], output: Path, lines: int) -> tuple[float, float]:
    """Seconds, and the most MB resident in the command's own process."""
    started, resident = time.monotonic(), 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            resident = max(resident, watched.memory_info().rss)
            time.sleep(0.05)
    seconds = time.monotonic() - started
    with output.open("rb") as written:
        good = sum(b"FAILURE" not in line for line in written)
    if process.returncode or good != lines:
        sys.exit(f"{' '.join(command)} ended with status {process.returncode} and {good} good lines")
    output.unlink()
    return seconds, resident / 1e6


def beside_seldon(rig: Rig) -> None:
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
        return timed([*program, *flags, "-i", str(source), "-o", str(output)], output, lines)[0]

    # The original imports TensorFlow if it is there. That is not held against it.
    start_up = median(seconds(original, 1, 1, 1) for _ in range(3))
    rates: dict[str, dict[tuple[int, int], float]] = {"one line a call": {}, "mini-batches": {}}
    for workers in (1, 2, 4, 16):
        rates["one line a call"][workers, 1] = 2000 / (seconds(original, 2000, workers, 1) - start_up)
    for workers, size in ((2, 10), (2, 25), (4, 25), (2, 50), (2, 100)):
        rates["mini-batches"][workers, size] = 20_000 / (seconds(original, 20_000, workers, size) - start_up)
    own = [200_000 / seconds(ours, 200_000, 2, 500) for _ in range(3)]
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


def memory(rig: Rig) -> None:
    own = (
        f"--bootstrap={rig.bootstrap}",
        f"--url={rig.timed_model(0)}",
        "--protocol=v1",
        "--max-batch=256",
        "--concurrency=4",
    )
    source, output, rows = rig.folder / "in.jsonl", rig.folder / "out.jsonl", []
    for lines in (100_000, 1_000_000):
        source.write_bytes((REQUEST + b"\n") * lines)
        seconds, resident = timed([*INFERBUS, "batch", "m", "-i", str(source), "-o", str(output), *own], output, lines)
        rows.append((f"{lines:,}", f"{seconds:.1f}", f"{resident:.0f}"))
    print_table(("lines", "seconds", "most resident MB"), rows)


if __name__ == "__main__":
    with open_rig() as rig:
        memory(rig)
        beside_seldon(rig)

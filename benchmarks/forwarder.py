"""The forwarder's cost, its use of a slow model's capacity, and its memory: `make bench`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from statistics import median

from benchmarks.rig import Rig, Run, median_and_spread, open_rig, print_table

Command = Callable[[str, str], Sequence[str]]


def loop(rig: Rig, kind: str, topic: str, url: str, calls: int, size: int) -> Command:
    start = sys.executable, "-m", "benchmarks.loops", kind, rig.bootstrap
    return lambda group, results: (*start, group, topic, results, url, str(calls), str(size))


def compare(rig: Rig, title: str, workers: dict[str, tuple[Command, int]], runs: int) -> None:
    """The workers take turns, so that a noisy spell touches all alike. The first is the floor."""
    measured: dict[str, list[Run]] = {name: [] for name in workers}
    for _ in range(runs):
        for name, (command, requests) in workers.items():
            measured[name].append(rig.meter(command, requests))
    floor = median(run.cpu_us for run in next(iter(measured.values())))
    print_table(
        (title, "CPU µs a request", "× floor", "requests a second"),
        [
            (
                name,
                median_and_spread((run.cpu_us for run in results), 1),
                f"{median(run.cpu_us for run in results) / floor:.2f}",
                median_and_spread(run.rate for run in results),
            )
            for name, results in measured.items()
        ],
    )


def cost(rig: Rig, runs: int) -> None:
    topic = rig.backlog(500_000)
    url = rig.instant_model(rows=1)
    rig.meter(rig.forwarder(topic, url), 30_000)  # lets the broker's JIT warm up
    workers = {
        "floor": (loop(rig, "floor", topic, url, 64, 1), 30_000),
        "inferbus": (rig.forwarder(topic, url, "--concurrency=64"), 30_000),
        "plain aiokafka + httpx loop": (loop(rig, "plain", topic, url, 16, 1), 2_000),
    }
    compare(rig, "one request a call", workers, runs)
    url = rig.instant_model(rows=64)
    workers = {
        "floor": (loop(rig, "floor", topic, url, 8, 64), 300_000),
        "floor, with send_batch and splicing": (loop(rig, "tuned", topic, url, 8, 64), 500_000),
        # nginx always answers with 64 rows, so only full batches may be sent.
        "inferbus": (rig.forwarder(topic, url, "--concurrency=8", "--max-batch=64", "--max-wait=1s"), 300_000),
    }
    compare(rig, "64 requests a call", workers, runs)


def capacity(rig: Rig, runs: int) -> None:
    command = rig.forwarder(rig.backlog(20_000), rig.timed_model(100), "--concurrency=256")
    rates = [rig.meter(command, 20_000).rate for _ in range(runs)]
    row = "100 ms model, concurrency 256", median_and_spread(rates), f"{median(rates) / 2560:.1%}"
    print_table(("one partition", "requests a second", "of capacity"), [row])


def memory(rig: Rig, runs: int) -> None:
    url, rows = rig.instant_model(rows=1), []
    for size, backlogs in ((100, (10_000, 100_000)), (100_000, (500, 5_000))):
        for requests in backlogs:
            topic = rig.backlog(requests, partitions=4, value=b'{"instances":["%b"]}' % (b"x" * (size - 18)))
            peaks = [
                rig.meter(rig.forwarder(topic, url, "--concurrency=64"), requests).resident_mb for _ in range(runs)
            ]
            rows.append((f"{requests:,} requests of {size:,} bytes", median_and_spread(peaks)))
    print_table(("backlog", "most resident MB"), rows)


PARTS = {"cost": cost, "capacity": capacity, "memory": memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with open_rig() as rig:
        for part in arguments.only or PARTS:
            PARTS[part](rig, arguments.runs)

"""How much of a model's capacity is used, and how much memory."""

from collections.abc import Sequence
from functools import partial
from statistics import median

from benchmarks.forwarder.report import Score, in_turn, ratios
from benchmarks.rig import Rig, median_and_spread, print_table


def auto(rig: Rig, runs: int) -> list[Score]:
    topic, scores, rows = rig.backlog(20_000), [], []
    for kind, call_ms, workers, seconds in (("fast", 5, 8, 8), ("slow", 200, 48, 24)):
        url, requests = rig.timed_model(call_ms, workers=workers), workers * 1000 // call_ms * seconds
        # The second half of the server's queue keeps it busy between calls, and it refuses nothing.
        best, found = in_turn(
            {
                "fixed": partial(rig.meter, rig.forwarder(topic, url, f"--concurrency={2 * workers}"), requests // 4),
                "auto": partial(rig.meter, rig.forwarder(topic, url, "--concurrency=auto"), requests, start=0.25),
            },
            runs,
        ).values()
        rates = (median_and_spread(run.rate for run in each) for each in (best, found))
        rows.append((f"{call_ms} ms, {workers} workers", *rates))
        scores.append(
            Score(f"concurrency auto against the best, {kind} model", ratios(found, best, "rate"), 0.9, False)
        )
    print_table(("requests a second", "best fixed", "auto"), rows)
    return scores


def one_partition(rig: Rig, runs: int) -> list[Score]:
    command = rig.forwarder(rig.backlog(12_000), rig.timed_model(100), "--concurrency=256")
    rates = [rig.meter(command, 12_000).rate for _ in range(runs)]
    row = "100 ms model, concurrency 256", median_and_spread(rates), f"{median(rates) / 2560:.1%}"
    print_table(("one partition", "requests a second", "of capacity"), [row])
    return []


def one_key(rig: Rig, runs: int) -> list[Score]:
    source, count = rig.backlog(0), 3000
    rig.fill(source, count, key="only")

    def command(name: str, results: str) -> Sequence[str]:
        forwarder = rig.forwarder(f"{name}.own", url, "--concurrency=32", f"--source={source}")
        return *forwarder(name, results), f"--emit={results}", f"--set=topics.results={name}.envelopes"

    url = rig.timed_model(100)
    shares = [100 * rig.meter(command, count).rate / 320 for _ in range(runs)]
    return [Score("one key in order, of the model's capacity", shares, 75, False, "%")]


def memory(rig: Rig, runs: int) -> list[Score]:
    url, rows = rig.instant_model(rows=1), []
    for size, backlogs in ((100, (10_000, 100_000)), (100_000, (500, 5_000))):
        for requests in backlogs:
            topic = rig.backlog(requests, partitions=4, value=b'{"instances":["%b"]}' % (b"x" * (size - 18)))
            peak = rig.meter(rig.forwarder(topic, url, "--concurrency=64"), requests).resident_mb
            rows.append((f"{requests:,} requests of {size:,} bytes", f"{peak:.0f}"))
    print_table(("backlog, one run", "most resident MB"), rows)
    return []

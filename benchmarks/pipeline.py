"""Goodput of three stages against offered load, and the latency of branches: `make bench-pipeline`.

One stage is slow: a call takes 40 ms and 4 ms a row, in batches of up to 16, one at a time. The
others take 4 ms and 0.4 ms a row. The deadline is 1 s.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.rig import INFERBUS, REQUEST, Rig, open_rig, print_table, wait_until
from inferbus_schemas.result import Timing

MAX_BATCH, DEADLINE_MS = 16, 1000
SLOW, QUICK = (40, 4), (4, 0.4)
CAPACITY = MAX_BATCH / (SLOW[0] + SLOW[1] * MAX_BATCH) * 1000
PLACES = "first", "middle", "last"
WARM_UP = 2.0


class Point(NamedTuple):
    load: float
    goodput: float  # on-time results, as a share of the slow stage's capacity
    dropped: float
    wasted: float  # the share of all model time that went on requests which were then dropped or late


def arrivals(pattern: str, rate: float, seconds: float) -> Iterator[float]:
    """Bursty arrivals come in the first half of every 400 ms, at twice the rate."""
    dice, clock = Random(1), 0.0
    while (clock := clock + dice.expovariate(rate)) < seconds:
        yield clock if pattern == "poisson" else clock - clock % 0.4 / 2


class Pipeline:
    def __init__(self, rig: Rig, stack: ExitStack, stages: dict[str, dict[str, Any]], drop: str) -> None:
        name = rig.new_name()
        self._requests, results = f"inferbus.{name}.requests", f"inferbus.{name}.results"
        rig.create([self._requests, results])
        common = {"protocol": "v1", "concurrency": 1, "max_batch": MAX_BATCH}
        listed = [{"name": place, **common, **own} for place, own in stages.items()]
        config = {
            "kafka": {"bootstrap": rig.bootstrap, "partitions": 1},
            "pipelines": {name: {"deadline": f"{DEADLINE_MS}ms", "drop": drop, "stages": listed}},
        }
        (path := rig.folder / f"{name}.yaml").write_text(json.dumps(config))
        for place in stages:
            stack.enter_context(rig.running([*INFERBUS, "stage", name, place, f"--config={path}", "--log-level=error"]))
        self._producer = Producer({**rig.settings, "linger.ms": 1})
        self._consumer = Consumer({**rig.settings, "group.id": name, "enable.auto.commit": False})
        self._consumer.assign([TopicPartition(results, 0, OFFSET_BEGINNING)])
        stack.callback(self._consumer.close)
        self._producer.produce(self._requests, REQUEST, headers=[("inferbus-deadline", b"9" * 14)])
        self._collect(1)

    def offer(self, pattern: str, load: float, seconds: float) -> Point:
        start, sent = time.time(), 0
        for moment in arrivals(pattern, load * CAPACITY, WARM_UP + seconds):
            time.sleep(max(0, start + moment - time.time()))
            self._producer.produce(self._requests, REQUEST)
            sent += 1
        results = self._collect(sent)  # so every request has an outcome
        measured = [result for result in results if result["arrival_ms"] >= (start + WARM_UP) * 1000]
        # By when they finished, so that the queue left at the end does not count as capacity.
        window = (start + WARM_UP) * 1000, (start + WARM_UP + seconds) * 1000
        on_time = sum(_is_useful(result) and window[0] <= result["finished_ms"] < window[1] for result in results)
        wasted = sum(_model_ms(result) for result in measured if not _is_useful(result))
        dropped = sum(result["status"] == "dropped" for result in measured)
        return Point(
            load, on_time / seconds / CAPACITY, dropped / len(measured), wasted / sum(map(_model_ms, measured))
        )

    def round_trip_ms(self) -> float:
        began = time.perf_counter()
        self._producer.produce(self._requests, REQUEST)
        message = self._consumer.poll(30)
        assert message and json.loads(message.value() or b"")["status"] == "ok"
        return (time.perf_counter() - began) * 1000

    def _collect(self, count: int) -> list[Any]:
        results: dict[str, Any] = {}

        def complete() -> bool:
            for message in self._consumer.consume(10_000, 0.05):
                result = json.loads(message.value() or b"")
                results[result["id"]] = result
            return len(results) >= count

        wait_until(complete)
        return list(results.values())


def _is_useful(result: Any) -> bool:
    return bool(result["status"] == "ok" and result["finished_ms"] - result["arrival_ms"] <= DEADLINE_MS)


def _model_ms(result: Any) -> float:
    return sum(timing.model_ms for timing in msgspec.convert(result["timings"], list[Timing]))


def at_once(*urls: str) -> dict[str, Any]:
    branches = [{"name": f"branch{number}", "url": url} for number, url in enumerate(urls)]
    return {"parallel": branches, "output": "{instances: branch1.predictions}"}


def show_branches(rig: Rig) -> None:
    """The three pipelines take turns, with one request at a time."""
    one, other = rig.timed_model(100, 0), rig.timed_model(100, 0)
    layouts = {
        "one model": {"only": {"url": one}},
        "two branches": {"both": at_once(one, other)},
        "two stages": {"first": {"url": one}, "last": {"url": other}},
    }
    with ExitStack() as stack:
        pipelines = [Pipeline(rig, stack, stages, "predictive") for stages in layouts.values()]
        turns = [[pipeline.round_trip_ms() for pipeline in pipelines] for _ in range(100)]
    medians = [median(times) for times in zip(*turns, strict=True)]
    rows = [(name, f"{ms:.1f}", f"{ms / medians[0]:.2f}×") for name, ms in zip(layouts, medians, strict=True)]
    print_table(("models of 100 ms", "round trip p50, ms", "against one model"), rows)


def draw(curves: dict[str, list[Point]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for (drop, points), style in zip(curves.items(), ("o-", "s--", "^:"), strict=True):
        axes.plot([point.load for point in points], [point.goodput for point in points], style, label=f"drop: {drop}")
    axes.set(
        xlabel="offered load, as a multiple of capacity",
        ylabel="on-time results, share of capacity",
        xlim=0,
        ylim=(-0.03, 1.05),
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(seconds: float, picture: Path) -> None:
    with open_rig() as rig:
        show_branches(rig)
        slow, quick = rig.timed_model(*SLOW), rig.timed_model(*QUICK)

        def sweep(place: str, drop: str, runs: list[tuple[str, float]]) -> list[Point]:
            slow_place, _, is_parallel = place.partition(", ")
            stages: dict[str, dict[str, Any]] = {each: {"url": quick} for each in PLACES}
            stages[slow_place] = at_once(quick, slow) if is_parallel else {"url": slow}
            with ExitStack() as stack:
                pipeline = Pipeline(rig, stack, stages, drop)
                points = [pipeline.offer(pattern, load, seconds) for pattern, load in runs]
            print(place, drop, points, file=sys.stderr)
            return points

        runs = [(pattern, load) for pattern in ("poisson", "bursty") for load in (0.7, 2, 4)]
        rows = []
        for place in (*PLACES, *(f"{place}, parallel" for place in PLACES)):
            points = sweep(place, "predictive", runs)
            for pattern, (light, double, fourfold) in (("Poisson", points[:3]), ("bursty", points[3:])):
                shares = double.goodput, fourfold.goodput, double.wasted, fourfold.wasted
                rows.append((place, pattern, f"{light.dropped:.2%}", *(f"{share:.0%}" for share in shares)))
        print_table(
            ("slow stage", "arrivals", "dropped at 0.7×", "goodput at 2×", "at 4×", "model time wasted at 2×", "at 4×"),
            rows,
        )
        loads = [("poisson", load) for load in (0.7, 1, 1.4, 2, 4)]
        draw({drop: sweep("middle", drop, loads) for drop in ("predictive", "late", "never")}, picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="measured time for each point")
    parser.add_argument("--picture", type=Path, default=Path("docs/images/goodput.png"))
    arguments = parser.parse_args()
    main(arguments.seconds, arguments.picture)

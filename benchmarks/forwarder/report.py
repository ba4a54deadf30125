"""Takes runs in turn, and prints them beside their targets."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from benchmarks.rig import Run, median_and_spread, print_table

T = TypeVar("T")


class Score(NamedTuple):
    measure: str
    values: Sequence[float]  # one for each turn
    target: float
    at_most: bool
    unit: str = "×"

    @property
    def met(self) -> bool:
        return median(self.values) <= self.target if self.at_most else median(self.values) >= self.target


def in_turn(workers: Mapping[str, Callable[[], T]], runs: int) -> dict[str, list[T]]:
    """So that a noisy spell touches all alike."""
    turns = [[work() for work in workers.values()] for _ in range(runs)]
    return {name: [turn[index] for turn in turns] for index, name in enumerate(workers)}


def compare(title: str, workers: Mapping[str, Callable[[], Run]], runs: int) -> dict[str, list[Run]]:
    measured = in_turn(workers, runs)
    print_table(
        (title, "CPU µs a request", "requests a second"),
        [
            (name, median_and_spread((run.cpu_us for run in each), 1), median_and_spread(run.rate for run in each))
            for name, each in measured.items()
        ],
    )
    return measured


def ratios(ours: Sequence[tuple[float, ...]], theirs: Sequence[tuple[float, ...]], field: str) -> list[float]:
    return [getattr(one, field) / getattr(other, field) for one, other in zip(ours, theirs, strict=True)]


def print_scores(scores: Sequence[Score]) -> None:
    print_table(
        ("measure", "target", "measured", ""),
        [
            (
                score.measure,
                f"{'≤' if score.at_most else '≥'} {score.target:g}{score.unit}",
                median_and_spread(score.values, 2),
                "met" if score.met else "**missed**",
            )
            for score in scores
        ],
    )

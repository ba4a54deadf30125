"""Takes runs in turn, prints them, and draws the targets."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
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

    def margin(self, value: float) -> float:
        """Above 1 is better than the target. It is capped, since a difference may be 0 or less."""
        return self.target / max(value, self.target / 8) if self.at_most else value / self.target

    @property
    def met(self) -> bool:
        return self.margin(median(self.values)) >= 1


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


def draw(scores: Sequence[Score], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.9 + 0.33 * len(scores)), layout="constrained")
    axes = figure.subplots()
    for row, score in enumerate(reversed(scores)):
        margins, colour = sorted(map(score.margin, score.values)), "tab:green" if score.met else "tab:red"
        axes.plot([margins[0], margins[-1]], [row, row], color=colour)
        axes.plot(median(margins), row, "o", color=colour)
        label = f"{median(score.values):.2f}{score.unit}"
        axes.annotate(label, (margins[-1], row), (7, -3), textcoords="offset points", fontsize=8)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4], ["half as good", "target", "2× better", "4× better"])
    axes.minorticks_off()
    axes.set_yticks(range(len(scores)), [score.measure for score in reversed(scores)], fontsize=9)
    axes.set_title("Median and range of the runs", fontsize=10)
    figure.savefig(path, dpi=100)

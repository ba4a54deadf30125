"""A progress bar on a terminal, plain lines elsewhere, and the closing summary."""

import sys
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from inferbus.telemetry.causes import counted
from inferbus_batch.ledger import JobLedger

T = TypeVar("T")

LINE_INTERVAL = 10.0


class ProgressReport:
    def __init__(self, done_before: int = 0) -> None:
        self._done_before = done_before
        self._started = self._printed_at = monotonic()
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, done: int, failed: int, total: int, *, is_paused: bool) -> None:
        rate = (done - self._done_before) / (monotonic() - self._started)
        left = round(max(0, total - done) / rate) if rate else None
        words = f"{done:,} of {total:,} done, {failed:,} failed, "
        words += "paused until `inferbus resume`" if is_paused else f"{rate:,.0f} a second"
        if left is not None and not is_paused:
            words += f", about {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        self.show(words, done, total)

    def show(self, words: str, done: int, total: int) -> None:
        self._bar.update(self._task, description=words, completed=done, total=total or None)
        if self._bar.disable and monotonic() - self._printed_at >= LINE_INTERVAL:
            self._printed_at = monotonic()
            print(words, file=sys.stderr)


def tracked(things: Iterable[T], words: str, total: int, size: Callable[[T], int] = lambda _: 1) -> Iterator[T]:
    """Shows how far their reader has come. `words` has a place for that, and one for the total."""
    with ProgressReport() as report:
        done = 0
        for thing in things:
            report.show(words.format(f"{done:,}", f"{total:,}"), done, total)
            yield thing
            done += size(thing)


def summary(ledger: JobLedger, seconds: float, *, finished: bool = True) -> str:
    total, failed = ledger.counts()
    records = counted(total, "record") + ("" if finished else " so far")
    lines = [f"{records} in {seconds:.1f}s: {total - failed:,} ok, {failed:,} failed."]
    return "\n".join(lines + [f"{count:>9,} × {error}" for error, count in ledger.commonest_errors(5)])

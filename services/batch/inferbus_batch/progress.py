"""A progress bar on a terminal, plain lines elsewhere, and the closing summary."""

import sys
from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from inferbus_batch.ledger import JobLedger

LINE_INTERVAL = 10.0


class ProgressReport:
    def __init__(self, done_before: int) -> None:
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

    def update(self, done: int, failed: int, expected: float, *, is_paused: bool) -> None:
        now = monotonic()
        rate = (done - self._done_before) / (now - self._started)
        left = round(max(0, expected - done) / rate) if rate else None
        words = f"{done:,} of about {max(done, expected):,.0f} done, {failed:,} failed, "
        words += "paused until `inferbus resume`" if is_paused else f"{rate:,.0f} a second"
        if left is not None and not is_paused:
            words += f", about {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        self._bar.update(self._task, description=words, completed=done, total=max(expected, done) or None)
        if self._bar.disable and now - self._printed_at >= LINE_INTERVAL:
            self._printed_at = now
            print(words, file=sys.stderr)


def summary(ledger: JobLedger, seconds: float, *, finished: bool = True) -> str:
    total, failed = ledger.counts()
    records = f"{total:,} record{'s' * (total != 1)}{' so far' * (not finished)}"
    lines = [f"{records} in {seconds:.1f}s: {total - failed:,} ok, {failed:,} failed."]
    return "\n".join(lines + [f"{count:>9,} × {error}" for error, count in ledger.commonest_errors(5)])

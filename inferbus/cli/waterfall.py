"""Draws where a request's time went. A stage's branches share the time axis, so they stand side by side."""

from inferbus_schemas.result import Result, Timing

WIDTH = 40


def waterfall(result: Result) -> str:
    total = max(1, result.finished_ms - result.arrival_ms)
    names = max((len(timing.label) for timing in result.timings), default=0)

    def column(time_ms: int) -> int:
        return min(WIDTH - 1, max(0, (time_ms - result.arrival_ms) * WIDTH // total))

    lines = []
    for timing in result.timings:
        entered, started, ended = map(column, (timing.arrival_ms, timing.start_ms, timing.end_ms))
        mark = "▒" if timing.missing else "█" if timing.batch_size else ""
        bar = " " * entered + "░" * (started - entered) + mark * max(ended - started, 1)
        lines.append(f"{timing.label:{names}}  {bar:{WIDTH}}  {', '.join(_words(timing))}")
    status = f"{result.status}, late," if result.late else result.status
    return "\n".join([*lines, f"{status} in {total} ms"])


def _words(timing: Timing) -> list[str]:
    words = [f"waited {timing.start_ms - timing.arrival_ms} ms"]
    if timing.batch_size:
        words += f"model {timing.end_ms - timing.start_ms} ms", f"batch of {timing.batch_size}"
    if timing.items is not None:
        words.append(f"items: {timing.items}")
    if timing.failed_items:
        words.append(f"failed: {timing.failed_items}")
    if timing.missing or not timing.batch_size:
        words.append(f"no answer ({timing.missing})" if timing.missing else "no call")
    return words

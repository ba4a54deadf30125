"""Draws where a request's time went."""

from inferbus_schemas.result import Result

WIDTH = 40


def waterfall(result: Result) -> str:
    total = max(1, result.finished_ms - result.arrival_ms)
    names = max((len(timing.stage) for timing in result.timings), default=0)

    def column(time_ms: int) -> int:
        return min(WIDTH - 1, max(0, (time_ms - result.arrival_ms) * WIDTH // total))

    lines = []
    for timing in result.timings:
        entered, started, ended = map(column, (timing.arrival_ms, timing.start_ms, timing.end_ms))
        bar = " " * entered + "░" * (started - entered) + "█" * max(ended - started, 1) * bool(timing.batch_size)
        said = f"waited {timing.start_ms - timing.arrival_ms} ms, "
        said += (
            f"model {timing.end_ms - timing.start_ms} ms, batch of {timing.batch_size}"
            if timing.batch_size
            else "no call"
        )
        lines.append(f"{timing.stage:{names}}  {bar:{WIDTH}}  {said}")
    return "\n".join([*lines, f"{result.status}{', late,' * result.late} in {total} ms"])

"""Two clocks: records carry epoch milliseconds, and waits are measured in monotonic seconds."""

import time


def epoch_ms() -> int:
    return time.time_ns() // 1_000_000

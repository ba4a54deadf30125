"""What each stage tells the others a few times a second, on `PREFIX.NAME.latency`. Format 1."""

from msgspec import Struct


class Report(Struct):
    stage: str
    stages: list[str]  # the whole pipeline, in order
    least_ms: float  # a request with less time left cannot get through this stage
    safe_ms: float  # with this much, it very likely will
    busy: float  # the share of its calls that are in use
    sent_ms: int
    format: int = 1
    # What earlier stages need to forecast its queue. Each replica speaks for itself.
    replica: str = ""
    rate: float = 0.0  # requests a second that it can serve, or 0 if it does not know
    waiting: float = 0.0  # requests that it has still to serve
    full: float = 0.0  # with this many, it is never idle
    offered: float = 0.0  # requests a second that come to it
    queues: dict[str, float] = {}  # `waiting` for each queue

"""What the stages of a pipeline tell each other. Format 1."""

from msgspec import Struct

from inferbus_schemas.result import Error


class Report(Struct):
    """Each stage writes one a few times a second, on `PREFIX.NAME.latency`."""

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


class Pass(Struct, omit_defaults=True):
    """The header `inferbus-pass`, on a record that visits stages only to keep its place in its key's order."""

    stage: str | None  # the one whose model it is for. With none it has ended, and the last stage writes its outcome.
    attempts: int
    error: Error | None = None
    deletes: bool = False  # it is no request, and its key is to be deleted from the emitted topics
    late: bool = False

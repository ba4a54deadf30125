"""What a name's services have done, on `PREFIX.NAME.activity`, a compacted topic. Format 1."""

from typing import Literal

from msgspec import Struct

from inferbus_schemas.result import Usage

MINUTE_MS = 60_000
OK = "ok"

Subject = Literal["queue", "calls", "branch", "variant", "version"]


class Series(Struct, omit_defaults=True):
    """The requests of a queue that ended at this step, or those that a model, branch, variant or version was given."""

    of: Subject
    name: str
    branch: str = ""
    ends: dict[str, int] = {}  # how many ended as `ok`, with each error code, or as each kind of `missing`
    ms: dict[int, int] = {}  # how many of those that were served took about that long
    wait_ms: dict[int, int] = {}  # and how many waited about that long for their call


class Counts(Struct, tag="counts", tag_field="kind"):
    """One replica's counts since the start of a minute. Each replaces the one before it, so the last has them all."""

    replica: str
    stage: str
    minute_ms: int
    at_ms: int
    series: list[Series] = []
    usage: Usage | None = None  # of all its calls, retries and shadows too
    lag: int | None = None  # of its own partitions
    format: int = 1

    @property
    def key(self) -> str:
        return f"counts/{self.replica}/{self.minute_ms}"


class Event(Struct, tag="event", tag_field="kind"):
    """Something for the timeline. Several replicas may tell of the same thing."""

    # One of start, stop, outage, trouble, recovery, pause, resume, share, version, rescore, replay and loss, so far.
    what: str
    words: str
    at_ms: int
    stage: str = ""
    replica: str = ""
    format: int = 1

    @property
    def key(self) -> str:
        return f"event/{self.replica}/{self.at_ms}/{self.what}/{self.words[:100]}"

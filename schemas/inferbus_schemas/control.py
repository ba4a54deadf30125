"""The records of `PREFIX.NAME.control`, a compacted topic. Format 1.

Commands write `Pause`. Services write the rest, for `inferbus status`. The latest record with a key counts.
"""

from msgspec import Struct


class Pause(Struct, tag="pause", tag_field="kind"):
    """With `paused` false, a resume."""

    paused: bool
    at_ms: int
    reason: str = ""
    blames_requests: bool = False  # a resume says that calls which keep failing are the requests' fault
    format: int = 1

    @property
    def key(self) -> str:
        return "pause"


class Layout(Struct, tag="layout", tag_field="kind"):
    """The names that the service which started last was given."""

    requests: str
    results: str
    dead_letter: str
    group: str
    hooks: list[str] = []
    format: int = 1
    source: str | None = None
    results_kept: str = "all"  # or "failures"

    @property
    def key(self) -> str:
        return "layout"


class Problem(Struct, tag="problem", tag_field="kind"):
    """Why a replica is not serving. It is written again while that lasts, and deleted when it ends."""

    step: str
    message: str
    at_ms: int
    format: int = 1
    serves: bool = False  # true for trouble that it goes on in spite of, such as an optional branch that is down

    @property
    def key(self) -> str:
        return f"problem/{self.step}"


class Loss(Struct, tag="loss", tag_field="kind"):
    """All the offsets of a partition that Kafka has deleted before they were read."""

    topic: str
    partition: int
    count: int
    at_ms: int  # of the latest loss
    format: int = 1

    @property
    def key(self) -> str:
        return f"loss/{self.topic}/{self.partition}"


Entry = Pause | Layout | Problem | Loss

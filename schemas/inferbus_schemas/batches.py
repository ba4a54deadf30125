"""The records of `PREFIX.batches.jobs` and `PREFIX.batches.state`, which are compacted. Format 1.

Gateways write an `Order` to the first, and `File` and `Cancellation` to the second. Workers write `Progress` and `File`
to the second. Times are in epoch seconds.
"""

from typing import Literal

from msgspec import Struct, field

from inferbus_schemas.result import Usage

Status = Literal["validating", "in_progress", "finalizing", "completed", "failed", "expired", "cancelled"]
Stop = Literal["expired", "cancelled"]

ENDED = "completed", "failed", "expired", "cancelled"


class File(Struct, tag="file", tag_field="kind"):
    """A file in the store. Deleting it sets `expires_at` to 0."""

    id: str
    owner: str  # a token's name
    filename: str
    size: int
    created_at: int
    expires_at: int
    job: str | None = None  # the job whose output it is. It counts only once that job has ended and names it.
    format: int = 1

    @property
    def key(self) -> str:
        return f"file/{self.id}"


class Order(Struct, tag="order", tag_field="kind"):
    """A job as it was asked for. The worker that has this record's partition runs it."""

    id: str
    owner: str
    file: str
    size: int  # of the file
    endpoint: str
    completion_window: str
    created_at: float
    expires_at: float
    output_seconds: int  # how long its output is kept
    names: list[str]  # the patterns of what its token may use
    queues: list[str]
    digest: str  # of what was asked, by which a retry is known
    queue: str | None = None
    metadata: dict[str, str] | None = None
    format: int = 1

    @property
    def key(self) -> str:
        return f"order/{self.id}"


class Cancellation(Struct, tag="cancellation", tag_field="kind"):
    job: str
    at: int
    format: int = 1

    @property
    def key(self) -> str:
        return f"cancellation/{self.job}"


class LineError(Struct):
    """What is wrong with an input file."""

    code: str
    message: str
    line: int | None = None
    param: str | None = None


class Checkpoint(Struct):
    """All that another worker needs to go on. What has happened since is found on the name's topics."""

    results: dict[str, int]  # by TOPIC-PARTITION, the offset before which every result is in a part
    requests: dict[str, int]  # the same, for the offset before which only lines below `sent` were sent
    sent: int = 0  # every line before this one has been sent
    done: list[tuple[int, int]] = []  # the ranges of lines that are in the parts
    parts: dict[str, int] = {}  # by RUN.output and RUN.error, how many parts there are
    failed: int = 0
    usage: Usage = field(default_factory=Usage)


class Progress(Struct, tag="progress", tag_field="kind"):
    """How far one run of a job has come. The first that has ended counts, and until then, the highest `rank`."""

    job: str
    run: str = ""
    epoch: int = 0
    status: Status = "validating"
    times: dict[str, int] = {}  # when each status was reached
    model: str | None = None  # as the file names it
    name: str | None = None
    queue: str | None = None
    total: int = 0
    completed: int = 0
    failed: int = 0
    usage: Usage = field(default_factory=Usage)
    rate: float = 0.0  # lines a second, of late
    at: float = 0.0
    stop: Stop | None = None  # why no more lines are sent
    problem: str | None = None  # why its last run failed, until one gets on
    failing_since: float | None = None
    errors: list[LineError] = []
    output_file: str | None = None
    error_file: str | None = None
    checkpoint: Checkpoint | None = None
    format: int = 1

    @property
    def key(self) -> str:
        """Each run has its own, so that compaction cannot put a replaced worker's record in place of a newer one."""
        return f"progress/{self.job}/{self.run}"

    @property
    def rank(self) -> tuple[int, str]:
        return self.epoch, self.run

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


State = File | Cancellation | Progress

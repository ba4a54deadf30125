"""The records of `PREFIX.NAME.control`, a compacted topic. Format 1.

Commands write `Pause`, `Cancel`, `Share` and `Rescore`. Services write the rest, for commands to read.
The latest record with a key counts.
"""

from typing import Literal

from msgspec import Struct

DEFAULT_QUEUE = "default"
JOB_CANCELLED = "its batch job was cancelled"  # the message of such an outcome
# Where a cancel comes from: a command or a client, a gateway's caller who asks for it, or one who has gone.
OPERATOR, CALLER, HANG_UP = "operator", "caller", "hang-up"


class Pause(Struct, tag="pause", tag_field="kind"):
    """With `paused` false, a resume."""

    paused: bool
    at_ms: int
    reason: str = ""
    blames_requests: bool = False  # a resume says that calls which keep failing are the requests' fault
    format: int = 1
    queue: str | None = None  # with none, it is for the whole name

    @property
    def key(self) -> str:
        return f"pause/{self.queue}" if self.queue else "pause"


class Cancel(Struct, tag="cancel", tag_field="kind"):
    """It is for requests that arrived no later than `at_ms`. Services delete it once those have ended."""

    token: str  # makes its key its own
    at_ms: int
    ids: list[str] = []
    batch_id: str | None = None
    format: int = 1
    origin: str = OPERATOR  # or CALLER, or HANG_UP. Each has a limit of its own.

    @property
    def size(self) -> int:
        """Returns how much of the limit it takes. A batch job counts as one."""
        return len(self.ids) + bool(self.batch_id)

    @property
    def key(self) -> str:
        return f"cancel/{self.token}"


class Share(Struct, tag="share", tag_field="kind"):
    """A variant's share of the requests, in place of the config's. A service writes one to take a canary out."""

    variant: str
    percent: float
    at_ms: int
    taken_out: str = ""  # why, if a service has set it to 0
    format: int = 1
    role: str = ""  # the variant's at the time

    def holds_for(self, variant: "Variant") -> bool:
        """Says whether this share applies to a variant with that role.

        A shadow's share must not become its share of real requests when it is made a canary.
        """
        return variant.name == self.variant and self.role in ("", variant.role)

    @property
    def key(self) -> str:
        return f"share/{self.variant}"


class Rescored(Struct, tag="rescored", tag_field="kind"):
    """How far a rescore has come in one partition of the source."""

    token: str
    partition: int
    offset: int  # this and the metadata are as in a commit
    metadata: str = ""
    total: int | None = None  # the records to serve, once they have been counted
    left: int = 0
    rate: float = 0.0  # records a second, of late
    at_ms: int = 0
    problem: str | None = None
    format: int = 1

    @property
    def key(self) -> str:
        return f"rescored/{self.partition}"


class Rescore(Struct, tag="rescore", tag_field="kind"):
    """An order to serve the source again, between these offsets of each partition."""

    token: str
    at_ms: int
    starts: list[int]
    ends: list[int]
    queue: str | None = None
    cancelled: bool = False
    format: int = 1

    def __post_init__(self) -> None:
        if len(self.starts) != len(self.ends):
            raise ValueError("`starts` and `ends` must have an offset for each partition")

    def unbegun(self, partition: int) -> Rescored:
        return Rescored(self.token, partition, self.starts[partition])

    @property
    def key(self) -> str:
        return "rescore"


class Variant(Struct, frozen=True):
    """As the config has it."""

    name: str
    stage: str
    role: Literal["canary", "shadow", "fallback"]
    percent: float
    branch: str | None = None  # with none, it stands in for the whole stage

    @property
    def place(self) -> str:
        """The stage or the branch whose variant it is."""
        return self.branch or self.stage


class Versioned(Struct, frozen=True):
    """A model whose version follows a fleet's label or an MLflow URI."""

    place: str  # the stage or the branch, with `/VARIANT` for a variant
    model: str | None = None  # its name in the fleet
    fleet: str | None = None
    label: str | None = None
    mlflow: str | None = None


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
    queues: list[str] = []  # but for the default one
    source_queue: str = DEFAULT_QUEUE
    variants: list[Variant] = []
    dialect: str = "native"
    later_stages: list[str] | None = None  # a pipeline's, after its first
    replies: list[str] | None = None  # the patterns of its reply topics
    may_take_prompts: bool = True  # false if it surely cannot serve a request in OpenAI's form
    emits: list[str] = []
    queues_from_lowest: list[str] = []  # all of them, by priority and then by weight
    versioned: list[Versioned] = []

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


class SavedCommit(Struct, tag="problem", tag_field="kind"):
    """A copy of a group's commit in one partition, to go on from once Kafka has forgotten the group.

    It is also a `Problem` that ended long ago, so a reader that does not know it passes over it in silence.
    """

    step: str  # commit/GROUP/TOPIC/PARTITION
    topic_id: str  # Kafka's, in hex
    offset: int
    metadata: str
    saved_ms: int
    format: int = 1
    message: str = ""
    at_ms: int = 0

    @staticmethod
    def step_of(group: str, topic: str, partition: int) -> str:
        return f"commit/{group}/{topic}/{partition}"

    @property
    def key(self) -> str:
        return f"problem/{self.step}"


Entry = Pause | Cancel | Share | Layout | Problem | Loss | Rescore | Rescored

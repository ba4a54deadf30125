"""What the engine is given, and what its source and sink need of Kafka."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine, Hashable, Mapping, Sequence
from typing import Any, Protocol

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.queues import Queue
from inferbus.engine.health import Health
from inferbus.engine.request import Attempt, Batch, Call, Failure, Plan, Request
from inferbus.kafka.records import Checkpoint, Message, Record, TopicPartition
from inferbus.payload.media import Body
from inferbus.protocols.base import Readiness
from inferbus_schemas.result import Timing

Failures = Sequence[tuple[Request, Failure]]


class Handler(Protocol):
    """Decides what each record leads to. It does no I/O, and no record makes it raise."""

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        """Makes a request of each record, and either ends it or names the backend that it needs."""

    def finish(self, backend: Hashable, attempts: Batch, now_ms: int) -> Plan:
        """Takes back attempts that a backend is done with, and does the same."""


Permit = bool | Callable[[Attempt], bool]  # which attempts may be called now: all, none, or those that it is true for
Task = Coroutine[Any, Any, None]


class Backend(Protocol):
    """Something that requests wait for. Each attempt that it is given comes back once, with an answer or a failure."""

    @property
    def health(self) -> Health: ...

    @property
    def is_busy(self) -> bool:
        """Whether it has begun work that `take_done` has not yet given back."""

    @property
    def calls(self) -> tuple[int, int]:
        """How many calls are running, and how many may."""

    @property
    def has_room(self) -> bool:
        """Whether a new attempt could be called at once."""

    @property
    def due_ms(self) -> float:
        """When `take_done` must be called again, even if the backend has not woken its caller."""

    def connect(self, permit: Callable[[], Permit], wake: Callable[[], None]) -> list[Task]:
        """Returns the tasks that must run for it to work. It calls `wake` when `take_done` may have something."""

    def submit(self, attempts: Batch, now_ms: int) -> None: ...

    def take_done(self, now_ms: int) -> Batch: ...

    def withdraw(self, reasons: Mapping[Attempt, Failure], now_ms: int, *, hang_up: bool = False) -> None:
        """Starts no more calls for those attempts, which come back with their reasons.

        A call that is running may still answer one. With `hang_up`, a call that nobody wants is abandoned.
        """

    def wake(self) -> None:
        """Says that more calls may be permitted now."""

    def blame_requests(self) -> None:
        """The operator says that the failures which have paused it are the requests' own."""

    def cost(self, attempt: Attempt) -> Mapping[str, int]:
        """Returns how many requests the attempt would make of each model, leaving out variants."""

    def held(self, queue: Queue) -> Mapping[str, int]:
        """Returns how many requests each of those models has still to serve for that queue."""


class Server(Protocol):
    """What a backend calls: a model, a hook, the payload store or the schema registry."""

    async def call(self, batch: Batch) -> list[Body]:
        """Gives one reply for each request. Raises Fault or Unsplittable."""

    async def readiness(self) -> Readiness:
        """Asks the server whether it is ready. It never raises, and has a time limit of its own."""

    def has_begun(self, call: Call) -> bool:
        """Says whether a model may be at work on a running call. If not, the call ends at its requests' deadline."""


class Observer:
    """Watches requests pass, for metrics and traces. It changes nothing but the headers of writes."""

    def received(self, records: Sequence[Record]) -> None:
        """Records have been taken from Kafka."""

    def planned(self, plan: Plan) -> None:
        """A handler has made a plan, which is about to be followed."""

    def calling(self, call: Call) -> None:
        """A call is about to be made, by the task that runs this."""

    def called(self, call: Call, seconds: float) -> None:
        """That call has ended, in any way."""

    def retrying(self, call: Call) -> None:
        """The requests of a failed call have been queued again."""

    def inner_ended(self, request: Request, name: str, timing: Timing, failure: Failure | None) -> None:
        """A branch, a variant or a list of items has ended. The failure is one that the request goes on in spite of."""

    def finished(self, requests: Sequence[Request]) -> None:
        """The sink is done with these records, be they requests or not, and even if their partition is revoked."""

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        """The broker has acknowledged all that these requests led to. Those that failed are also given apart."""

    def tick(self, now: float, *, is_last: bool = False) -> None:
        """Time has passed, or the engine has stopped."""


class Member(Protocol):
    """A member of a consumer group."""

    def join(
        self,
        topics: Sequence[str],
        on_revoked: Callable[[], Awaitable[None]],
        on_assigned: Callable[[list[TopicPartition]], None],
    ) -> None:
        """Joins the consumer group. At each rebalance, every partition is revoked, and then the new set is assigned."""

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Says where to read each partition from.

        Assigned partitions give no records until this. An offset that is gone leads to the earliest.
        """

    async def fetch(
        self, partitions: Sequence[TopicPartition], max_records: int, seconds: float
    ) -> Mapping[TopicPartition, list[Record]]:
        """Gives committed records, waiting that long for any. One partition may take all of `max_records`."""

    async def position(self, at: TopicPartition) -> int | None:
        """Returns the offset of the next record that may be fetched, if it is known."""

    async def commit(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> bool:
        """Says whether the group took the commit. Raises if its metadata is too large."""

    async def committed(
        self, partitions: list[TopicPartition], *, stable: bool = False, group: str | None = None
    ) -> Mapping[TopicPartition, Checkpoint]:
        """Returns the partitions' commits.

        Only a `stable` answer is sure to be the latest. It fails while a transaction may change it. With `group`, the
        commits are that other group's.
        """

    async def extents(self, partitions: list[TopicPartition]) -> Mapping[TopicPartition, range] | None:
        """Returns the offsets that each partition holds, or None if Kafka does not say."""

    async def look_at_starts(self, partitions: list[TopicPartition]) -> None:
        """Asks where the logs start, for `log_starts` to tell."""

    def log_starts(self) -> Mapping[TopicPartition, int]:
        """Returns the first offsets that it has looked up, or that a fetch has skipped to, since it was last asked."""

    async def timestamps(self, extents: Mapping[TopicPartition, range]) -> Mapping[TopicPartition, int] | None:
        """Returns the timestamp of the first record in each range, without taking it. The ranges are of one topic."""

    async def offsets_at(self, partitions: list[TopicPartition], epoch_ms: int) -> Mapping[TopicPartition, int] | None:
        """Returns the first offset of each partition whose record is no older than that, or else its end."""

    async def retention(self, topic: str) -> float | None:
        """Returns the seconds after which the topic deletes a record, if that is known."""


class Writer(Protocol):
    async def write(self, messages: Sequence[Message]) -> Sequence[tuple[Any, Exception]]:
        """Writes in order within a partition, and gives back each message that was not written, with the reason."""


class Logs(Protocol):
    """Topics as one reads them outside a group. Each method may raise what Kafka does."""

    async def create(self, topic: str, config: Mapping[str, str]) -> None:
        """Creates a topic of our own if it is missing, now and whenever it vanishes."""

    async def cleanup_policy(self, topic: str) -> str | None:
        """Returns a topic's `cleanup.policy`.

        It is None if the topic does not exist, and empty if this user may not see its config.
        """

    async def extents(self, topic: str) -> Mapping[TopicPartition, range]:
        """Returns the committed offsets that each partition holds."""

    def read(self, at: TopicPartition, offsets: range) -> AsyncGenerator[list[Record]]: ...

    def tail(self, topics: Collection[str], starts: Mapping[TopicPartition, int]) -> AsyncGenerator[list[Record]]:
        """Follows a topic for ever.

        It yields an empty list once it has given all that was written before it was last resumed.
        """

    def transactor(self, group: str, at: TopicPartition) -> "Transactor":
        """Returns one that commits for another group than the engine's."""

    async def committed(self, group: str, at: TopicPartition) -> int:
        """Returns the offset below which the group has finished every record."""


class Transactor(Writer, Protocol):
    """Writes one input partition's outcomes and offset together."""

    async def open(self) -> None:
        """Fences the partition's earlier transactors, and ends any transaction of theirs."""

    async def begin(self) -> None: ...

    async def commit(self, checkpoint: Checkpoint) -> None: ...

    async def close(self) -> None: ...

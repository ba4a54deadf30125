"""What the engine is given, and what its source and sink need of Kafka."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Batch, Call, Failure, Plan, Request
from inferbus.kafka.records import Checkpoint, Message, Record, TopicPartition
from inferbus.payload.media import Body
from inferbus.protocols.base import Readiness
from inferbus_schemas.result import Timing

Failures = Sequence[tuple[Request, Failure]]


class Handler(Protocol):
    """Decides what each record leads to. It does no I/O, and no record makes it raise."""

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        """Makes a request of each record, and either ends it or names the backend that it needs."""

    def finish(self, backend: str, requests: list[Any], now_ms: int) -> Plan:
        """Takes back requests that a backend is done with, and does the same."""


class Calls(Enum):
    """Which calls a backend may start."""

    NONE = auto()
    OLDEST = auto()  # only for a partition's oldest request, which outcomes that fill the memory may be waiting for
    ANY = auto()


class Backend(Protocol):
    """Something that requests wait for, such as a model, with its own queue, limits and health."""

    @property
    def problem(self) -> str | None:
        """Why it is not serving."""

    @property
    def is_down(self) -> bool:
        """Whether more requests would be of no use to it."""

    @property
    def is_busy(self) -> bool:
        """Whether it has begun work that `take_done` has not yet given back."""

    @property
    def reply_bytes(self) -> int:
        """The size of the replies that wait in it."""

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None: ...

    def submit(self, requests: Batch) -> None: ...

    def take_done(self) -> Batch: ...

    def wake(self) -> None:
        """Says that more calls may be allowed now."""

    def go_on(self) -> None:
        """The operator says that the failures which have paused it are the requests' own."""

    def forget_revoked(self) -> None:
        """Gives up the requests of partitions that are no longer ours."""


class CallingBackend(Backend, Protocol):
    @property
    def calls(self) -> tuple[int, int]:
        """How many are running, and how many may."""


class Server(Protocol):
    """What a backend calls: a model server, or a hook."""

    async def call(self, batch: Batch) -> list[Body]:
        """Gives one reply for each request. Raises Fault or Unsplittable."""

    async def readiness(self) -> Readiness:
        """Never raises, and has a time limit of its own."""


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

    def begun(self, requests: Sequence[Request]) -> None:
        """A branch or a variant has made the first call for these requests."""

    def branch_ended(self, request: Request, timing: Timing, failure: Failure | None) -> None:
        """A branch or a variant is done with a request. The failure is one that the request goes on in spite of."""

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
        """At each rebalance, every partition is revoked, and then the new set is assigned."""

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Assigned partitions give no records until this. An offset that is gone leads to the earliest."""

    async def fetch(
        self, partitions: Sequence[TopicPartition], max_records: int, seconds: float
    ) -> Mapping[TopicPartition, list[Record]]:
        """Gives committed records, waiting that long for any. One partition may take all of `max_records`."""

    async def position(self, at: TopicPartition) -> int | None:
        """The offset of the next record that may be fetched, if it is known."""

    async def commit(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> bool:
        """Says whether the group took the commit. Raises if its metadata is too large."""

    async def committed(
        self, partitions: list[TopicPartition], *, stable: bool = False
    ) -> Mapping[TopicPartition, Checkpoint]:
        """Only a `stable` answer is sure to be the latest. It fails while a transaction may change it."""

    async def extents(self, partitions: list[TopicPartition]) -> Mapping[TopicPartition, range] | None:
        """The offsets that each partition holds, or None if Kafka does not say."""

    def log_starts(self) -> Mapping[TopicPartition, int]:
        """The first offsets that `extents` has seen, or that a fetch has skipped to, since the last call of this."""

    async def timestamps(self, extents: Mapping[TopicPartition, range]) -> Mapping[TopicPartition, int] | None:
        """Of the first record in each range, without taking it. The ranges are of one topic."""

    async def retention(self, topic: str) -> float | None:
        """The seconds after which the topic deletes a record, if that is known."""


class Writer(Protocol):
    async def write(self, messages: Sequence[Message]) -> Sequence[tuple[Any, Exception]]:
        """Writes in order within a partition, and gives back each message that was not written, with the reason."""


class Transactor(Writer, Protocol):
    """Writes one input partition's outcomes and offset together."""

    async def open(self) -> None:
        """Fences the partition's earlier transactors, and ends any transaction of theirs."""

    async def begin(self) -> None: ...

    async def commit(self, checkpoint: Checkpoint) -> None: ...

    async def close(self) -> None: ...

"""What passes between the engine's parts: requests, calls, writes and plans."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.kafka.records import Message, Record, position_of
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus.transport.faults import Fault
from inferbus_schemas.result import ErrorCode, Status

log = logging.getLogger(__name__)

# The names of backends: a step's own server, the payload store's two, and the schema registry.
MODEL, LOAD, SAVE, REGISTRY = "model", "load", "save", "registry"


class Failure(Struct, frozen=True):
    """Why a request has no answer from its model."""

    code: ErrorCode
    message: str
    http_status: int | None = None

    @classmethod
    def refusing(cls, error: InvalidRequest) -> "Failure":
        return cls(ErrorCode.TOO_LARGE if isinstance(error, TooLarge) else ErrorCode.INVALID_REQUEST, str(error))

    @classmethod
    def of_unread(cls, error: Exception, record: Record) -> "Failure":
        """For whatever reading a request has raised, since a protocol may be the operator's own."""
        if isinstance(error, InvalidRequest):
            return cls.refusing(error)
        log.error("cannot read request %s", position_of(record), exc_info=error)
        return cls(ErrorCode.INVALID_REQUEST, "the request could not be read; the log says why")

    def __post_init__(self) -> None:
        if not self.message.isascii():  # it may quote half a surrogate pair, which could not be written
            force_setattr(self, "message", self.message.encode(errors="backslashreplace").decode())

    @property
    def status(self) -> Status:
        return self.code.status


class Request(Struct, gc=False, eq=False):
    """A record on its way to an outcome. A handler makes it, and may subclass it to keep notes of its own."""

    record: Record
    partition: PartitionOffsets
    id: bytes
    arrival_ms: int
    query: Query
    answer: Body | Failure | None = None
    deadline_ms: int | None = None
    entered_ms: int = 0  # when it reached this step, if that is not its arrival
    span: Any = None  # with tracing on

    # The payload store is given one of these, and fills in the other.
    stored_at: str | None = None
    stored_body: bytes | None = None

    needs: Any = None  # the schema that it waits for
    skipped_as: str = ""  # why the record is no request
    emitted: Sequence[str] = ()  # the topic of each record that `emit` has made of it

    # A backend's notes.
    queued_at: float = 0.0
    turn: int = 0
    failures: int = 0  # calls that it failed on a healthy server
    overloads: int = 0
    crashes: int = 0  # calls during which the server went away
    excused: int = 0  # other failed calls, which did not count
    suspected_at: float = 0.0  # when it first failed in a call of its own
    start_ms: int = 0  # this and the next two describe its last call
    end_ms: int = 0
    batch_size: int = 0

    # The sink's notes.
    unwritten: int = 1
    write_bytes: int = 0

    def forget_calls(self) -> None:
        """Clears a backend's notes, for another to take it."""
        self.answer, self.suspected_at = None, 0.0
        self.failures = self.overloads = self.crashes = self.excused = self.start_ms = self.end_ms = self.batch_size = 0

    def is_late(self, now_ms: int) -> bool:
        return self.deadline_ms is not None and now_ms > self.deadline_ms


Batch = list[Request]


def is_oldest(request: Request) -> bool:
    """Of its partition, so that later outcomes may be waiting for it."""
    return request.record.offset == request.partition.oldest


class Halving(Struct, gc=False):
    """A failed batch that was cut in two. If both halves succeed, its size may have been the trouble."""

    rows: int
    unanswered: int = 2


class Call(Struct, gc=False, eq=False):
    """One call to a backend, for one or more requests."""

    batch: Batch
    started: float = 0.0
    fault: Fault | None = None  # how it failed
    is_overdue: bool = False  # its task has been cancelled for taking too long
    half_of: Halving | None = None
    is_probe: bool = False  # it is made to see whether an outage is over
    vouched: bool = False  # the server has served another request since this one first failed
    head_start: float = 0.0  # for this long, no other call starts


class Write(Message, gc=False, eq=False):
    """A message that a request has led to. Its `origin` is that request."""

    # Gives what to write if this is refused: another write, `NOTHING`, or None to try this one again.
    fallback: Callable[["Write", Exception], "Write | None"] | None = None
    then: Sequence["Write"] = ()  # these are written once this one has been acknowledged

    def all_following(self) -> Iterator["Write"]:
        for following in self.then:
            yield following
            yield from following.all_following()

    def fall_back(self, error: Exception) -> bool:
        """Becomes its fallback, with all that follows that, and says whether it had one."""
        other = self.fallback(self, error) if self.fallback else None
        if other is None:
            return False
        self.topic, self.partition, self.key, self.value = other.topic, other.partition, other.key, other.value
        self.headers, self.then, self.fallback = other.headers, other.then, other.fallback
        return True


NOTHING = Write("", None, None, [])


class Plan(Struct, gc=False):
    """What a handler wants done next. An ended request has at most one write, which the rest follow."""

    calls: dict[str, Batch] = {}  # by backend
    ended: list[Request] = []
    writes: list[Write] = []
    skipped: Sequence[Request] = ()  # these are only committed

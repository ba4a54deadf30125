"""What passes between the engine's parts: requests, their attempts, calls, writes and plans."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import force_setattr

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.kafka.records import Message, Record, position_of
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus.transport.faults import Fault
from inferbus_schemas.result import ErrorCode, Status, Timing, Usage

log = logging.getLogger(__name__)

MODEL = "model"  # the name of a step's own backend. Its others run errands, such as loading a payload.

Known = dict[str, Any]  # what expressions see: `request`, `previous` and stages' outputs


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
        """Returns the failure for any exception that reading a request raised, since a protocol may be the operator's
        own.
        """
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

    @property
    def as_missing(self) -> str:
        """The word for it in the timing of a branch or a variant."""
        if self is DOWN:
            return "down"
        return "failed" if self.status == "error" else "unneeded" if self.code is ErrorCode.CANCELLED else "late"


class Request(Struct, gc=False, eq=False):
    """A record on its way to an outcome. Its handler makes it, and may subclass it. No backend changes it."""

    record: Record
    partition: PartitionOffsets
    id: bytes
    arrival_ms: int
    answer: Body | Failure | None = None
    deadline_ms: int | None = None
    entered_ms: int = 0  # when it reached this step, if that is not its arrival
    span: Any = None  # with tracing on
    skipped_as: str = ""  # why this step has no outcome to count for the record
    emitted: Sequence[str] = ()  # the topic of each record that `emit` has made of it

    # The sink's notes.
    unwritten: int = 1
    write_bytes: int = 0
    place: Any = None  # in the order of its lane's writes

    def is_late(self, now_ms: int) -> bool:
        return self.deadline_ms is not None and now_ms > self.deadline_ms


class Parent(Protocol):
    """A backend's note of why it made an attempt, which it gets back with that attempt."""

    whole: "Attempt"  # the one that the backend was given

    def began(self, now_ms: int) -> None:
        """Notes that a call for the attempt has begun."""


class Attempt(Struct, gc=False, eq=False):
    """What one backend is asked to do for a request, and what came of it. It may take several calls.

    The garbage collector does not follow it, so a parent must let go of an attempt that it is done with.
    """

    request: Request
    partition: PartitionOffsets  # its request's
    query: Query
    deadline_ms: int | None = None
    known: Known = {}  # it may be shared, so it is replaced and never changed
    parent: Any = None  # a Parent, unless a handler made it
    is_optional: bool = False  # it comes back as DOWN rather than wait out an outage
    crashes: int = 0  # calls during which the server went away

    answer: Body | Failure | None = None
    withdrawal: Failure | None = None  # it ends with this, unless a call that is running answers it
    timings: Sequence[Timing] = ()  # of the attempts that were made for it, if there were any
    inner_calls: int = 0  # the calls that counted for those
    usage: Usage | None = None  # of all its own calls, failed ones too
    version: str | None = None  # of the model that answered it
    asked_again: Query | None = None  # is sent in place of `query`, after an answer that was of no use

    # A scheduler's notes.
    queued_at: float = 0.0
    turn: int = 0
    failures: int = 0  # calls that it failed on a healthy server
    overloads: int = 0
    excused: int = 0  # other failed calls, which did not count
    suspected_at: float = 0.0  # when it first failed in a call of its own
    start_ms: int = 0  # this and the next two describe its last call
    end_ms: int = 0
    batch_size: int = 0

    def inner(self, parent: Parent, *, is_optional: bool = False) -> "Attempt":
        """Returns a new attempt for the same query, to give to an inner backend."""
        is_optional |= self.is_optional
        return Attempt(
            self.request, self.partition, self.query, self.deadline_ms, self.known, parent, is_optional, self.crashes
        )

    def began(self, now_ms: int) -> None:
        if self.parent:
            self.parent.began(now_ms)

    def is_late(self, now_ms: int) -> bool:
        return self.deadline_ms is not None and now_ms > self.deadline_ms

    @property
    def counted_calls(self) -> int:
        """The calls that were the request's own, which a result gives as `attempts`."""
        was_answered = type(self.answer) is Body and self.batch_size > 0
        return self.inner_calls + self.failures + self.overloads + was_answered

    def timings_at(self, stage: str, now_ms: int) -> Sequence[Timing]:
        """Returns the timings of its inner attempts, or else its own."""
        entered_ms = self.request.entered_ms or self.request.arrival_ms
        return self.timings or [
            Timing(
                stage,
                entered_ms,
                self.start_ms or now_ms,
                self.end_ms or now_ms,
                self.batch_size,
                usage=self.usage,
                version=self.version,
            )
        ]


Batch = list[Attempt]

DOWN = Failure(ErrorCode.MODEL_ERROR, "its model is down")  # the backend that made the attempt goes on without it


def is_oldest(attempt: Attempt) -> bool:
    """Says whether its request is the oldest of its partition, so that later outcomes may be waiting for it."""
    return attempt.request.record.offset == attempt.partition.oldest


class Halving(Struct, gc=False):
    """A failed batch that was cut in two. If both halves succeed, its size may have been the trouble."""

    rows: int
    unanswered: int = 2


class Call(Struct, gc=False, eq=False):
    """One call to a server, for one or more attempts."""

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
    beside: Sequence["Write"] = ()  # these go to its topic just before it, and it counts as written only if all are

    def size(self) -> int:
        """Returns the bytes of its values, with all that are beside it or follow it."""
        return len(self.value or b"") + sum([each.size() for each in (*self.beside, *self.then)])

    def all_following(self) -> Iterator["Write"]:
        for following in self.then:
            yield following
            yield from following.all_following()

    def way(self) -> list[str]:
        """Returns its topic, and then those of all the writes that follow it."""
        return [self.topic, *[following.topic for following in self.all_following()]]

    def fall_back(self, error: Exception) -> bool:
        """Becomes its fallback, with all that follows that, and says whether it had one."""
        other = self.fallback(self, error) if self.fallback else None
        if other is None:
            return False
        self.topic, self.partition, self.key, self.value = other.topic, other.partition, other.key, other.value
        self.headers, self.then, self.beside, self.fallback = other.headers, other.then, other.beside, other.fallback
        return True


NOTHING = Write("", None, None, [])


class Plan(Struct, gc=False):
    """What a handler wants done next. An ended request has at most one write, which the rest follow."""

    attempts: dict[Hashable, Batch] = {}  # by backend
    ended: list[Request] = []
    writes: list[Write] = []

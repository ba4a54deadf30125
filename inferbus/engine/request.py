"""A request on its way through the engine, and how it ends."""

from typing import Any

from msgspec import Struct

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.errors import InvalidRequest, TooLarge
from inferbus.kafka.records import Record
from inferbus.protocols.base import Query, Reply
from inferbus_schemas.result import ErrorCode, Status


class Request(Struct, gc=False, eq=False):
    record: Record
    ledger: PartitionOffsets
    id: bytes
    arrival_ms: int
    query: Query
    deadline_ms: int | None = None
    reply_to: str | None = None
    reply_partition: int | None = None
    context: Any = None  # the route's own notes
    span: Any = None  # with tracing on

    entered_ms: int = 0  # when it reached this step, if that is not its arrival
    queued_at: float = 0.0
    failures: int = 0  # on a healthy server
    overloads: int = 0
    crashes: int = 0  # calls during which the server went away

    # Of the last call.
    start_ms: int = 0
    end_ms: int = 0
    batch_size: int = 0

    def is_late(self, now_ms: int) -> bool:
        return self.deadline_ms is not None and now_ms > self.deadline_ms


Batch = list[Request]


class Failure(Struct, frozen=True):
    code: ErrorCode
    message: str
    http_status: int | None = None

    @classmethod
    def refusing(cls, error: InvalidRequest) -> "Failure":
        return cls(ErrorCode.TOO_LARGE if isinstance(error, TooLarge) else ErrorCode.INVALID_REQUEST, str(error))

    @property
    def status(self) -> Status:
        return self.code.status


class Outcome(Struct, gc=False, eq=False):
    request: Request
    answer: Reply | Failure
    handed_on: bool = False  # to a pipeline's next stage, so it is not the request's end
    output_ref: str | None = None  # where its reply is in the payload store

"""The value of a result record, format 1. The format only gains fields."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

Status = Literal["ok", "error", "dropped"]


class ErrorCode(StrEnum):
    INVALID_REQUEST = "invalid_request"
    MODEL_ERROR = "model_error"
    TIMEOUT = "timeout"
    OVERLOADED = "overloaded"
    TOO_LARGE = "too_large"
    DEADLINE_EXCEEDED = "deadline_exceeded"

    @property
    def status(self) -> Status:
        return "dropped" if self is ErrorCode.DEADLINE_EXCEEDED else "error"


class Error(Struct, frozen=True):
    # Text, not an ErrorCode, so that a reader accepts codes that are newer than it is.
    code: str
    message: str
    stage: str
    http_status: int | None = None


class Timing(Struct, gc=False):
    """One stage's share of a request. `batch_size` is 0 if its model was never called."""

    stage: str
    arrival_ms: int
    start_ms: int
    end_ms: int
    batch_size: int


class Result(Struct, gc=False, omit_defaults=True):
    id: str
    status: Status
    model: str
    output: Any
    content_type: str | None
    error: Error | None
    attempts: int
    arrival_ms: int
    finished_ms: int
    timings: list[Timing]
    late: bool = False  # written only when true: a pipeline with `drop: never` missed the deadline
    output_ref: str | None = None  # written only when the output is in the payload store: its URL

    @property
    def ok(self) -> bool:
        return self.status == "ok"

"""The value of a result record, format 1. The format only gains fields."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

Status = Literal["ok", "error", "dropped"]

MAIN = "main"  # the variant that is a step's own model


class ErrorCode(StrEnum):
    INVALID_REQUEST = "invalid_request"
    MODEL_ERROR = "model_error"
    TIMEOUT = "timeout"
    OVERLOADED = "overloaded"
    TOO_LARGE = "too_large"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    CANCELLED = "cancelled"
    RETENTION_EXCEEDED = "retention_exceeded"
    SUPERSEDED = "superseded"

    @property
    def status(self) -> Status:
        return "dropped" if self in DROPPED else "error"


DROPPED = ErrorCode.DEADLINE_EXCEEDED, ErrorCode.CANCELLED, ErrorCode.RETENTION_EXCEEDED, ErrorCode.SUPERSEDED

_HTTP_STATUSES: dict[str, int] = {
    ErrorCode.INVALID_REQUEST: 400,
    ErrorCode.CANCELLED: 409,
    ErrorCode.SUPERSEDED: 409,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.OVERLOADED: 429,
    ErrorCode.TIMEOUT: 504,
    ErrorCode.DEADLINE_EXCEEDED: 504,
    ErrorCode.RETENTION_EXCEEDED: 504,
}


class Error(Struct, frozen=True):
    # Text, not an ErrorCode, so that a reader accepts codes that are newer than it is.
    code: str
    message: str
    stage: str
    http_status: int | None = None

    @property
    def status_for_caller(self) -> int:
        """The HTTP status that fits. The server's own is kept only where it speaks of the request's content."""
        return self.http_status if self.http_status in (400, 413, 415, 422) else _HTTP_STATUSES.get(self.code, 502)


class Usage(Struct, frozen=True, gc=False):
    """The tokens that a language model says it has read and written, under OpenAI's names."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0

    def plus(self, other: "Usage | None") -> "Usage":
        if other is None:
            return self
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.total_tokens + other.total_tokens,
        )


def label_of(stage: str, branch: str | None) -> str:
    """Returns what metrics and commands call a stage, or one of its branches or variants."""
    return f"{stage}/{branch}" if branch else stage


class Timing(Struct, gc=False, omit_defaults=True):
    """One stage's or branch's share of a request. `batch_size` is 0 if no call of its model had ended."""

    stage: str
    arrival_ms: int
    start_ms: int
    end_ms: int
    batch_size: int
    # These are written only for a stage with `parallel` or `each`.
    branch: str | None = None
    missing: str | None = None  # why it gave no answer: `failed`, `down`, `late` or `unneeded`
    items: int | None = None  # the times then run from the first call to the last, and the size is the largest
    failed_items: int = 0
    items_ms: float | None = None  # the items' share of their calls' time
    variant: str | None = None  # written only for a step with variants. One that failed is `missing`.
    usage: Usage | None = None  # written only if the model counts tokens. It covers all its calls, failed ones too.
    version: str | None = None  # written only with `fleet` or `mlflow`. If items met two, a comma parts them.

    @property
    def label(self) -> str:
        if self.branch and self.variant not in (None, MAIN):
            return label_of(label_of(self.stage, self.branch), self.variant)
        return label_of(self.stage, self.branch or self.variant)

    @property
    def model_ms(self) -> float:
        """The request's share of its model's time."""
        if self.items_ms is not None:
            return self.items_ms
        return max(0, self.end_ms - self.start_ms) / self.batch_size if self.batch_size > 0 else 0.0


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
    variant: str | None = None  # written only with variants. In a pipeline, the last that was not `main`.
    usage: Usage | None = None  # written only if a model counts tokens: the sum over `timings`
    queue: str | None = None  # written only with `usage`, and not for the default queue
    version: str | None = None  # written only with `fleet` or `mlflow`. In a pipeline, the last that is known.

    @property
    def ok(self) -> bool:
        return self.status == "ok"

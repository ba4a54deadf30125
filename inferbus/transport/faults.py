"""How a call to a model can fail."""

from enum import Enum, auto

from inferbus_schemas.result import ErrorCode, Usage

STILL_LOADING = "is still loading"  # how the problem of a model ends until its first load, which is no fault


class Cause(Enum):
    """What the failure itself shows. Whether the server is down is asked separately."""

    REJECTED = auto()  # the request is at fault, so another try is pointless
    OVERLOADED = auto()  # the server asks for fewer calls
    FAILED = auto()  # the model raised, timed out or answered nonsense
    UNUSABLE = auto()  # the model's answer is of no use, and another may be better
    UNAVAILABLE = auto()  # looks like an outage, but some servers say this of one request
    DENIED = auto()  # credentials were refused, or the account's quota is spent
    LOST = auto()  # the connection broke mid-call, so the request may have crashed the server
    UNREACHABLE = auto()  # nothing was sent


class Fault(Exception):
    def __init__(
        self,
        cause: Cause,
        message: str,
        *,
        code: ErrorCode | None = None,
        http_status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.message = message
        self.code = code or _CODES.get(cause, ErrorCode.MODEL_ERROR)
        self.http_status = http_status
        self.retry_after = retry_after
        self.usage: Usage | None = None  # what a language model has spent on the failed call

    @property
    def summary(self) -> str:
        return f"HTTP {self.http_status}: {self.message}" if self.http_status else self.message


_CODES = {Cause.REJECTED: ErrorCode.INVALID_REQUEST, Cause.OVERLOADED: ErrorCode.OVERLOADED}


def reply_too_large(limit: int) -> Fault:
    message = f"the model's reply is over {limit:,} bytes; ask for less, or raise max_reply_bytes"
    return Fault(Cause.REJECTED, message, code=ErrorCode.TOO_LARGE)


def timed_out(subject: str, seconds: float) -> Fault:
    message = f"{subject} did not answer within {seconds:g}s; raise `timeout` if it needs longer"
    return Fault(Cause.FAILED, message, code=ErrorCode.TIMEOUT)

"""What a server's status and words usually mean, over HTTP or gRPC."""

import re

from inferbus.transport.faults import Cause

_BY_STATUS = {
    **dict.fromkeys((301, 302, 303, 307, 308), Cause.UNAVAILABLE),  # to https, or to a login page
    401: Cause.DENIED,
    403: Cause.DENIED,
    404: Cause.UNAVAILABLE,  # a model that is not loaded yet
    407: Cause.DENIED,
    408: Cause.FAILED,
    429: Cause.OVERLOADED,
    501: Cause.REJECTED,
    502: Cause.UNAVAILABLE,
    503: Cause.UNAVAILABLE,
    504: Cause.UNAVAILABLE,
}
_BUSY = re.compile(
    "Exceeds maximum queue size|Request timeout expired"  # Triton
    "|queue to which this task was submitted is full"  # TensorFlow Serving
    "|pending request queue full"  # Knative, in front of KServe
    "|reset reason: overflow"  # Envoy
)


def says_busy(words: str) -> bool:
    """Whether a server that calls itself unavailable only means that its queue is full."""
    return _BUSY.search(words) is not None


def cause_of(status: int, body: bytes = b"") -> Cause:
    if status == 429 and b"insufficient_quota" in body:  # a billing stop, which fewer calls would not end
        return Cause.DENIED
    if status >= 500 and says_busy(body.decode(errors="replace")):
        return Cause.OVERLOADED
    return _BY_STATUS.get(status, Cause.REJECTED if 400 <= status < 500 else Cause.FAILED)

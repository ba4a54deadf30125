"""What a server's status and words usually mean, over HTTP or gRPC."""

import re
from contextlib import suppress

from inferbus.payload import jsontext
from inferbus.transport.faults import Cause

_BY_STATUS = {
    **dict.fromkeys((301, 302, 303, 307, 308), Cause.UNAVAILABLE),  # to https, or to a login page
    401: Cause.DENIED,
    402: Cause.DENIED,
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
_ACCOUNT_CODES = re.compile(
    r"insufficient_quota|billing_\w+|credit_balance_exhausted|\w+_(spend|usage)_limit_exceeded"  # OpenAI
    "|invalid_api_key|account_deactivated"
    "|API_KEY_INVALID|API_KEY_EXPIRED|BILLING_DISABLED"  # Google
)
_ACCOUNT_WORDS = re.compile(
    "Your credit balance is too low|This organization has been disabled"  # Anthropic
    "|You have reached your specified .*usage limits"
    "|API key (not valid|expired)"  # Google
)


def says_busy(words: str) -> bool:
    """Whether a server that calls itself unavailable only means that its queue is full."""
    return _BUSY.search(words) is not None


def cause_of(status: int, body: bytes = b"") -> Cause:
    if status in (400, 429) and _is_about_the_account(body):
        return Cause.DENIED
    if status >= 500 and says_busy(body.decode(errors="replace")):
        return Cause.OVERLOADED
    return _BY_STATUS.get(status, Cause.REJECTED if 400 <= status < 500 else Cause.FAILED)


def _is_about_the_account(body: bytes) -> bool:
    """Reads only an error's codes and its first words, since the rest may echo the request."""
    with suppress(jsontext.NotJson, LookupError, TypeError, AttributeError):
        error = (whole[0] if isinstance(whole := jsontext.loads(body), list) else whole)["error"]
        codes = error.get("code"), error.get("type"), *(each.get("reason") for each in error.get("details") or ())
        return any(_ACCOUNT_CODES.fullmatch(str(code)) for code in codes) or bool(
            _ACCOUNT_WORDS.match(error["message"])
        )
    return False

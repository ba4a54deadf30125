"""Why a call is not served, with its HTTP status. Each family of routes gives it its own shape."""

from inferbus.errors import InferbusError

_CODES = {
    400: "invalid_request",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "too_slow",
    409: "conflict",
    413: "too_large",
    422: "invalid_request",
    429: "overloaded",
    501: "not_implemented",
    503: "unavailable",
    504: "timeout",
}


class Refusal(InferbusError):
    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        request_id: str | None = None,
        *,
        is_final: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code or _CODES.get(status, "internal")
        self.request_id = request_id
        self.is_final = is_final or status in (502, 504)  # the request has had its retries, or all its time

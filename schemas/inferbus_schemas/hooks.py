"""What a hook is told, and what the request log holds. Format 1."""

from typing import Any

from msgspec import Struct

from inferbus_schemas.result import Result


class LoggedRequest(Struct):
    """A request without its credentials. `body` is held as a result's `output` is."""

    key: str | None
    headers: dict[str, str | None]
    content_type: str
    body: Any


class Event(Struct):
    request: LoggedRequest
    result: Result
    truncated: bool = False  # both bodies were left out, because the record was too large with them
    format: int = 1


class BasicAuth(Struct, tag="basic", tag_field="kind"):
    username: str
    password: str


class MtlsAuth(Struct, tag="mtls", tag_field="kind", frozen=True):
    cert: str  # PEM
    key: str


class Callback(Struct):
    """A POST that is owed. `url` and `auth` are set only if the request gave its own."""

    id: str
    body: str
    url: str | None = None
    auth: BasicAuth | MtlsAuth | None = None
    format: int = 1

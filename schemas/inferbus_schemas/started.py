"""The announcement that a request's first call has begun. Its key is the request's id. Format 1."""

from msgspec import Struct


class Started(Struct):
    id: str
    model: str
    start_ms: int
    format: int = 1

"""A streamed answer's events, on `PREFIX.NAME.chunks` and keyed by the request's id. Format 1."""

from typing import Literal

from msgspec import Raw, Struct


class Chunk(Struct, gc=False):
    """Some events of one call to a model. A request may take several calls, whose events must never be mixed."""

    id: str
    call: str  # the same in all chunks of a call, and in no other's
    first: int  # the number of its first event, from 0. A chunk may be repeated, or lost.
    events: list[Raw]  # as the server sent them
    end: Literal["whole", "broken"] | None = None  # on the call's last chunk
    format: int = 1

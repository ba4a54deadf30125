"""What the engine asks of a protocol.

1. How to call: `prepare` and `call`.
2. How to merge and split: a query's `group`, `merge` and `split`.
3. Whether the model is ready: `readiness`.
4. What a failure means: the `Cause` of the `Fault` that `call` raises.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.json import Decoder

from inferbus.config import StepSettings
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.transport.credentials import Credentials

T = TypeVar("T")

Reply = media.Body  # a model's answer


class Target(NamedTuple):
    """What to call. Every part has been checked against the operator's settings."""

    model: str
    version: str | None
    method: str


class Query(Struct, gc=False):
    """A request body that is ready to send. Queries with the same `group` may be merged."""

    target: Target
    body: bytes
    content_type: str
    group: Hashable | None = None
    rows: int = 1
    parsed: Any = None  # whatever `prepare` wants to hand to `merge` and `split`


class Readiness(NamedTuple):
    """`ready` is None for a server that answers, but has no way to say."""

    ready: bool | None
    detail: str = ""


class Unsplittable(Exception):
    """The reply to a merged call does not have one row for each row sent."""


class ModelProtocol(ABC):
    methods: Collection[str] = ("predict",)
    versioned = True
    probe_timeout = 10.0

    def __init__(self, name: str, settings: StepSettings) -> None:
        self.settings = settings
        self.target = Target(settings.model or name, settings.version, "predict")
        self.batching = settings.max_batch > 1
        self.credentials = Credentials(settings.url, settings.headers, settings.token_file)

    @abstractmethod
    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        """Raises InvalidRequest for a body that the server could not use."""

    @abstractmethod
    async def call(self, query: Query) -> Reply:
        """Raises Fault. The engine sets the time limit."""

    @abstractmethod
    async def readiness(self) -> Readiness:
        """May raise Fault, which counts as not ready."""

    def merge(self, queries: Sequence[Query]) -> Query:
        raise NotImplementedError("a protocol that sets `group` must merge and split")

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        """Raises Unsplittable, after which each query is sent alone."""
        raise NotImplementedError("a protocol that sets `group` must merge and split")

    def check_model(self, model: str) -> None:
        """For records that name a model themselves."""
        if model != self.target.model and not any(fnmatchcase(model, p) for p in self.settings.allow.models):
            raise InvalidRequest(f"the model {model[:80]!r} is not {self.target.model}; add it to allow.models")

    async def start(self) -> None:  # noqa: B027
        """Runs once, before the first call."""

    async def close(self) -> None:  # noqa: B027
        """Releases connections."""


def parse_request(body: bytes, decoder: Decoder[T], expected: str = "JSON") -> T:
    try:
        return jsontext.decode(body, decoder)
    except jsontext.WrongShape as error:
        raise InvalidRequest(f"the value is not {expected}: {error}") from None
    except jsontext.NotJson as error:
        raise InvalidRequest(
            f"the value is not valid JSON: {error}; fix it, or give its type in a content-type header"
        ) from None


def parse_reply(reply: Reply, decoder: Decoder[T]) -> T:
    if media.kind_of(reply.content_type) != "json":
        raise Unsplittable(f"it is {reply.content_type}, not JSON")
    try:
        return jsontext.decode(reply.body, decoder)
    except jsontext.NotJson as error:
        raise Unsplittable(str(error)) from None


def share_out(rows: Sequence[T], queries: Sequence[Query], per_row: int = 1) -> Iterator[Sequence[T]]:
    """Each query's part of a merged reply, after checking that the count is right."""
    sent = sum(query.rows for query in queries)
    if len(rows) != sent * per_row:
        raise Unsplittable(f"it has {len(rows)} values where {sent * per_row} were expected")
    start = 0
    for query in queries:
        end = start + query.rows * per_row
        yield rows[start:end]
        start = end

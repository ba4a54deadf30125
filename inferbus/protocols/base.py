"""What the engine asks of a protocol.

1. How to call: `prepare` and `call`.
2. How to merge and split: a query's `group`, `merge` and `split`, within what the server's `describe` allows.
3. Whether the model is ready: `readiness`.
4. What a failure means: the `Cause` of the `Fault` that `call` raises.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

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
    parsed: Any = None  # whatever `prepare` wants to hand to `call`, `merge` and `split`


class Readiness(NamedTuple):
    """`ready` is None for a server that answers, but has no way to say."""

    ready: bool | None
    detail: str = ""


class Description(NamedTuple):
    """What a server says of its model. `remark` is for the log and for `check`."""

    most_rows: int | None = None  # in a merged call
    remark: str = ""


class RequestNotJson(InvalidRequest):
    pass


class Unsplittable(Exception):
    """The reply to a merged call does not have one row for each row sent."""


class TooManyRows(Unsplittable):
    """The call was not made, since the model takes fewer rows."""

    def __init__(self, most_rows: int) -> None:
        self.most_rows = most_rows


class NotYetShared(Unsplittable):
    """The reply has a field that too few single requests have got to show that it is the same for all."""


class ModelProtocol(ABC):
    methods: Collection[str] = ("predict",)
    versioned = True
    probe_timeout = 10.0
    keeps_time = False  # whether `call` itself ends a call that passes `timeout`
    remark: str | None = None  # trouble that it serves in spite of, for `status`
    rate_limits: Mapping[str, Any] | None = None  # by unit, what the server last said it has left

    def __init__(self, name: str, settings: StepSettings) -> None:
        self.settings = settings
        self.target = Target(settings.model or name, settings.version, "predict")
        self.batching = settings.max_batch > 1
        self.credentials = Credentials(settings.url, settings.headers, settings.token_file)
        self.credentials.keep_secret(settings.options)

    @abstractmethod
    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        """Raises InvalidRequest for a body that the server could not use."""

    @abstractmethod
    async def call(self, query: Query) -> Reply:
        """Raises Fault. The engine sets the time limit."""

    @abstractmethod
    async def readiness(self) -> Readiness:
        """Asks the server whether the model is ready. It may raise Fault, which counts as not ready."""

    def at_version(self, query: Query, version: str) -> Query:
        """Returns a prepared or merged query as it is sent to that version, for a fleet."""
        return replace(query, target=query.target._replace(version=version))

    def merge(self, queries: Sequence[Query]) -> Query:
        raise NotImplementedError("a protocol that sets `group` must merge and split")

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        """Raises Unsplittable, after which each query is sent alone."""
        raise NotImplementedError("a protocol that sets `group` must merge and split")

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        """Returns the JSON of each field that `split` would copy to every request, and the protocol does not define.

        A nested field has a dotted name. Requests go singly unless each such field is known to be harmless.
        """
        return {}

    async def describe(self, target: Target) -> Description:
        """Asks the server what can be merged.

        It is called at start, and now and then afterwards. It may raise Fault.
        """
        return Description()

    def check_model(self, model: str) -> None:
        """Refuses a model that a record names, unless it is allowed."""
        if model != self.target.model and not any(fnmatchcase(model, p) for p in self.settings.allow.models):
            raise InvalidRequest(f"the model {model[:80]!r} is not {self.target.model}; add it to allow.models")

    def model_in(self, body: bytes) -> str | None:
        """Returns the model that a request's body names, if the server goes by that."""
        return None

    def without_model(self, body: bytes) -> bytes:
        """Returns such a body as a variant gets it, which has a name of its own."""
        return body

    def is_queued(self, first: Query) -> bool:
        """Says whether the call that starts with this query is known to be waiting for its turn at the model."""
        return False

    async def start(self) -> None:  # noqa: B027
        """Runs once, before the first call."""

    async def run(self) -> None:  # noqa: B027
        """Runs beside the calls until it is cancelled. If it raises, the service ends."""

    async def close(self) -> None:  # noqa: B027
        """Releases connections."""


def batch_dimension_in(shapes: Mapping[str, Sequence[int]]) -> Description:
    """Describes a model from the shapes of its tensors, in which -1 is a size that may vary."""
    for name, shape in shapes.items():
        if list(shape[:1]) != [-1]:
            return Description(
                1, f"`{name}` has the shape {list(shape)}, with no batch dimension, so requests are not merged"
            )
    return Description()


def parse_request(body: bytes, decoder: Decoder[T], expected: str = "JSON") -> T:
    try:
        return jsontext.decode(body, decoder)
    except jsontext.WrongShape as error:
        raise InvalidRequest(f"the value is not {expected}: {error}") from None
    except jsontext.NotJson as error:
        raise RequestNotJson(
            f"the value is not valid JSON: {error}; fix it, or give its type in a content-type header"
        ) from None


def parse_reply(reply: Reply, decoder: Decoder[T]) -> T:
    if media.kind_of(reply.content_type) != "json":
        raise Unsplittable(f"it is {reply.content_type}, not JSON")
    try:
        return jsontext.decode(reply.body, decoder)
    except jsontext.NotJson as error:
        raise Unsplittable(str(error)) from None


def is_shared(field: str, shared_fields: Collection[str]) -> bool:
    """Says whether the operator has named that field, or one that holds it, as harmless."""
    return any(f"{field}.".startswith(f"{each}.") for each in shared_fields)


def not_shared(field: str, why: str) -> Unsplittable:
    return Unsplittable(f"its `{field:.100}` {why}; if any request may get another's, add it to `shared_fields`")


def share_out(rows: Sequence[T], queries: Sequence[Query], per_row: int = 1) -> Iterator[Sequence[T]]:
    """Returns each query's part of a merged reply, after checking that the count is right."""
    sent = sum(query.rows for query in queries)
    if len(rows) != sent * per_row:
        raise Unsplittable(f"it has {len(rows)} values where {sent * per_row} were expected")
    start = 0
    for query in queries:
        end = start + query.rows * per_row
        yield rows[start:end]
        start = end

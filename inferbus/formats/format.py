"""A format is a few functions, each for a point at which one system's records differ from another's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from inferbus.engine.request import Failure, Request, Write
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import BasicAuth, MtlsAuth
from inferbus_schemas.result import Status, Timing

Fields = dict[str, bytes | None]  # a record's headers, by name
Known = dict[str, Any]  # what a pipeline's expressions see: `request`, `previous` and stages' outputs
# Also known, under names that no stage can have.
LOGGED = "$request"  # for hooks: the request's content type and body
OUTPUT = "$output"  # what an `output` expression gave


class Trail(Struct, gc=False):
    """What a request brings from the earlier stages of a pipeline, and takes to the later ones."""

    timings: list[Timing] = []
    carried: Known = {}
    attempts: int = 0
    skipped: bool = False  # this stage's model is not called
    is_timed: bool = False  # `timings` has this stage's already, since its branches have ended
    stored_bytes: int = 0  # of `carried`, if that is in the payload store, in front of the body


class Inference(Request, gc=False, eq=False):
    """A request for a model, with what its record asked for and where its outcome goes."""

    reply_to: str | None = None
    reply_partition: int | None = None
    callback_url: str | None = None
    callback_auth: BasicAuth | MtlsAuth | None = None
    as_string: bool | None = None  # how an LLM Engine task wants its result
    trail: Trail | None = None
    next_topic: str | None = None  # a later stage's, if this is not the request's end
    finished_ms: int = 0
    late: bool = False
    variant: str | None = None  # the one that it went to last
    has_left: bool = False  # its answer has been mapped, and its next topic chosen
    event: bytes | None = None  # the source, if it came from one
    event_headers: h.Headers = ()  # as they came. Its `record` has only those that steer nothing.

    def note_unemitted(self, why: str) -> None:
        """A failure cannot fail again, so its message tells of a record that it should have had."""
        if type(failure := self.answer) is Failure and why not in failure.message:
            message = f"{failure.message}. Also, a record was not emitted: {why}"
            self.answer = Failure(failure.code, message, failure.http_status)


ReadHeaders = Callable[[Inference, Fields], None]  # may change the fields, before they are read as our own
Reshape = Callable[[Inference, Query], None]  # may change the query, before the protocol prepares it
ReadEvent = Callable[[Inference, bytes], Body | None]  # gives the model's input, if it has one yet
FollowUp = Callable[[Inference], list[Write]]  # what else a request's end leads to


def _record_value(request: Inference) -> bytes | None:
    return request.record.value


@dataclass(frozen=True)
class Format:
    result: Callable[[Inference], Write | None]  # None if only the dead letter tells of this outcome
    callback_body: Callable[[Inference], bytes]
    read_headers: ReadHeaders | None = None
    unwrap: Reshape | None = None
    without_secrets: Callable[[Inference], bytes | None] = _record_value  # the request's value, fit to be copied
    dead_letters: tuple[Status, ...] = ("error",)  # the outcomes that get one
    stores_outputs: bool = False  # whether its readers understand a reference to the payload store


def text_of(fields: Fields, name: str) -> str:
    return h.as_text(fields.get(name) or b"").strip()

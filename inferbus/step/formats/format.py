"""A format is a few functions, each for a point at which one system's records differ from another's."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from msgspec import field

from inferbus.engine.request import Failure, Known, Request, Write
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import BasicAuth, MtlsAuth
from inferbus_schemas.result import Status, Timing

Fields = dict[str, bytes | None]  # a record's headers, by name
# Expressions' context also holds these, under names that no stage can have.
LOGGED = "$request"  # for hooks: the request's content type and body
OUTPUT = "$output"  # what an `output` expression gave

# Why a record is no request of this step.
TOMBSTONE, FILTERED = "tombstone", "filtered"
NO_CHANGE = "message"  # a change event that is about no row
PASSING = "passing"  # it visits this stage only to keep its place in its key's order


class Errand(Enum):
    """The backends that a request may need beside its model. Each subject of the registry is one more."""

    MEASURE = auto()  # a stored payload, so that room can be made for it
    LOAD = auto()
    SAVE = auto()
    SCHEMA = auto()
    CHECK = auto()  # the source, for whether it is a table and has a newer change
    TURN = auto()  # to write for its key, with what was last emitted for that


class Inference(Request, gc=False, eq=False, kw_only=True):
    """A request for a model: what its record asked for, what has happened to it, and where its outcome goes."""

    query: Query
    reply_to: str | None = None
    reply_partition: int | None = None
    callback_url: str | None = None
    callback_auth: BasicAuth | MtlsAuth | None = None
    as_string: bool | None = None  # how an LLM Engine task wants its result
    event: bytes | None = None  # the source, if it came from one
    event_headers: h.Headers = ()  # as they came. Its `record` has only those that steer nothing.
    replay: bytes | None = None  # why an event is served out of its source's order

    # What it has gathered, at earlier stages too.
    known: Known = field(default_factory=dict)
    timings: Sequence[Timing] = ()
    calls: int = 0  # those that counted
    is_timed: bool = False  # `timings` has all that this stage adds
    skips_stage: bool = False  # this stage's model is not called
    is_announced: bool = False
    is_plain: bool = False  # it is an event on the short way, so much of the above is not filled in

    # Its errands.
    needs: Hashable | None = None  # the next: an Errand, a schema's id or a subject
    is_checked: bool = False
    stored_at: str | None = None  # the reference of its body, and later that of its answer
    stored_size: int | None = None
    stored_body: bytes | None = None
    carried_bytes: int = 0  # of `known`, if that is in the payload store, in front of the body

    # Its place among the open requests of its key, if that matters.
    is_in_line: bool = False
    has_turn: bool = False
    is_overtaken: bool = False  # by a newer change
    emitted_before: Sequence[tuple[str, bytes]] = ()  # the topic and key of each record that its key has so far

    # Its way out.
    finished_ms: int = 0
    late: bool = False
    has_left: bool = False  # its answer has been mapped, and its next stage chosen
    next_stage: str | None = None  # the one whose model it needs next
    next_topic: str | None = None  # a later stage's, if this one does not write its outcome
    is_relayed: bool = False  # its record goes on to the next stage as it is
    failed_at: str | None = None  # the earlier stage at which it failed, and which has written its dead letter

    def note_unemitted(self, why: str) -> None:
        """Adds to a failure's message that a record could not be emitted for it."""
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

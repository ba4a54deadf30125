"""From a result record to what a caller is given."""

import asyncio
import base64
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from inferbus.kafka.records import Record
from inferbus.payload import jsontext, media
from inferbus.requester.lookup import State, Status
from inferbus.requester.records import parse_result
from inferbus_gateway.answers import Pieces
from inferbus_gateway.call import Call
from inferbus_gateway.gateway import RequestRef
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.outputs import joined, open_output
from inferbus_gateway.refusal import Refusal
from inferbus_schemas.result import Error, Result


class Outcome(msgspec.Struct):
    output: msgspec.Raw
    content_type: str | None
    error: Error | None


class Reply(NamedTuple):
    """The model's own."""

    body: bytes | Pieces
    content_type: str
    request_id: str

    async def whole(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else await joined(self.body)


OUTCOME = msgspec.json.Decoder(Outcome)


async def outcome_of(call: Call, ref: RequestRef, wait: float) -> State:
    """Waits for a request's outcome.

    A caller that hangs up has not learned the id, so its request is cancelled, unless a retry can find it again.
    """
    try:
        return await call.gateway.wait(call.caller, ref, wait, call.seat)
    except asyncio.CancelledError:
        if not call.idempotency_key:
            call.gateway.abandon(ref)
        raise


def not_found(status: Status) -> Refusal:
    """Returns the refusal for an id that is `expired` or `unknown`."""
    if status == "expired":
        return Refusal(404, "the request has expired: it no longer waits, and no result of it is kept", "expired")
    return Refusal(404, "the id is unknown: it was never sent, or has left its topics")


async def streamed_result(call: Call, record: Record, *, whole: bool = False) -> bytes | Pieces:
    """Returns the result with its output in its place, since a caller cannot reach the payload store."""
    if not (result := _if_stored(record)):
        return record.value or b"{}"
    output = await open_output(call, result, whole=whole)
    result.output, result.output_ref = msgspec.Raw(b"\0"), None  # JSON has no such byte
    before, _, after = msgspec.json.encode(result).partition(b"\0")

    async def pieces() -> Pieces:
        yield before
        async for piece in output.as_json():
            yield piece
        yield after

    return pieces()


async def whole_result(call: Call, record: Record) -> bytes:
    """Returns the same in memory, for a route that has to read it."""
    result = await streamed_result(call, record, whole=True)
    return result if isinstance(result, bytes) else await joined(result)


def _if_stored(record: Record) -> Result | None:
    """Returns the result if its output is in the payload store."""
    value = record.value or b"{}"
    if b'"output_ref"' not in value or b'"task_id"' in value[:12]:
        return None
    return result if (result := parse_result(record)).output_ref else None


async def reply_to(
    call: Call, indexer: Indexer, body: bytes, *, needs_whole: Callable[[str], bool] = lambda _: False, **asked: Any
) -> Reply:
    """Submits a request and waits for the model's reply, as a model server's client expects.

    `needs_whole` says of a reply's content type whether the route will read the reply, and not only pass it on.
    """
    check_is_native(indexer)
    ref = await call.submit(indexer, body, waits=True, **asked)
    return await reply_in(call, ref, await outcome_of(call, ref, call.gateway.settings.max_wait), needs_whole)


def check_is_native(indexer: Indexer) -> None:
    if indexer.topics.dialect != "native":
        raise Refusal(400, f"{indexer.name} answers in the `{indexer.topics.dialect}` dialect; call /v1/async-tasks")


async def reply_in(call: Call, ref: RequestRef, state: State, needs_whole: Callable[[str], bool]) -> Reply:
    """Returns the model's reply once the wait for it is over, or raises the refusal that says why there is none."""
    indexer, longest = ref.indexer, call.gateway.settings.max_wait
    call.memory.hold(0)  # or calls whose bodies fill the memory would wait for each other
    if not (state.result or state.is_waiting):
        raise not_found(state.status)
    if not state.result:
        if not call.idempotency_key:
            call.gateway.abandon(ref)
        if call.gateway.is_closing:
            raise Refusal(503, "this replica is stopping; send the request again", request_id=ref.id)
        words = f"{indexer.name} has not answered in {longest:g}s; `inferbus status {indexer.name}` says why"
        raise Refusal(504, words, request_id=ref.id)
    if result := _if_stored(state.result):
        output = await open_output(call, result, whole=needs_whole(result.content_type or media.BINARY))
        is_text = media.kind_of(output.content_type) == "text"
        return Reply(output.as_reply(), media.TEXT if is_text else output.content_type, ref.id)
    outcome = jsontext.decode(state.result.value or b"{}", OUTCOME)
    if error := outcome.error:
        raise Refusal(error.status_for_caller, error.message, error.code, ref.id, is_final=True)
    content_type = outcome.content_type or media.JSON
    if (kind := media.kind_of(content_type)) == "json":
        return Reply(jsontext.encode(outcome.output), content_type, ref.id)
    text = jsontext.loads(bytes(outcome.output))
    if kind == "text":
        return Reply(text.encode(), media.TEXT, ref.id)
    return Reply(base64.b64decode(text), content_type, ref.id)

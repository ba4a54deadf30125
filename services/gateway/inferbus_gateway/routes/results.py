"""From a result record to what a caller is given."""

import asyncio
import base64
from typing import Any, NamedTuple

import msgspec

from inferbus.kafka.records import Record
from inferbus.payload import jsontext, media
from inferbus.requester.lookup import State, Status
from inferbus.requester.records import parse_result
from inferbus.requester.stored import stored_output
from inferbus_gateway.call import Call
from inferbus_gateway.desk import Ticket
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import from_store
from inferbus_gateway.watch import Watch
from inferbus_schemas.result import Error


class Outcome(msgspec.Struct):
    output: msgspec.Raw
    content_type: str | None
    error: Error | None


class Reply(NamedTuple):
    """The model's own."""

    body: bytes
    content_type: str
    request_id: str


OUTCOME = msgspec.json.Decoder(Outcome)


async def outcome_of(call: Call, ticket: Ticket, wait: float) -> State:
    """A caller that hangs up has not learned the id, so its request is cancelled, unless a retry can find it again."""
    try:
        return await call.desk.wait(call.caller, ticket, wait)
    except asyncio.CancelledError:
        if not call.is_repeatable:
            call.desk.abandon(ticket)
        raise


def not_found(status: Status) -> Refusal:
    """Returns the refusal for an id that is `expired` or `unknown`."""
    if status == "expired":
        return Refusal(404, "the request has expired: it no longer waits, and no result of it is kept", "expired")
    return Refusal(404, "the id is unknown: it was never sent, or has left its topics")


async def whole_result(call: Call, record: Record) -> bytes:
    """With its output in its place, since a caller cannot reach the payload store."""
    value = record.value or b"{}"
    if b'"output_ref"' not in value or b'"task_id"' in value[:12] or not (result := parse_result(record)).output_ref:
        return value
    result.output, result.output_ref = msgspec.Raw(await from_store(stored_output(call.desk.store, result))), None
    return msgspec.json.encode(result)


async def reply_to(call: Call, watch: Watch, body: bytes, **asked: Any) -> Reply:
    """Submits a request and waits for the model's reply, as a model server's client expects."""
    if watch.topics.dialect != "native":
        raise Refusal(400, f"{watch.name} answers in the `{watch.topics.dialect}` dialect; call /v1/async-tasks")
    with call.desk.seat():
        ticket = await call.submit(watch, body, **asked)
        state = await outcome_of(call, ticket, longest := call.desk.settings.max_wait)
    if not (state.result or state.is_waiting):
        raise not_found(state.status)
    if not state.result:
        if not call.is_repeatable:
            call.desk.abandon(ticket)
        if call.desk.is_closing:
            raise Refusal(503, "this replica is stopping; send the request again", request_id=ticket.id)
        words = f"{watch.name} has not answered in {longest:g}s; `inferbus status {watch.name}` says why"
        raise Refusal(504, words, request_id=ticket.id)
    outcome = jsontext.decode(await whole_result(call, state.result), OUTCOME)
    if error := outcome.error:
        raise Refusal(error.status_for_caller, error.message, error.code, ticket.id)
    content_type = outcome.content_type or media.JSON
    if (kind := media.kind_of(content_type)) == "json":
        return Reply(jsontext.encode(outcome.output), content_type, ticket.id)
    text = jsontext.loads(bytes(outcome.output))
    if kind == "text":
        return Reply(text.encode(), media.TEXT, ticket.id)
    return Reply(base64.b64decode(text), content_type, ticket.id)

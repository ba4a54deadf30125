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
from inferbus_gateway.gateway import RequestRef
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import from_store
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


async def outcome_of(call: Call, ref: RequestRef, wait: float) -> State:
    """A caller that hangs up has not learned the id, so its request is cancelled, unless a retry can find it again."""
    try:
        return await call.gateway.wait(call.caller, ref, wait)
    except asyncio.CancelledError:
        if not call.idempotency_key:
            call.gateway.abandon(ref)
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
    result.output, result.output_ref = msgspec.Raw(await from_store(stored_output(call.gateway.store, result))), None
    return msgspec.json.encode(result)


async def reply_to(call: Call, indexer: Indexer, body: bytes, **asked: Any) -> Reply:
    """Submits a request and waits for the model's reply, as a model server's client expects."""
    if indexer.topics.dialect != "native":
        raise Refusal(400, f"{indexer.name} answers in the `{indexer.topics.dialect}` dialect; call /v1/async-tasks")
    with call.gateway.waiting_slot():
        ref = await call.submit(indexer, body, **asked)
        state = await outcome_of(call, ref, longest := call.gateway.settings.max_wait)
    if not (state.result or state.is_waiting):
        raise not_found(state.status)
    if not state.result:
        if not call.idempotency_key:
            call.gateway.abandon(ref)
        if call.gateway.is_closing:
            raise Refusal(503, "this replica is stopping; send the request again", request_id=ref.id)
        words = f"{indexer.name} has not answered in {longest:g}s; `inferbus status {indexer.name}` says why"
        raise Refusal(504, words, request_id=ref.id)
    outcome = jsontext.decode(await whole_result(call, state.result), OUTCOME)
    if error := outcome.error:
        raise Refusal(error.status_for_caller, error.message, error.code, ref.id, is_final=True)
    content_type = outcome.content_type or media.JSON
    if (kind := media.kind_of(content_type)) == "json":
        return Reply(jsontext.encode(outcome.output), content_type, ref.id)
    text = jsontext.loads(bytes(outcome.output))
    if kind == "text":
        return Reply(text.encode(), media.TEXT, ref.id)
    return Reply(base64.b64decode(text), content_type, ref.id)

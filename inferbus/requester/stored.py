"""A producer's side of the payload store: large requests go in, and large outputs come out."""

import msgspec

from inferbus.errors import InferbusError
from inferbus.kafka.records import Message, request_by_reference
from inferbus.payload import media
from inferbus.payload.store import PayloadStore
from inferbus_schemas.result import Result


async def store_if_large(store: PayloadStore | None, request: Message, name: str | None) -> Message:
    """Returns the request as it is, or a reference if its body is too large."""
    if not (store and request.value and store.is_needed_for(request.value)):
        return request
    store.check_size(len(request.value))
    return request_by_reference(request, await store.put(request.value, name))


async def stored_output(store: PayloadStore | None, result: Result) -> bytes:
    """Returns the JSON that the result's `output` would have held."""
    body = await store_of(store, result).get(result.output_ref or "")
    return msgspec.json.encode(media.embed(body, result.content_type or media.BINARY))


def store_of(store: PayloadStore | None, result: Result) -> PayloadStore:
    """Returns the store that a result's stored output needs, or says how to set it."""
    if not store:
        raise InferbusError(f"the output is at {result.output_ref}; set payloads.store as the service has it")
    return store

"""A producer's side of the payload store: large requests go in, and large outputs come out."""

import msgspec

from inferbus import media
from inferbus.errors import InferbusError
from inferbus.kafka.records import Message, as_reference
from inferbus.payloads import PayloadStore


async def stow(store: PayloadStore | None, request: Message) -> Message:
    """The request as it is, or a reference if its body is too large."""
    if not (store and request.value and store.is_needed_for(request.value)):
        return request
    store.check_size(len(request.value))
    return as_reference(request, await store.put(request.value))


async def stored_output(store: PayloadStore | None, reference: str, content_type: str | None) -> bytes:
    """The JSON that the result's `output` would have held."""
    if not store:
        raise InferbusError(f"the output is at {reference}; set payloads.store as the service has it")
    return msgspec.json.encode(media.embed(await store.get(reference), content_type or media.BINARY))

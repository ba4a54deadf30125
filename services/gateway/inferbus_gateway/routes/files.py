"""OpenAI's Files API, for the input and the output of batches."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from time import time
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from inferbus.jobs.catalog import LONGEST_KEPT
from inferbus.jobs.files import PIECE, FileStore, new_file_id, path_of
from inferbus.payload import media
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.openai import openai_error
from inferbus_gateway.routing import Routes
from inferbus_gateway.shared import from_store, in_background
from inferbus_schemas.batches import File

routes = Routes("OpenAI's files", "caller", openai_error)

MOST_LISTED = 10_000
MAX_FIELDS, MAX_FIELD_BYTES, MAX_NAME_LENGTH = 16, 1024, 255
FORM_BYTES = 2**16  # what a form may hold beside its file
_FORM = "send a multipart form with one `file`, and `purpose` set to batch"


@routes.add("POST", "/v1/files")
async def upload(call: Call) -> Answer:
    """Upload a batch's input, as a multipart form with `file` and `purpose`."""
    batches, file_id = call.gateway.batches, new_file_id()
    store, form = batches.open_store(), _Upload(call)
    await batches.catalog()  # so that nothing is stored which cannot be listed
    await call.wait_for_memory(2 * store.piece_bytes)
    try:
        name, size = await form.receive(store, path_of(file_id))
        seconds, now = form.seconds_kept(), int(time())
    except BaseException:
        in_background(store.remove(path_of(file_id)))
        raise
    await batches.write(file := File(file_id, call.caller.name, name, size, now, now + seconds))
    return answer(_shown(file))


@routes.add("GET", "/v1/files", query=("after", "limit", "order", "purpose"))
async def list_files(call: Call) -> Answer:
    """List the caller's files, newest first."""
    catalog, now = await call.gateway.batches.catalog(), time()
    after, purpose, order = call.text("after"), call.text("purpose"), call.text("order") or "desc"
    if order not in ("asc", "desc"):
        raise Refusal(400, "give `order` as asc or desc")
    # Ids sort by time, so a page can follow a file that has been deleted meanwhile.
    files = [
        file
        for _, file in sorted(catalog.files.items(), reverse=order == "desc")
        if catalog.is_visible(file, call.caller.name, now)
        and purpose in (None, _purpose_of(file))
        and (not after or (file.id > after if order == "asc" else file.id < after))
    ]
    limit = call.count("limit", MOST_LISTED, MOST_LISTED)
    return page([_shown(file) for file in files[:limit]], has_more=len(files) > limit)


@routes.add("GET", "/v1/files/{id}")
async def retrieve(call: Call) -> Answer:
    """Describe a file."""
    return answer(_shown(await call.gateway.batches.file(call.caller.name, call.path["id"])))


@routes.add("GET", "/v1/files/{id}/content")
async def content(call: Call) -> Answer:
    """Read a file."""
    batches = call.gateway.batches
    file, store = await batches.file(call.caller.name, call.path["id"]), batches.open_store()
    size = await from_store(store.size(path_of(file.id)))
    await call.wait_for_memory(2 * min(size, store.piece_bytes))
    return answer(store.pieces(path_of(file.id), size), content_type=media.BINARY)


@routes.add("DELETE", "/v1/files/{id}")
async def delete(call: Call) -> Answer:
    """Delete a file. A batch that is reading it goes on."""
    batches = call.gateway.batches
    await batches.delete(file := await batches.file(call.caller.name, call.path["id"]))
    return answer({"id": file.id, "object": "file", "deleted": True})


def page(data: Sequence[dict[str, Any]], *, has_more: bool) -> Answer:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return answer({"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": has_more})


def checked_seconds(seconds: str, field: str) -> int:
    if not (seconds.isdecimal() and 1 <= int(seconds) <= LONGEST_KEPT):
        raise Refusal(400, f"give the `seconds` of `{field}` as a number from 1 to {LONGEST_KEPT:,}")
    return int(seconds)


def _purpose_of(file: File) -> str:
    return "batch_output" if file.job else "batch"


def _shown(file: File) -> dict[str, Any]:
    shown = {"id": file.id, "object": "file", "bytes": file.size, "filename": file.filename, "status": "processed"}
    return shown | {"purpose": _purpose_of(file), "created_at": file.created_at, "expires_at": file.expires_at}


class _Upload:
    """Reads a form, and passes its file on to the store as it comes."""

    def __init__(self, call: Call) -> None:
        self._call, self._limit = call, call.gateway.directory.config.batches.max_file_bytes
        self._fields: dict[str, str] = {}
        self._timeout = call.gateway.settings.read_timeout
        if call.request.content_type != "multipart/form-data":
            raise Refusal(400, _FORM)
        self._check_size((call.request.content_length or 0) - FORM_BYTES)

    async def receive(self, store: FileStore, path: str) -> tuple[str, int]:
        """Returns the file's name and size."""
        self._call.ask_for_body()
        try:
            return await self._receive(store, path)
        except TimeoutError:
            raise Refusal(408, f"the file came too slowly; send at least 1MB in {self._timeout:g}s") from None
        except (ValueError, AssertionError, RuntimeError, web.RequestPayloadError, HttpProcessingError):
            raise Refusal(400, f"the form is malformed or cut short; {_FORM}") from None

    def seconds_kept(self) -> int:
        if self._fields.get("purpose") != "batch":
            raise Refusal(400, _FORM)
        return checked_seconds(self._fields.get("expires_after[seconds]", str(LONGEST_KEPT)), "expires_after")

    async def _receive(self, store: FileStore, path: str) -> tuple[str, int]:
        form, stored = await self._call.request.multipart(), None
        for _ in range(MAX_FIELDS):
            part = await asyncio.wait_for(form.next(), self._timeout)
            if part is None and stored:
                return stored
            if not isinstance(part, BodyPartReader) or (part.name == "file" and stored):
                break
            if part.name == "file":
                if "purpose" in self._fields:
                    self.seconds_kept()  # which refuses a wrong form before its file is sent
                name = (part.filename or "file").encode(errors="replace").decode()[:MAX_NAME_LENGTH]
                stored = name, await store.write(path, self._pieces(part))
            elif len(value := await self._next_piece(part, MAX_FIELD_BYTES)) < MAX_FIELD_BYTES:
                self._fields[part.name or ""] = value.decode()
            else:
                break
        raise Refusal(400, _FORM)

    async def _pieces(self, part: BodyPartReader) -> AsyncIterator[bytes]:
        size = 0
        while piece := await self._next_piece(part, PIECE):
            self._check_size(size := size + len(piece))
            yield piece

    async def _next_piece(self, part: BodyPartReader, size: int) -> bytes:
        """Returns at least that many bytes, unless the part ends first."""
        piece = bytearray()
        async with asyncio.timeout(self._timeout):
            while len(piece) < size and not part.at_eof():
                piece += await part.read_chunk(2**18)
        return bytes(piece)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise Refusal(413, f"the file is over {self._limit:,} bytes; split it, or raise batches.max_file_bytes")

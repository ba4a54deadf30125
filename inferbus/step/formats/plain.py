"""Writes the commonest results, which are first answers in JSON, from a template and a list at a time.

The template is `Result`'s own encoding, and a test holds the records to those that `Native` writes one by one.
"""

from collections.abc import Callable
from string import ascii_letters, digits
from typing import Any, cast

import msgspec

from inferbus.engine.request import Batch, Write
from inferbus.payload import jsontext, media
from inferbus.payload.media import Body
from inferbus.step.formats.format import Inference
from inferbus.step.formats.native import JSON_TYPE, OK, Native
from inferbus_schemas import headers as h
from inferbus_schemas.result import Result, Timing

_NEED_NO_ESCAPE = f"{ascii_letters}{digits}-_.:/@+=, ".encode()


class PlainResults:
    def __init__(self, native: Native, fallback: Callable[[Write, Exception], Write | None]) -> None:
        self._fallback = fallback
        self._native = native
        # No JSON text holds these bytes.
        quoted, text, number = (cast(Any, msgspec.Raw(mark)) for mark in (b'"\0"', b"\0", b"\1"))
        timing = Timing(native.stage, number, number, number, number)
        result = Result(quoted, "ok", native.model, text, media.JSON, None, 1, number, number, [timing])
        self._template = msgspec.json.encode(result).replace(b"%", b"%%").replace(b"\0", b"%b").replace(b"\1", b"%d")

    def writes(self, attempts: Batch, now_ms: int) -> list[Write] | None:
        """Returns None unless all of the attempts have plain results."""
        requests = cast(list[Inference], [attempt.request for attempt in attempts])
        outputs = [
            answer.body
            for a, r in zip(attempts, requests, strict=True)
            if type(answer := a.answer) is Body
            and answer.content_type == media.JSON
            and a.batch_size
            and not (a.failures or a.overloads or a.usage or r.entered_ms or r.reply_to or r.stored_body or r.event)
            and r.reply_partition is None
            and not a.version
        ]
        if len(outputs) < len(requests) or b"".join([r.id for r in requests]).translate(None, _NEED_NO_ESCAPE):
            return None
        if not jsontext.is_surely_strict_line(b"".join(outputs)):
            outputs = list(map(jsontext.strict_line, outputs))
        native, template, topic, writes = self._native, self._template, self._native.topics.results, []
        instead = self._instead
        for a, r, output in zip(attempts, requests, outputs, strict=True):
            record, arrival_ms, r.answer = r.record, r.arrival_ms, a.answer
            value = template % (r.id, output, arrival_ms, now_ms, arrival_ms, a.start_ms, a.end_ms, a.batch_size)
            headers: h.HeaderList = [(h.ID, r.id), OK, JSON_TYPE]
            if (given := record.headers) and (len(given) > 1 or given[0][0] != h.ID):
                headers[:0] = native.copied_headers(r, OK[1])
            partition = native.kept_partition(r) if record.key is None else None
            writes.append(Write(topic, record.key, value, headers, partition, r, instead))
        return writes

    def _instead(self, write: Write, error: Exception) -> Write | None:
        """Returns what to write in place of a refused result. Only now is the request told of its call."""
        request, call = write.origin, msgspec.json.decode(write.value or b"", type=_Call)
        request.timings, request.is_timed, request.calls, request.finished_ms = call.timings, True, 1, call.finished_ms
        return self._fallback(write, error)


class _Call(msgspec.Struct):
    finished_ms: int
    timings: list[Timing]

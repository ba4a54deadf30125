"""Writes the commonest results, which are first answers in JSON, from a template and a list at a time.

The template is `Result`'s own encoding, and a test holds the records to those that `Native` writes one by one.
"""

from collections.abc import Sequence
from string import ascii_letters, digits
from typing import Any, cast

import msgspec

from inferbus.engine.request import Write
from inferbus.formats.format import Inference
from inferbus.formats.native import JSON_TYPE, NOT_IN_RESULTS, OK, Native, passed_on
from inferbus.payload import jsontext, media
from inferbus.payload.media import Body
from inferbus_schemas import headers as h
from inferbus_schemas.result import Result, Timing

_NEED_NO_ESCAPE = f"{ascii_letters}{digits}-_.:/@+=, ".encode()


class PlainResults:
    def __init__(self, native: Native) -> None:
        self._native = native
        # No JSON text holds these bytes.
        quoted, text, number = (cast(Any, msgspec.Raw(mark)) for mark in (b'"\0"', b"\0", b"\1"))
        timing = Timing(native.stage, number, number, number, number)
        result = Result(quoted, "ok", native.model, text, media.JSON, None, 1, number, number, [timing])
        self._template = msgspec.json.encode(result).replace(b"%", b"%%").replace(b"\0", b"%b").replace(b"\1", b"%d")

    def writes(self, requests: Sequence[Inference], now_ms: int, fallback: Any) -> list[Write] | None:
        """None unless all of the requests are plain."""
        outputs = [
            answer.body
            for r in requests
            if type(answer := r.answer) is Body
            and answer.content_type == media.JSON
            and r.batch_size
            and not (r.trail or r.failures or r.overloads or r.reply_to or r.stored_at or r.stored_body or r.event)
            and r.reply_partition is None
        ]
        if len(outputs) < len(requests) or b"".join([r.id for r in requests]).translate(None, _NEED_NO_ESCAPE):
            return None
        if not jsontext.is_surely_strict_line(b"".join(outputs)):
            outputs = list(map(jsontext.strict_line, outputs))
        native, template, topic, writes = self._native, self._template, self._native.topics.results, []
        for r, output in zip(requests, outputs, strict=True):
            record, arrival_ms, r.finished_ms = r.record, r.arrival_ms, now_ms
            value = template % (r.id, output, arrival_ms, now_ms, arrival_ms, r.start_ms, r.end_ms, r.batch_size)
            headers: h.HeaderList = [(h.ID, r.id), OK, JSON_TYPE]
            if (given := record.headers) and (len(given) > 1 or given[0][0] != h.ID):
                headers[:0] = passed_on(given, NOT_IN_RESULTS)
            partition = native.kept_partition(r) if record.key is None else None
            writes.append(Write(topic, record.key, value, headers, partition, r, fallback))
        return writes

"""Writes a result once more, as a flat row with its schema."""

import msgspec

from inferbus.engine.request import Write
from inferbus.kafka.errors import TOO_LARGE
from inferbus.step.formats.format import FollowUp, Inference
from inferbus.step.formats.native import Native
from inferbus_schemas import headers as h
from inferbus_schemas.flat_rows import CONNECT_SCHEMA, Envelope, FlatRow
from inferbus_schemas.result import Result

_encode = msgspec.json.Encoder().encode
_SCHEMA = msgspec.Raw(_encode(CONNECT_SCHEMA))


def flat_rows(native: Native, topic: str) -> FollowUp:
    """Rows are keyed by id, so that a replay's row follows the one that it replaces."""

    def writes(request: Inference) -> list[Write]:
        return [Write(topic, request.id, _row(request, native.result(request)), [], fallback=instead)]

    def instead(write: Write, error: Exception) -> Write | None:
        if not isinstance(error, TOO_LARGE):
            return None
        brief = _row(write.origin, native.result(write.origin), brief=True)
        return msgspec.structs.replace(write, value=brief) if len(brief) < len(write.value or b"") else None

    return writes


def _row(request: Inference, result: Result, *, brief: bool = False) -> bytes:
    """Returns an outcome's row. A brief row leaves out every field that can be large."""
    key, error = request.record.key, result.error
    row = FlatRow(
        id=_storable(result.id),
        status=result.status,
        model=result.model,
        request_key=None if key is None else _storable(h.as_text(key)),
        output=None if result.output is None else _encode(result.output).decode(),
        output_ref=result.output_ref,
        content_type=result.content_type,
        error_code=error.code if error else None,
        error_message=_storable(error.message) if error else None,
        error_stage=error.stage if error else None,
        http_status=error.http_status if error else None,
        attempts=min(result.attempts, 2**63 - 1),
        arrival_ms=result.arrival_ms,
        finished_ms=result.finished_ms,
        late=result.late,
        timings=_encode(result.timings).decode(),
    )
    if brief:
        row.output, row.timings = None, "[]"
        row.request_key, row.error_message = (text and text[:256] for text in (row.request_key, row.error_message))
    return _encode(Envelope(_SCHEMA, row))


def _storable(text: str) -> str:
    """Escapes NUL, since PostgreSQL refuses it, and one refused row would stop the sink."""
    return text.replace("\0", r"\x00")

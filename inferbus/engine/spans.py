"""A span for each request and each call. They wrap the engine's parts, so without them nothing is spent."""

from collections.abc import Awaitable, Callable

from opentelemetry.trace import Link, SpanKind, StatusCode, set_span_in_context

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Batch, Failure, Outcome, Request
from inferbus.engine.route import Route
from inferbus.kafka.records import Message, Record
from inferbus.protocols.base import Reply
from inferbus.telemetry import tracing
from inferbus.transport.credentials import CALL_HEADERS
from inferbus_schemas import headers as h

Ask = Callable[[Batch], Awaitable[list[Reply]]]


def trace_requests(route: Route, group: str) -> None:
    read, messages = route.read, route.messages

    def traced_read(record: Record, ledger: PartitionOffsets) -> tuple[Request, Reply | Failure | None]:
        request, answer = read(record, ledger)
        about: dict[str, str | int] = tracing.attributes("process", record.topic) | {
            "messaging.consumer.group.name": group,
            "messaging.destination.partition.id": str(record.partition),
            "messaging.kafka.offset": record.offset,
            "messaging.message.id": h.as_text(request.id),
        }
        parent = tracing.context_of(record.headers)
        request.span = tracing.tracer.start_span(f"process {record.topic}", parent, SpanKind.CONSUMER, about)
        return request, answer

    def traced_messages(outcome: Outcome, now_ms: int) -> list[Message]:
        written, span = messages(outcome, now_ms), outcome.request.span
        for message in written:
            tracing.stamp(message, span)
        if isinstance(outcome.answer, Failure):
            span.set_attribute("error.type", outcome.answer.code.value)
            span.set_status(StatusCode.ERROR, outcome.answer.message)
        span.end()
        return written

    route.read, route.messages = traced_read, traced_messages


def trace_calls(ask: Ask) -> Ask:
    async def traced(batch: Batch) -> list[Reply]:
        """A span has one parent, so a merged call is the child of one sampled request, and links to all."""
        target = batch[0].query.target
        parent = next((request.span for request in batch if request.span.is_recording()), batch[0].span)
        links = [Link(request.span.get_span_context()) for request in batch] if len(batch) > 1 else []
        with tracing.tracer.start_as_current_span(
            f"{target.method} {target.model}",
            set_span_in_context(parent),
            SpanKind.CLIENT,
            {"messaging.batch.message_count": len(batch)},
            links,
            record_exception=False,  # stack traces stay in the log
        ) as span:
            token = CALL_HEADERS.set(tracing.headers_of(span))
            try:
                return await ask(batch)
            finally:
                CALL_HEADERS.reset(token)

    return traced

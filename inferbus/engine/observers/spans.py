"""A span for each request and each call. Only imported when tracing is on."""

from collections.abc import Mapping

from opentelemetry.trace import Link, Span, SpanKind, StatusCode, set_span_in_context

from inferbus.engine.ports import Observer
from inferbus.engine.request import Call, Failure, Plan, Request
from inferbus.telemetry import tracing
from inferbus.transport.credentials import CALL_HEADERS
from inferbus_schemas import headers as h


class Spans(Observer):
    def __init__(self, group: str, about_calls: Mapping[str, str]) -> None:
        self._about_calls = about_calls
        self._group = group
        self._calls: dict[Call, Span] = {}

    def planned(self, plan: Plan) -> None:
        waiting = [attempt.request for attempts in plan.attempts.values() for attempt in attempts]
        served = [request for request in plan.ended if not request.skipped_as]
        for request in (*waiting, *served, *(write.origin for write in plan.writes)):
            request.span = request.span or self._start(request)
        for write in plan.writes:
            for each in (write, *write.all_following()):
                for message in (*each.beside, each):
                    tracing.stamp(message, write.origin.span)
        for request in [request for request in plan.ended if request.span]:
            if isinstance(request.answer, Failure):
                request.span.set_attribute("error.type", request.answer.code.value)
                request.span.set_status(StatusCode.ERROR, request.answer.message)
            request.span.end()

    def calling(self, call: Call) -> None:
        """A span has one parent, so a merged call is the child of one sampled request, and links to all."""
        batch, target = call.batch, call.batch[0].query.target
        served = dict.fromkeys(attempt.request.span for attempt in batch)  # the items of one request share its span
        parent = next((each for each in served if each.is_recording()), batch[0].request.span)
        self._calls[call] = span = tracing.tracer.start_span(
            f"{target.method} {target.model}",
            set_span_in_context(parent),
            SpanKind.CLIENT,
            {"messaging.batch.message_count": len(batch), **self._about_calls},
            [Link(each.get_span_context()) for each in served] if len(served) > 1 else [],
        )
        CALL_HEADERS.set(tracing.headers_of(span))

    def called(self, call: Call, seconds: float) -> None:
        CALL_HEADERS.set(None)
        span = self._calls.pop(call)
        if call.fault:
            span.set_status(StatusCode.ERROR, call.fault.message)
        span.end()

    def _start(self, request: Request) -> Span:
        record = request.record
        about: dict[str, str | int] = tracing.attributes("process", record.topic) | {
            "messaging.consumer.group.name": self._group,
            "messaging.destination.partition.id": str(record.partition),
            "messaging.kafka.offset": record.offset,
            "messaging.message.id": h.as_text(request.id),
        }
        parent = tracing.context_of(record.headers)
        return tracing.tracer.start_span(f"process {record.topic}", parent, SpanKind.CONSUMER, about)

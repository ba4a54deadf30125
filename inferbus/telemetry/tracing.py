"""OpenTelemetry's set-up, and its context in record headers. Only imported when tracing is on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from inferbus.config.settings import TracingSettings
from inferbus.errors import missing_extra
from inferbus.kafka.records import Message, without
from inferbus_schemas import headers as h

try:
    from opentelemetry import propagate, trace
    from opentelemetry.context import Context
except ImportError:
    raise missing_extra("tracing", "otel") from None

tracer = trace.get_tracer("inferbus")


def start_exporting(settings: TracingSettings, service: str) -> None:
    """Sends our spans to the collector, unless the program has set up OpenTelemetry itself. Nothing global is set."""
    global tracer
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("tracing", "otel") from None
    if isinstance(tracer, trace.ProxyTracer) and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider = TracerProvider(
            resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", service)})
        )
        url = settings.endpoint and f"{settings.endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces"
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
        tracer = provider.get_tracer("inferbus")


def attributes(operation: str, topic: str) -> dict[str, str | int]:
    names = {"system": "kafka", "operation.name": operation, "operation.type": operation, "destination.name": topic}
    return {f"messaging.{name}": value for name, value in names.items()}


def context_of(headers: h.Headers) -> Context:
    return propagate.extract({name: h.as_text(value) for name, value in headers if value}, Context())


def headers_of(span: trace.Span) -> dict[str, str]:
    """Returns the headers that make the next span a child of this one."""
    headers: dict[str, str] = {}
    propagate.inject(headers, trace.set_span_in_context(span))
    return headers


def stamp(message: Message, span: trace.Span) -> None:
    headers = headers_of(span)
    message.headers = without(message.headers, frozenset(headers)) + [(k, v.encode()) for k, v in headers.items()]


@contextmanager
def sending(message: Message) -> Iterator[None]:
    parent = context_of(message.headers) if h.find(message.headers, "traceparent") else None
    about = attributes("send", message.topic)
    with tracer.start_as_current_span(f"send {message.topic}", parent, trace.SpanKind.PRODUCER, about) as span:
        stamp(message, span)
        yield

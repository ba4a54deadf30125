import json
import subprocess
import sys

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.stub import StubModel, failure, rows
from tests.support.waiting import wait_for


def spans_in(collector):
    return [
        span
        for call in list(collector.calls)
        for resource in ExportTraceServiceRequest.FromString(call.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def test_one_trace_runs_from_the_producer_through_each_stage_to_the_model(bus, stub):
    stages = [{"name": name, "url": stub.url, "protocol": "v1"} for name in "ab"]
    with StubModel() as collector:
        collector.behaviour = lambda call: web.Response()
        config = {"tracing": {"enabled": True, "endpoint": collector.url}, "pipelines": {bus.name: {"stages": stages}}}
        (bus.folder / "inferbus.yaml").write_text(json.dumps(config))
        services = [bus.start("stage", bus.name, name) for name in "ab"]
        bus.run("send", bus.name, json.dumps(rows(1)))
        assert [service.stop() for service in services] == [0, 0]  # which sends the last spans
    spans = spans_in(collector)

    names = {span.span_id: span.name for span in spans}
    assert {span.name: names.get(span.parent_span_id) for span in spans} == {
        f"send {bus.requests}": None,
        f"process {bus.requests}": f"send {bus.requests}",
        "predict a": f"process {bus.requests}",
        f"process {bus.topic('stage.b')}": f"process {bus.requests}",
        "predict b": f"process {bus.topic('stage.b')}",
    }
    (trace_id,) = {span.trace_id.hex() for span in spans}
    assert [names[bytes.fromhex(call.headers["traceparent"].split("-")[2])] for call in stub.calls] == [
        "predict a",
        "predict b",
    ]
    assert trace_id in bus.results.wait(1)[0].headers["traceparent"].decode()


def test_each_branch_s_call_is_a_child_of_its_stage(bus, stub):
    stages = [{"name": "look", "url": stub.url, "protocol": "v1", "parallel": [{"name": "a"}, {"name": "b"}]}]
    with StubModel() as collector:
        collector.behaviour = lambda call: web.Response()
        config = {"tracing": {"enabled": True, "endpoint": collector.url}, "pipelines": {bus.name: {"stages": stages}}}
        (bus.folder / "inferbus.yaml").write_text(json.dumps(config))
        bus.send(rows(1))
        service = bus.start("stage", bus.name, "look")
        bus.results.wait(1)
        assert service.stop() == 0
    spans = {span.name: span for span in spans_in(collector)}

    stage = spans.pop(f"process {bus.requests}")
    assert {name: span.parent_span_id for name, span in spans.items()} == {
        "predict a": stage.span_id,
        "predict b": stage.span_id,
    }
    assert {each.key: each.value.string_value for each in spans["predict b"].attributes}["inferbus.branch"] == "b"


def test_a_merged_call_links_to_its_requests_and_a_failure_is_marked(bus, stub):
    traces = [f"{number:032x}" for number in (1, 2)]
    stub.behaviour = lambda call: failure(400) if 1 in call.rows else None
    for number, trace_id in enumerate(traces):
        bus.send(rows(number), number, headers={"traceparent": f"00-{trace_id}-{1:016x}-01"})
    with StubModel() as collector:
        collector.behaviour = lambda call: web.Response()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        bus.forwarder(stub.url, env=env, tracing__enabled="true", max_batch=2, max_wait="10s")
        wait_for(lambda: len(spans_in(collector)) == 5)
    spans = spans_in(collector)

    assert [[link.trace_id.hex() for link in span.links] for span in spans if span.links] == [traces]
    assert {span.trace_id.hex(): span.status.code for span in spans if "process" in span.name} == dict(
        zip(traces, (0, 2), strict=True)
    )


def test_with_tracing_off_nothing_of_it_is_loaded():
    program = "import sys, inferbus.client, inferbus_forwarder.service, inferbus_stage.service; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "inferbus.engine.engine" in loaded and "opentelemetry" not in loaded

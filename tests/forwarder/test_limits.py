"""Input past a limit is refused, by a forwarder that may not take much memory."""

import gzip
import resource
import struct

import pytest
from aiohttp import web

from inferbus.payload.jsontext import MAX_DEPTH
from inferbus_schemas.protos.v2_pb2 import InferRequest
from tests.support.stub import rows

CAP = 600 * 2**20


@pytest.fixture
def bus(bus):
    bus.forks = False
    return bus


def capped(forwarder):
    if hasattr(resource, "prlimit"):
        resource.prlimit(forwarder.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
    return forwarder.wait_ready()


def nested(depth):
    return b'{"instances": %b%b}' % (b"[" * (depth - 1), b"]" * (depth - 1))


def errors(bus, count):
    return {id: result["error"] and result["error"]["code"] for id, result in bus.results.by_id(count).items()}


def test_deep_json_many_headers_and_a_reply_that_inflates(bus, stub):
    bomb = gzip.compress(b" " * 2**24) * 60

    def answer(call):
        if call.rows == ["bomb"]:
            return web.Response(body=bomb, headers={"content-encoding": "gzip"}, content_type="application/json")
        return web.Response(body=nested(10_000), content_type="application/json") if call.rows == ["deep"] else None

    stub.behaviour = answer
    forwarder = capped(bus.forwarder(stub.url))
    bus.send_all({"at the limit": nested(MAX_DEPTH), "past it": nested(MAX_DEPTH + 1), "far past": nested(400_000)})
    bus.send_all({"brackets in text": rows("[" * 1000), "reply inflates": rows("bomb"), "deep reply": rows("deep")})
    bus.send(rows(1), "many headers", headers={f"h{n}": b"" for n in range(1001)})
    bus.producer.produce(bus.requests, b"{}", headers=[("inferbus-id", "one name"), *[("h", b"")] * 1000])
    bus.flush()

    assert errors(bus, 8) == {
        "at the limit": None,
        "past it": "invalid_request",
        "far past": "invalid_request",
        "brackets in text": None,
        "reply inflates": "too_large",
        "deep reply": "model_error",
        "many headers": "too_large",
        "one name": "too_large",
    }
    assert forwarder.peak_mb < 300


def test_a_batch_that_decompresses_too_far_is_refused_and_the_partition_goes_on(bus, stub):
    forwarder = capped(bus.forwarder(stub.url))
    bus.create(bus.requests)
    for codec in ("gzip", "lz4", "zstd"):
        producer = bus.new_producer(compression_type=codec, message_max_bytes=200_000_000)
        for id, value in ((codec, rows("x" * 1000)), ("bomb", b" " * 70_000_000)):
            bus.queue(value, id, producer=producer)
            assert producer.flush(60) == 0
    bus.send(rows(1), "last")

    refused = {f"{bus.requests}-0-{offset}": "too_large" for offset in (1, 3, 5)}
    assert errors(bus, 7) == dict.fromkeys(("gzip", "lz4", "zstd", "last")) | refused
    assert forwarder.peak_mb < 350


@pytest.mark.xdist_group("mlserver")
def test_a_tensors_shape_reserves_nothing(bus, mlserver):
    tensor = {"name": "x", "datatype": "FP32", "data": [1]}
    forwarder = capped(bus.forwarder(mlserver.grpc, "v2", model="echo", max_batch=4))
    bus.send_all(
        {"vast": {"inputs": [tensor | {"shape": [2**40, 2**20]}]}, "rank": {"inputs": [tensor | {"shape": [1] * 33}]}}
    )
    deep = InferRequest(tensors=[{"name": "x", "datatype": "FP32", "shape": [1] * 33}], raw=[struct.pack("f", 1)])
    bus.send(deep.SerializeToString(), "protobuf rank", headers={"content-type": "application/x-protobuf"})

    assert errors(bus, 3) == dict.fromkeys(("vast", "rank", "protobuf rank"), "invalid_request")
    assert forwarder.peak_mb < 300

import asyncio
import itertools
import json
import subprocess
import sys
import time

import numpy as np
import pytest

from inferbus import AsyncClient, Client, InferbusError, ResultTimeout, to_array
from inferbus.kafka.reader import Reader
from inferbus.local.broker import EmbeddedKafka
from tests.support.stub import failure, rows

# A program with a Kafka consumer of its own. It prints a result as that reads it, and what inferbus changed.
HOST_PROGRAM = """
import asyncio, json, sys
import aiokafka, aiokafka.admin, prometheus_client

def foreign_parts():
    modules = [module for name, module in sys.modules.items() if name.startswith("aiokafka")]
    owners = modules + [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    return {(owner, name): part for owner in owners for name, part in vars(owner).items() if callable(part)}

def metrics():
    return {family.name for family in prometheus_client.REGISTRY.collect()}

async def main(bootstrap, name):
    parts, own_metrics = foreign_parts(), metrics()
    import inferbus
    async with inferbus.AsyncClient(bootstrap) as client:
        await client.infer(name, {"instances": [1]})
    options = {"auto_offset_reset": "earliest", "value_deserializer": json.loads}
    async with aiokafka.AIOKafkaConsumer(f"inferbus.{name}.results", bootstrap_servers=bootstrap, **options) as own:
        output = (await own.getone()).value["output"]
    patched = [name for (owner, name), part in parts.items() if vars(owner)[name] is not part]
    print(json.dumps([output, patched, list(metrics() - own_metrics)]))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def client(bus):
    with Client(bus.bootstrap) as client:
        yield client


def test_the_blocking_client_sends_waits_and_iterates(bus, stub, client):
    stub.behaviour = lambda call: failure(400, "odd") if call.rows == ["bad"] else None
    bus.forwarder(stub.url, max_batch=16)

    assert client.infer(bus.name, rows(2**70)).output == {"predictions": [2**70]}
    bad = client.infer(bus.name, rows("bad"), id="mine")
    assert (bad.id, bad.ok, bad.error.code, bad.error.message) == ("mine", False, "invalid_request", "odd")
    many = client.infer_many(bus.name, (rows(n) for n in range(300)), window=50)
    assert [result.output["predictions"] for result in many] == [[n] for n in range(300)]
    last = client.send(bus.name, rows("last"), key="k")
    assert last in [result.id for result in itertools.islice(client.results(bus.name), 303)]
    assert len(list(client.results(bus.name, follow=False))) == 303


def test_numpy_arrays_go_in_and_come_out(bus, stub, client):
    bus.forwarder(stub.url)
    for array in (np.array([[1.5, np.nan], [-np.inf, 0]]), np.array([[2**62, 1]]), np.array(["a", "NaN"])):
        returned = to_array(client.infer(bus.name, array))
        np.testing.assert_array_equal(returned, array, strict=True)


def test_the_async_client_gives_each_caller_its_own_result(bus, stub):
    bus.forwarder(stub.url)

    async def main():
        async with AsyncClient(bus.bootstrap) as client:
            return await asyncio.gather(*(client.infer(bus.name, rows(n), deadline=60) for n in range(50)))

    assert [result.output["predictions"] for result in asyncio.run(main())] == [[n] for n in range(50)]


def test_a_timeout_says_that_nothing_serves_the_model_and_the_request_is_kept(bus, stub, client):
    with pytest.raises(ResultTimeout, match="nothing serves") as timeout:
        client.infer(bus.name, rows(1), timeout=0.2)
    bus.forwarder(stub.url)
    assert next(client.results(bus.name)).id == timeout.value.request_id


def test_a_request_too_large_for_its_topic_is_refused_and_the_client_carries_on(bus, client):
    with pytest.raises(InferbusError, match=r"max\.message\.bytes"):
        client.send(bus.name, b"x" * 2_000_000)
    assert client.send(bus.name, b"small", id="a") == "a"


def test_the_client_changes_nothing_in_its_host_program(bus, stub):
    bus.forwarder(stub.url)
    printed = subprocess.check_output([sys.executable, "-c", HOST_PROGRAM, bus.bootstrap, bus.name], timeout=120)
    assert json.loads(printed) == [{"predictions": [1]}, [], []]


@pytest.mark.slow
def test_a_timeout_covers_the_send(tmp_path):
    with EmbeddedKafka(tmp_path) as broker, Client(broker.bootstrap) as client:
        with pytest.raises(ResultTimeout, match="nothing serves"):
            client.infer("m", rows(1), timeout=3)
        broker.kill()
        began = time.monotonic()
        with pytest.raises(ResultTimeout, match="may not have been sent"):
            client.infer("m", rows(2), timeout=0.5)
        assert time.monotonic() - began < 10  # the producer's own limit is 15 s


def test_an_error_of_the_listener_fails_only_the_calls_that_were_waiting(bus, stub, client, monkeypatch):
    async def broken_stream(self, **_):
        async def records():
            await asyncio.sleep(0.1)
            raise OSError("the listener broke")
            yield

        return records()

    with monkeypatch.context() as patch, pytest.raises(OSError, match="the listener broke"):
        patch.setattr(Reader, "stream", broken_stream)
        client.infer(bus.name, rows(1))
    bus.forwarder(stub.url)
    assert client.infer(bus.name, rows(2)).output == {"predictions": [2]}

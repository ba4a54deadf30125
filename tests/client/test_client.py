import asyncio
import itertools

import numpy as np
import pytest

from inferbus import AsyncClient, Client, InferbusError, ResultTimeout, to_array
from tests.support.stub import failure, rows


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

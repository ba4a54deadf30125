"""Waits for the payload store and the schema registry, on the simulated bus."""

import asyncio
import json

import pytest

from inferbus.payload.store import StoreUnavailable
from inferbus.registry.client import Registry, RegistryProblem
from tests.support.outcomes import statuses
from tests.support.stub import rows


class Store:
    """A reference is its payload's row, or else says how reading it goes wrong."""

    url, is_down = "store", False

    def is_needed_for(self, value):
        return False

    async def size_of(self, reference):
        await self.check()
        if reference == "fails":
            raise StoreUnavailable("cannot use the payload store: input/output error")
        return 20

    async def read(self, reference, size):
        await asyncio.sleep(3600 if reference == "hangs" else 0.1)
        return json.dumps(rows(int(reference))).encode()

    async def check(self):
        if self.is_down:
            raise StoreUnavailable("cannot use the payload store: it is down")


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr("inferbus.worker.wiring.open_store", lambda *_: stored)
    return (stored := Store())


def send_stored(sim, id, reference, **headers):
    sim.send(b"", id, headers={"inferbus-payload": str(reference), **headers})


def codes(results):
    return {id: each["error"]["code"] for id, each in results.items() if each["error"]}


def test_payloads_load_at_once(sim, model, store):
    sim.forwarder(model).wait_ready()
    for n in range(200):
        send_stored(sim, n, n)
    assert statuses(sim.results.by_id(200, timeout=2)) == {"ok": 200}


@pytest.mark.parametrize(("reference", "code"), [("fails", "invalid_request"), ("hangs", "timeout")])
def test_a_payload_that_can_never_be_read_fails_alone(sim, model, store, reference, code):
    sim.forwarder(model, timeout="2s").wait_ready()
    send_stored(sim, "bad", reference)
    for n in range(20):
        send_stored(sim, n, n)
    assert statuses(sim.results.by_id(20, timeout=1)) == {"ok": 20}
    assert codes(sim.results.by_id(21)) == {"bad": code}


@pytest.mark.parametrize("trouble", ["is down", "hangs"])
def test_a_wait_for_a_payload_obeys_a_deadline_and_a_cancel(sim, model, store, trouble):
    sim.forwarder(model).wait_ready()
    store.is_down, reference = trouble == "is down", "hangs" if trouble == "hangs" else 1
    send_stored(sim, "late", reference, **{"inferbus-deadline": str(sim.now_ms + 1000)})
    send_stored(sim, "cancelled", reference), send_stored(sim, "patient", 1)
    sim.wait(0.5)
    sim.cancel("cancelled")
    sim.wait(1)
    assert codes({each.id: each.json for each in sim.results.poll()}) == {
        "late": "deadline_exceeded",
        "cancelled": "cancelled",
    }
    sim.wait(30)
    store.is_down = False
    assert sim.results.by_id(3)["patient"]["status"] == "ok"


@pytest.mark.parametrize("trouble", ["is down", "hangs"])
@pytest.mark.parametrize("waits_to", ["be read", "be emitted"])
def test_a_wait_for_a_schema_obeys_a_deadline_and_a_cancel(sim, model, monkeypatch, trouble, waits_to):
    async def ask(*_):
        await asyncio.sleep(3600 if trouble == "hangs" else 0.01)
        raise RegistryProblem("cannot reach the schema registry")

    monkeypatch.setenv("INFERBUS_SCHEMA_REGISTRY__URL", "http://registry.test")
    monkeypatch.setattr(Registry, "_ask", ask)
    sim.create("orders")
    formats = ("avro", "json") if waits_to == "be read" else ("json", "avro")
    emit = [{"topic": "scored", "format": formats[1]}]
    sim.forwarder(model, source={"topic": "orders", "format": formats[0]}, emit=emit, deadline="2s")
    for _ in range(2):
        sim.send(b"\0\0\0\0\1" + json.dumps(rows(1)).encode(), topic="orders")
    sim.wait(1)
    sim.cancel("orders-0-1")
    assert codes(sim.results.by_id(2, timeout=1.5)) == {"orders-0-0": "deadline_exceeded", "orders-0-1": "cancelled"}

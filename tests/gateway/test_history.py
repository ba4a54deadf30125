"""A gateway that starts on a cluster with a history."""

import sys
import uuid

from inferbus.requester.history import time_in
from inferbus.requester.records import new_id
from tests.gateway.serving import configure, serve, start_gateway, topic, wait_for_status
from tests.support.stub import rows

SUBMIT = "/models/m/requests"
# The gateway, with a history that takes for ever to index.
STUCK = """
import asyncio, runpy
from inferbus_gateway.backfill import Backfill
Backfill.read_all = lambda self: asyncio.Event().wait()
runpy.run_module("inferbus", run_name="__main__")
"""


def keyed(gateway, key, row=1):
    return gateway.http.post(f"{SUBMIT}?wait=60s", json=rows(row), headers={"Idempotency-Key": key})


def test_a_replica_is_ready_and_answers_for_every_id_before_it_has_indexed_anything(bus, stub):
    first = serve(bus, stub.url)
    stub.hold("slow")
    timed, with_key = first.http.post(f"{SUBMIT}?wait=60s", json=rows(1)).json(), keyed(first, "old").json()
    bus.send(rows("own"), "own-id", topic=f"{bus.name}.m.requests")
    own = first.http.get(f"{SUBMIT}/own-id?wait=60s").json()
    slow = first.http.post(SUBMIT, json=rows("slow")).headers["location"]

    second = start_gateway(bus, command=[sys.executable, "-c", STUCK])
    assert second.http.get(f"/v1/async-tasks/{timed['id']}").json()["status"] == "SUCCESS"
    assert [second.http.get(f"{SUBMIT}/{each['id']}").json() for each in (timed, own)] == [timed, own]
    assert [second.http.get(place).status_code for place in (slow, f"{SUBMIT}/never")] == [202, 404]
    assert keyed(second, "old", 2).status_code == 422 and keyed(second, "old").json() == with_key
    stub.release()
    assert second.http.get(f"{slow}?wait=60s").json()["status"] == keyed(second, "new").json()["status"] == "ok"
    assert second.http.post("/v1/models/m:predict", json=rows(3)).json() == {"predictions": [3]}
    assert len(topic(bus, "requests").to_the_end()) == 6 and "indexed" not in second.log


def test_a_new_queue_does_not_have_a_name_indexed_again(bus, stub):
    first = serve(bus, stub.url)
    done = keyed(first, "old").json()
    (bus.folder / "empty.yaml").write_text("{}")
    gateway = start_gateway(bus, "--config=empty.yaml")
    gateway.wait_for_log("indexed 2 older records of m")

    first.forwarder.stop()
    configure(bus, models={"m": {"url": stub.url, "protocol": "v1", "queues": {"bulk": {}}}})
    bus.start("forwarder", "m")

    def submit_to_the_new_queue():
        assert keyed(gateway, "old").json() == done
        return gateway.http.post(f"{SUBMIT}?queue=bulk&wait=60s", json=rows(2), headers={"Idempotency-Key": "new"})

    assert wait_for_status(submit_to_the_new_queue, 200).json()["output"] == {"predictions": [2]}
    assert keyed(gateway, "old").json() == done and gateway.log.count("older records") == 1


def test_the_id_of_an_idempotency_key_holds_no_time_even_if_it_reads_as_a_uuid():
    assert time_in(own := new_id()) and time_in(uuid.UUID(own).hex) is None

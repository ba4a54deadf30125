"""The limit on cancels, and how their room is freed, on real Kafka."""

import json
import time

import httpx
import msgspec
import pytest

from inferbus import Client, InferbusError
from inferbus.control.state import MAX_CANCELS
from inferbus_schemas.control import Cancel
from tests.gateway.serving import configure, start_gateway
from tests.support.stub import rows
from tests.support.waiting import wait_for


def held(control):
    """Returns the ids and jobs that the watched control topic cancels, each with its origin."""
    latest = {record.key: record.value for record in control.poll() if record.key.startswith(b"cancel/")}
    cancels = [json.loads(value) for value in latest.values() if value]
    return {id: cancel["origin"] for cancel in cancels for id in cancel["ids"] or [cancel["batch_id"]]}


def test_past_the_limit_a_cancel_is_refused_and_only_requests_that_have_ended_free_their_room(bus, stub):
    stages = [{"name": name, "url": stub.url, "protocol": "v1", "http_port": 0} for name in "ab"]
    configure(bus, pipelines={bus.name: {"stages": stages}})
    first, control = bus.start("stage", bus.name, "a").wait_ready(), bus.watch(bus.topic("control"))
    waiting = ["one", "night-0123456789ab-0", "kept"]
    bus.send_all({id: rows(id) for id in waiting})
    wait_for(lambda: bus.committed()[0] == 3, "the requests to wait for the second stage")
    first.stop()

    with Client(bus.bootstrap) as client:
        client.cancel(bus.name, "one", *map(str, range(MAX_CANCELS - 2)), batch_id="night")
        assert "room for 0 more cancels" in bus.run("cancel", bus.name, "kept", status=1).stderr
        bus.start("stage", bus.name, "a")
        wait_for(lambda: held(control).keys() == {"one", "night"}, "the ids with no request to be freed")
        with pytest.raises(InferbusError, match="nothing was cancelled"):
            client.cancel(bus.name, "kept", *map(str, range(MAX_CANCELS - 2)))

    bus.start("stage", bus.name, "b")
    statuses = {id: result["status"] for id, result in bus.results.by_id(3).items()}
    assert statuses == dict(zip(waiting, ["dropped", "dropped", "ok"], strict=True))
    wait_for(lambda: not held(control), "every cancel to be freed")


def test_the_gateway_s_callers_take_none_of_an_operator_s_room(bus, stub):
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    configure(bus, models={"m": {"url": stub.url}})
    (bus.folder / "tokens").write_text(json.dumps([{"name": "web", "token": "t" * 16, "names": ["m"]}]))
    for origin in ("hang-up", "caller"):
        cancel = Cancel(origin, round(time.time() * 1000), [origin] * (MAX_CANCELS - 1), origin=origin)
        bus.send(msgspec.json.encode(cancel), key=cancel.key, topic=f"{bus.name}.m.control")
    gateway, control = start_gateway(bus, "--tokens-file=tokens", token="t" * 16), bus.watch(f"{bus.name}.m.control")

    for _ in range(2):
        with pytest.raises(httpx.ReadTimeout):
            gateway.http.post("/models/m/requests?wait=60s", json=rows(1), timeout=1)
    wait_for(lambda: "could not be cancelled" in gateway.log)
    places = [gateway.http.post("/models/m/requests", json=rows(1)).headers["location"] for _ in range(2)]
    assert [gateway.http.delete(place).status_code for place in places] == [202, 429]
    bus.run("cancel", "m", "mine")
    wait_for(lambda: "mine" in held(control))
    assert sorted(held(control).values()) == ["caller", "caller", "hang-up", "hang-up", "operator"]

"""Every sender says whether a request may be emitted, and none says so unasked."""

import json

import pytest

from inferbus import Client
from tests.gateway.serving import configure, serve, start_gateway, topic
from tests.support.stub import rows


def test_only_the_gateway_s_own_parameter_sets_the_header(bus, stub):
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    configure(bus, models={"m": {"url": stub.url}})
    gateway = start_gateway(bus)

    def submit(query, **headers):
        return gateway.http.post(f"/models/m/requests?{query}", json=rows(1), headers=headers).status_code

    assert [submit("emit=true"), submit("emit=false"), submit("", **{"inferbus-emit": "true"})] == [202] * 3
    assert [submit(query) for query in ("emit=yes", "emit=", "emit=false&emit=true", "inferbus-emit=true")] == [400] * 4
    assert [submit(query, **{"Idempotency-Key": "k"}) for query in ("", "emit=true")] == [202, 422]
    assert gateway.http.post("/v1/async-tasks?model_endpoint_id=m&emit=true", json=rows(1)).status_code == 200
    sent = [each.headers.get("inferbus-emit") for each in topic(bus, "requests").to_the_end()]
    assert sent == [b"true", b"false", None, None, b"true"]


def test_the_client_and_the_commands_set_the_header_when_they_are_told_to(bus, stub):
    bus.create(bus.requests)
    bus.forwarder(stub.url)
    (bus.folder / "in.jsonl").write_text(body := json.dumps(rows(1)))
    with Client(bus.bootstrap) as client:
        for emit in (None, True, False):
            client.send(bus.name, rows(1), emit=emit)
        with pytest.raises(TypeError, match="True or False"):
            client.send(bus.name, rows(1), emit="false")
    for flags in ((), ("--emit",)):
        bus.run("send", bus.name, body, *flags)
        bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "-", *flags)
    sent = [each.headers.get("inferbus-emit") for each in bus.watch(bus.requests).to_the_end()]
    assert sent == [None, b"true", b"false", None, None, b"true", b"true"]
    own = bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "-", "--emit", f"--url={stub.url}", status=2)
    assert "emits nothing" in own.stderr


def test_a_trial_is_never_emitted_and_a_request_that_asks_is(bus, stub):
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    bus.create(source := f"{bus.name}.events")
    gateway = serve(bus, stub.url, source={"topic": source}, emit=[{"topic": f"{source}.scored"}])
    for word, flags, query in (("trial", (), ""), ("asked", ("--emit",), "&emit=true")):
        (bus.folder / "in.jsonl").write_text(json.dumps(rows(f"batch {word}")))
        bus.run("batch", "m", "-i", "in.jsonl", "-o", "-", *flags)
        bus.run("send", "m", json.dumps(rows(f"send {word}")), *flags)
        done = gateway.http.post(f"/models/m/requests?wait=60s{query}", json=rows(f"gateway {word}"))
        assert done.json()["status"] == "ok"
    emitted = [each.json["predictions"] for each in bus.watch(f"{source}.scored").to_the_end()]
    assert emitted == [["batch asked"], ["send asked"], ["gateway asked"]]

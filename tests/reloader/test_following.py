"""Services with a `fleet`, against doubles of their servers."""

import json
import ssl
from collections import Counter
from contextlib import ExitStack

import msgspec
import pytest
import trustme

from inferbus_schemas.fleets import Fleet, Model, Replica, Serving
from tests.support.fleets import Fleets, TritonDouble, tensor
from tests.support.schemas import check_records
from tests.support.servers import labelled_tf_serving
from tests.support.stub import rows
from tests.support.waiting import wait_for

TRITON = {"t/p": {"server": "triton"}}


@pytest.fixture
def fleets(bus):
    return Fleets(bus)


@pytest.fixture
def pair():
    with TritonDouble() as first, TritonDouble() as second:
        yield first, second


def publish(bus, addresses, labels, model="m"):
    """Writes the status that a reloader would."""
    versions = sorted(set(labels.values()))
    models, serving = {model: Model("", tuple(versions), labels)}, {model: Serving(versions, labels)}
    replicas = [Replica("t/p", address, "in_step", 1, serving) for address in addresses]
    for record in (*replicas, Fleet("t/p", 1, addresses, models, models)):
        bus.send(msgspec.json.encode(record), topic=f"{bus.name}.fleets.status")


def ask(bus, *numbers, **options):
    before = len(bus.results.to_the_end())
    bus.send_all({number: tensor(number) for number in numbers}, **options)
    return [each.json for each in bus.results.wait(before + len(numbers))[before:]]


def test_a_canary_is_promoted_by_a_label_and_an_unload_waits_for_its_callers(bus, fleets, pair):
    pair[0].loaded["other"] = {1}
    reloader = fleets.reloader(fleets=TRITON, audit_interval="200ms", concurrency=1)
    fleets.up("t/p", *(each.address for each in pair))
    service = fleets.forwarder(fleet="t/p", model="m", variants={"next": {"label": "canary", "share": "50%"}})
    service.wait_for_log("t/p serves no model m")
    fleets.run("add", "t/p", "m", 1, "--label=stable", "--wait")
    fleets.run("add", "t/p", "m", 2, "--wait")
    wait_for(lambda: any(each["version"] == "2" for each in ask(bus, *range(20))))
    assert {(each.get("variant", "main"), each["version"]) for each in ask(bus, *range(100, 160))} == {
        ("main", "1"),
        ("next", "2"),
    }
    assert all(len(each.inferences) > 10 for each in pair)

    for each in pair:
        each.may_answer.clear()
        each.inferences.clear()
    bus.send(tensor(7), "slow", headers={"inferbus-version": "1"})
    (busy,) = wait_for(lambda: [each for each in pair if each.inferences])
    fleets.run("label", "t/p", "m", 2, "stable", "--wait")
    fleets.run("remove", "t/p", "m", 1)
    wait_for(lambda: f"an unload waits up to 120s for {bus.name}" in fleets.run("show"))
    assert busy.loaded["m"] == {1, 2}
    for each in pair:
        each.may_answer.set()
    wait_for(lambda: all(each.loaded["m"] == {2} for each in pair))
    assert "No reloader" not in fleets.run("show")
    (bus.folder / "fleet.yaml").write_text(fleets.run("config", "t/p"))
    assert "nothing had to change" in fleets.run("apply", "fleet.yaml")

    # A model that has left the fleet is unloaded once, and is then as free as any other.
    fleets.run("add", "t/p", "gone", 1, "--wait")
    fleets.run("remove", "t/p", "gone", "--wait")
    assert not pair[0].loaded["gone"]
    pair[0].loaded["gone"] = {3}
    fleets.run("reload", "t/p", "--wait")
    assert pair[0].loaded == {"other": {1}, "m": {2}, "gone": {3}}

    reloader.kill()
    pair[0].stop()
    assert {(each["version"], each["attempts"]) for each in ask(bus, *range(200, 220))} == {("2", 1)}
    assert service.stop() == 0
    beats = bus.watch(f"{bus.name}.fleets.heartbeats").to_the_end()
    assert beats[-1].json["calls"] == []
    check_records("heartbeats", beats)


def test_an_unload_waits_no_longer_than_it_says(bus, fleets, pair):
    fleets.reloader(fleets=TRITON, unload_wait="1s")
    fleets.up("t/p", pair[0].address)
    fleets.run("add", "t/p", "m", 1, "--wait")
    calls = [{"fleet": "t/p", "model": "m", "version": 1, "replicas": [pair[0].address]}]
    bus.send({"kind": "service", "id": "1", "name": "stuck", "calls": calls}, topic=f"{bus.name}.fleets.heartbeats")
    fleets.run("add", "t/p", "m", 2, "--wait")
    fleets.run("remove", "t/p", "m", 1, "--wait")
    assert "though stuck may still call it" in bus.services[0].log
    assert pair[0].loaded["m"] == {2}


def test_a_replica_that_dies_or_forgets_costs_no_attempt_and_each_version_has_its_own_batch_size(bus, fleets, pair):
    first, second = pair
    for each in pair:
        each.loaded["m"], each.batch_sizes[2] = {1, 2}, 0
    publish(bus, [each.address for each in pair], {"stable": 1})
    fleets.forwarder(fleet="t/p", model="m", max_batch=8, retry__attempts=1)
    ask(bus, *range(40))
    assert max(len(numbers) for _, numbers, _ in first.inferences + second.inferences) > 1

    first.may_answer.clear()
    first.inferences.clear()
    bus.send_all({number: tensor(number) for number in range(40, 80)})
    wait_for(lambda: first.inferences)
    first.stop()
    bus.results.wait(80)
    first.loaded = {}
    first.may_answer.set()
    first.start()
    ask(bus, *range(80, 120))
    first.loaded["m"], second.loaded["m"] = {1, 2}, {2}
    ask(bus, *range(120, 160))

    publish(bus, [each.address for each in pair], {"stable": 2})
    wait_for(lambda: ask(bus, 1000)[0]["version"] == "2")
    ask(bus, *range(160, 200))
    assert {len(numbers) for version, numbers, _ in first.inferences + second.inferences if version == 2} == {1}
    for result in (each.json for each in bus.results.to_the_end()):
        assert result["output"]["outputs"][0]["data"] == [int(result["id"]) * int(result["version"])]
        assert result["attempts"] == 1
    (unknown,) = ask(bus, 5, headers={"inferbus-version": "9"})
    assert "no label or version 9" in unknown["error"]["message"]


def test_a_service_calls_only_allowed_addresses_and_check_and_show_say_what_is_wrong(bus, fleets, pair):
    allowed, other = pair
    for each in pair:
        each.loaded["m"] = {1}
    model = {"fleet": "t/p", "protocol": "v2", "model": "m", "headers": {"x-key": "secret"}}
    config = {"reloader": {"allow_addresses": [allowed.address]}, "models": {bus.name: model}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps(config))
    assert "no fleet is named t/p" in bus.run("check", status=1).stdout
    publish(bus, [other.address], {"stable": 1})
    assert "not in reloader.allow_addresses" in bus.run("check", status=1).stdout
    publish(bus, [allowed.address, other.address, "nonsense"], {"stable": 1})
    assert "the fleet t/p, as stable is ready" in bus.run("check").stdout

    service = fleets.forwarder()
    assert Counter(each["status"] for each in ask(bus, *range(20))) == {"ok": 20}
    assert not other.inferences and allowed.inferences[0][2]["x-key"] == "secret"
    service.wait_for_log("it does not call")

    (bus.folder / "in.jsonl").write_text("".join(json.dumps(tensor(each)) + "\n" for each in range(20)))
    bus.run("batch", bus.name, "--fleet=t/p", "-i", "in.jsonl", "-o", "out.jsonl")
    assert (len(allowed.inferences), len(other.inferences)) == (40, 0)

    bus.create(f"{bus.name}.fleets.heartbeats")
    said = fleets.run("show")
    assert "No reloader has been heard for 30s" in said and "in step" in said


def test_branches_items_and_a_shadow_call_a_fleet_exactly_once_and_a_deadly_request_fails_alone(bus, fleets, pair):
    for each in pair:
        each.loaded["m"], each.deadly = {1, 2}, 13
    publish(bus, [each.address for each in pair], {"stable": 1, "canary": 2})
    branches = [
        {"name": "old", "model": "m"},
        {"name": "new", "model": "m", "label": "canary", "each": "[request, request]"},
    ]
    stage = {"name": "both", "fleet": "t/p", "protocol": "v2", "max_batch": 4, "parallel": branches}
    stage |= {"delivery": "exactly-once", "variants": {"trial": {"label": "canary", "shadow": "100%"}}}
    pipeline = {"stages": [stage], "topics": {"requests": bus.requests, "results": bus.topic("results")}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {bus.name: pipeline}}))
    bus.start("stage", bus.name, "both", "--http-port=0").wait_ready()
    bus.send_all({number: tensor(number) for number in range(30)})

    results = bus.results.by_id(30)
    assert results.pop("13")["status"] == "error"
    for id, result in results.items():
        answers = result["output"]["old"], *result["output"]["new"]
        assert [each["outputs"][0]["data"] for each in answers] == [[int(id)], [2 * int(id)], [2 * int(id)]]
        assert sorted(each["version"] for each in result["timings"] if "version" in each) == ["1", "2"]
    assert bus.watch(f"{bus.name}.{bus.name}.shadow").wait(1)


def test_a_replica_with_a_name_is_reached_over_tls_under_that_name(bus, fleets):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(bus.folder / "ca.pem")
    authority.issue_cert("localhost").configure_cert(context)
    fleets.reloader(fleets=TRITON, use_tls=True, tls={"ca_file": "ca.pem"})
    fleets.forwarder(fleet="t/p", model="m", tls={"ca_file": "ca.pem"})
    with TritonDouble(tls=context) as replica:
        fleets.up("t/p", f"localhost:{replica.port}")
        fleets.run("add", "t/p", "m", 2, "--label=stable", "--wait")
        assert [(each["version"], each["attempts"]) for each in ask(bus, 1)] == [("2", 1)]


def test_tensorflow_serving_is_called_by_version_over_grpc_and_rest(bus, fleets):
    (bus.folder / "server").mkdir()
    with ExitStack() as stack:
        server = stack.enter_context(labelled_tf_serving(bus.folder / "server"))
        publish(bus, [server.address], {"stable": 2, "canary": 1}, "sum")
        rest = {"label": "canary", "fleet_scheme": "http", "fleet_port": server.http_port, "share": "50%"}
        fleets.forwarder(fleet="t/p", protocol="tfserving", model="sum", max_batch=4, variants={"rest": rest})
        bus.send_all({number: rows([1, 2, 3]) for number in range(60)})
        answers = {(each["version"], *each["output"]["predictions"]) for each in bus.results.by_id(60).values()}
    assert answers == {("1", 6), ("2", 12)}

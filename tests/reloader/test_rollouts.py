import itertools
import json
import re
import socket
import sys
import urllib.error
import urllib.request
from collections import Counter
from contextlib import ExitStack, contextmanager

import grpc
import pytest
import trustme
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from google.protobuf.wrappers_pb2 import BytesValue

from inferbus_schemas.protos.models_config_pb2 import File
from tests.support.fleets import Fleets, repeating
from tests.support.schemas import check_records
from tests.support.servers import TfServing, saved_models
from tests.support.service import Service
from tests.support.stub import rows
from tests.support.waiting import wait_for


def push(address, base, models):
    """Reloads a replica by hand. `models` gives each one's versions and labels."""
    common = {"base_path": str(base), "model_platform": "tensorflow"}
    entries = [
        {"name": name, "model_version_policy": {"specific": {"versions": versions}}, "version_labels": labels, **common}
        for name, (versions, labels) in models.items()
    ]
    request = BytesValue(value=File(model_config_list={"config": entries}).SerializeToString())  # also field 1
    with grpc.insecure_channel(address) as channel:
        channel.unary_unary("/tensorflow.serving.ModelService/HandleReloadConfigRequest")(request.SerializeToString())


@pytest.fixture
def fleets(bus):
    return Fleets(bus)


@contextmanager
def stand_ins(bus, count, *arguments):
    command = [sys.executable, "-m", "tests.servers.tfserving.many", str(count), "0.3", "0.1", *arguments]
    service = Service(command, bus.folder / "many.log")
    try:
        yield service, [f"127.0.0.1:{port}" for port in json.loads(service.wait_for_log(r"ports (.*)\n")[1])]
    finally:
        service.kill()


def test_labelled_predictions_never_fail_while_a_version_is_added_promoted_and_reverted(bus, fleets):
    answers, numbers, base = Counter(), itertools.count(), saved_models()
    reloader = fleets.reloader(audit_interval="500ms")
    with ExitStack() as stack:
        for name in "ab":
            (bus.folder / name).mkdir()
        steady, restarted = (stack.enter_context(TfServing(bus.folder / name)) for name in "ab")
        fleets.up("t/p", steady.address, restarted.address)
        fleets.run("add", "t/p", "sum", 1, f"--base-path={base}", "--label=stable", "--replace", "--wait")
        bus.forwarder(
            restarted.http,
            "tfserving",
            env={"INFERBUS_KAFKA__PREFIX": "inferbus"},
            model="sum",
            version="stable",
            retry__attempts=1,
        )

        def predict():
            request = urllib.request.Request(
                f"{steady.http}/v1/models/sum/labels/stable:predict", b'{"instances": [[1, 2, 3]]}'
            )
            try:
                answers[json.load(urllib.request.urlopen(request, timeout=30))["predictions"][0]] += 1
            except urllib.error.HTTPError as error:
                answers[error.code] += 1

        with repeating(predict), repeating(lambda: bus.send(rows([1, 2, 3]), next(numbers))):
            bus.results.wait(1)
            fleets.run("add", "t/p", "sum", 2, "--wait")
            fleets.run("label", "t/p", "sum", 2, "stable", "--wait")
            fleets.run("remove", "t/p", "sum", 1, "--wait")
            restarted.kill()
            restarted.start()
            bus.results.wait(len(bus.results.to_the_end()) + 5)
            wait_for(lambda: fleets.latest(f"t/p {restarted.address}")["state"] == "in_step")
            fleets.run("revert", "t/p", "sum", "--wait")
        results = bus.results.by_id(next(numbers))
        assert answers.keys() == {6, 12}
        assert {json.dumps(result["output"]) for result in results.values()} == {
            '{"predictions": [6.0]}',
            '{"predictions": [12.0]}',
        }
        assert fleets.run("show").count("in step  1:stable  2:canary") == 2

        assert reloader.stop() == 0
        with repeating(predict):  # the common recipe: a config without labels, and then one with them
            push(steady.address, base, {"sum": ([1, 2], {})})
            wait_for(lambda: answers[400])
            push(steady.address, base, {"sum": ([1, 2], {"stable": 1})})
        assert answers.keys() == {6, 12, 400}


def test_bad_versions_hung_replicas_restarts_and_two_reloaders(bus, fleets):
    base = bus.folder / "models"
    for folder in ("1", "2/corrupt", "3", "4"):
        (base / folder).mkdir(parents=True)
    settings = {"disk_poll": "200ms", "call_timeout": "2s", "load_timeout": "5s", "audit_interval": "300ms"}
    first = fleets.reloader(**settings)
    with stand_ins(bus, 5) as (servers, addresses), socket.create_server(("127.0.0.1", 0)) as silent:

        def reloads():
            return Counter(f"127.0.0.1:{port}" for port in re.findall(r"reload (\d+)", servers.log))

        def serving(address):
            return fleets.latest(f"t/a {address}").get("models", {}).get("m")

        for malformed in (b"{broken", None, {"fleet": "t/a", "address": "no port", "state": "up"}):
            fleets.event(malformed)
        fleets.up("t/a", *addresses[:3])
        fleets.up("t/wedged", addresses[3])
        assert len(bus.watch(f"{bus.name}.fleets.dead-letter").wait(3)) == 3
        assert not reloads()  # a fleet with no commands is left as it is

        # A path that the reloader cannot see wedges one replica of one fleet, and delays no other.
        fleets.run("add", "t/wedged", "m", 1, "--base-path=/not/there", "--replace")
        (bus.folder / "fleet.yaml").write_text(
            f"fleet: t/a\nmodels: {{m: {{base_path: {base}, versions: [1], labels: {{stable: 1}}}}}}"
        )
        fleets.run("apply", "fleet.yaml", "--wait")
        before = reloads()
        assert "not a SavedModel" in fleets.run("add", "t/a", "m", 2, "--label=stable", "--wait", status=1)
        assert len((reloads() - before).keys() & addresses[:3]) == 1
        assert "no folder 9" in fleets.run("add", "t/a", "m", 9, "--wait", status=1)
        assert "is stable" in fleets.run("remove", "t/a", "m", 1, status=1)
        assert [serving(address) for address in addresses[:3]] == [{"versions": [1], "labels": {"stable": 1}}] * 3
        assert "restart this replica" in wait_for(lambda: fleets.latest("t/wedged")["halts"])["m"]["reason"]

        # A printed config is accepted again, and replicas that are right get no reload unless it is forced.
        (bus.folder / "models.config").write_text(fleets.run("config", "t/a"))
        before = reloads()
        assert "nothing had to change" in fleets.run("apply", "models.config", "--fleet=t/a", "--wait")
        fleets.run("reload", "t/a", "--wait")
        assert [(reloads() - before)[address] for address in addresses[:3]] == [1, 1, 1]

        fleets.run("add", "t/a", "m", 3)
        first.kill()
        pair = [fleets.reloader(**settings) for _ in range(2)]
        wait_for(
            lambda: (
                [serving(address) for address in addresses[:3]]
                == [{"versions": [1, 3], "labels": {"stable": 1, "canary": 3}}] * 3
            )
        )
        wait_for(
            lambda: (
                all(each.get("/readyz")[0] == 200 for each in pair)
                and sorted(each.metric("inferbus_fleet_replicas", fleet="t/a") for each in pair) == [0, 3]
            )
        )

        hung = f"127.0.0.1:{silent.getsockname()[1]}"
        fleets.up("t/a", hung, addresses[4])
        said = fleets.run("add", "t/a", "m", 4, "--wait", status=1)
        assert re.findall(r"127\.0\.0\.1:\d+(?=: the)", said) == [hung]
        assert serving(addresses[4])["labels"] == {"stable": 1, "canary": 4}

    for channel, malformed in {"discovery": 3, "commands": 0, "status": 0}.items():
        check_records(channel, bus.watch(f"{bus.name}.fleets.{channel}").to_the_end()[malformed:])


def test_a_server_that_keeps_retrying_a_bad_version_halts_the_rollout_and_the_flag_is_named(bus, fleets):
    base = bus.folder / "models"
    for folder in ("1", "2/corrupt", "3"):
        (base / folder).mkdir(parents=True)
    fleets.reloader(disk_poll="200ms", load_timeout="3s")
    with stand_ins(bus, 1, "", "5") as (_, addresses):
        fleets.up("t/a", *addresses)
        fleets.run("add", "t/a", "m", 1, f"--base-path={base}", "--replace", "--wait")
        assert "--max_num_load_retries=0" in fleets.run("add", "t/a", "m", 2, "--wait", status=1)
        fleets.run("add", "t/a", "m", 3, f"--base-path={base}", "--wait")  # only a first command is asked about


def test_a_running_fleet_is_adopted_with_no_gap_even_if_the_file_has_a_mistake(bus, fleets):
    base = bus.folder / "models"
    for version in "12":
        (base / version).mkdir(parents=True)
    fleets.reloader(disk_poll="200ms")
    with stand_ins(bus, 2) as (servers, addresses):
        for labels in ({}, {"stable": 1}):
            for address in addresses:
                push(address, base, {name: ([1], labels) for name in "abc"})
        fleets.up("t/a", *addresses)
        by_hand = len(servers.log)
        versions = {"a": [1], "b": [1, 2], "c": [1, 9]}
        models = {
            name: {"base_path": str(base), "versions": own, "labels": {"stable": 1}} for name, own in versions.items()
        }
        (bus.folder / "fleet.yaml").write_text(json.dumps({"fleet": "t/a", "models": models}))
        assert "no folder 9" in fleets.run("apply", "fleet.yaml", "--wait", status=1)
        fleets.run("reload", "t/a", "--wait")

        served = fleets.latest(f"t/a {addresses[1]}")["models"]
        assert {name: model["versions"] for name, model in served.items()} == {"a": [1], "b": [1, 2], "c": [1]}
        assert set(re.findall(r"reload \S+ \S+ (.*)", servers.log[by_hand:])) == {"a:stable=1,b:stable=1,c:stable=1"}


def test_a_malformed_event_waits_for_a_dead_letter_topic_that_refuses_it(bus, fleets):
    letters = f"{bus.name}.fleets.dead-letter"
    bus.create(letters, max_message_bytes=50)
    fleets.event(b"{broken")
    fleets.reloader().wait_for_log(f"cannot write to {letters}")
    topic = ConfigResource("topic", letters)
    topic.add_incremental_config(ConfigEntry("max.message.bytes", "5000", incremental_operation=AlterConfigOpType.SET))
    bus.admin.incremental_alter_configs([topic])[topic].result()

    assert bus.watch(letters).wait(1)[0].value == b"{broken"


def test_a_command_may_overtake_discovery_and_a_refused_one_makes_no_fleet(bus, fleets):
    (bus.folder / "models/1").mkdir(parents=True)
    fleets.reloader()
    with stand_ins(bus, 1) as (_, addresses):
        assert "t/typo has no model m" in fleets.run("add", "t/typo", "m", 1, status=1)
        adding = bus.start("fleet", "add", "t/a", "m", 1, f"--base-path={bus.folder}/models", "--replace", "--wait")
        adding.wait_for_log("accepted")
        fleets.up("t/a", addresses[0].replace("127.0.0.1", "localhost"))
        assert adding.process.wait(60) == 0, adding.log
    assert "typo" not in fleets.run("show")


def test_a_first_add_that_is_not_confirmed_sends_nothing(bus, fleets):
    for answer in ("", "n\n"):
        said = bus.run("fleet", "add", "t/a", "m", 1, "--base-path=/models", input=answer, status=1).stderr
        assert "unload every other model" in said and "--replace" in said
    assert not bus.watch(f"{bus.name}.fleets.commands").to_the_end()


def test_an_address_that_is_not_allowed_is_never_called_even_through_a_name(bus, fleets):
    # So that the test has a forbidden address of its own, this reloader takes none for private.
    (bus.folder / "sitecustomize.py").write_text("from inferbus.transport import allowed\nallowed._PRIVATE = ()\n")
    bus.start("reloader", env={"PYTHONPATH": str(bus.folder)})
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        fleets.event({"fleet": "t/a", "address": f"127.0.0.1:{port}", "state": "up"})
        fleets.up("t/a", f"localhost:{port}")
        said = fleets.run("add", "t/a", "m", 1, "--base-path=/models", "--replace", "--wait", status=1)

        assert "127.0.0.1 is not a private or loopback address" in said
        assert len(bus.watch(f"{bus.name}.fleets.dead-letter").wait(1)) == 1
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_replicas_are_reached_over_tls(bus, fleets):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bus.folder / "ca.pem")
    authority.issue_cert("tfs").private_key_and_cert_chain_pem.write_to_path(bus.folder / "server.pem")
    (bus.folder / "models/1").mkdir(parents=True)
    fleets.reloader(use_tls=True, tls={"ca_file": "ca.pem", "server_name": "tfs"})
    with stand_ins(bus, 1, bus.folder / "server.pem") as (_, addresses):
        fleets.up("t/a", *addresses)
        added = bus.run(
            "fleet",
            "add",
            "t/a",
            "m",
            1,
            f"--base-path={bus.folder}/models",
            "--wait",
            input="y\n",
            env={"PYTHONPROFILEIMPORTTIME": "1"},
        )
    assert "is in step" in added.stdout
    assert "tensorflow" not in added.stderr and "faust" not in added.stderr

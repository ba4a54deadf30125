import json
import subprocess
import sys

from inferbus.runtime.processes import free_port
from tests.support.stub import failure, rows


def test_send_tail_and_status_show_what_happened(bus, stub):
    forwarder = bus.forwarder(stub.url)
    sent = bus.run("send", bus.name, '{"instances": [1]}', "--id=a", "--key=k", "-H", "team=x")
    assert json.loads(sent.stdout)["output"] == {"predictions": [1]}
    assert "invalid_request" in bus.run("send", bus.name, input="{broken", status=1).stderr
    forwarder.stop()
    assert bus.run("send", bus.name, "{}", "--no-wait", "--id=waiting").stdout == "waiting\n"

    (line,) = bus.run("tail", bus.name, "--from-beginning", "--status=ok", "-n1").stdout.splitlines()
    assert json.loads(line)["id"] == "a"
    (status,) = json.loads(bus.run("status", bus.name, "--json").stdout)
    assert [status[name] for name in ("consumers", "lag", "ok", "error", "dropped")] == [0, 1, 1, 1, 0]
    assert "nothing consumes them" in bus.run("status", bus.name).stdout


def test_replay_resends_each_dead_letter_once_even_one_too_large_to_copy(bus, stub):
    bus.create(bus.topic("dead-letter"), max_message_bytes=5000)
    stub.behaviour = lambda call: failure(400)
    bus.send(rows(1), "small", key=b"k", headers={"team": b"x"})
    bus.send(rows("x" * 10_000), "large", key=b"big")
    bus.forwarder(stub.url)
    assert {letter.id: bool(letter.value) for letter in bus.dead_letters.wait(2)} == {"small": True, "large": False}
    stub.behaviour = None

    assert "Would replay 1 " in bus.run("replay", bus.name, "--id=small", "--dry-run").stderr
    assert "Replayed 2 " in bus.run("replay", bus.name).stderr
    assert "Replayed 0 " in bus.run("replay", bus.name).stderr
    replayed = {record.id: record for record in bus.results.wait(4)[2:]}
    assert (replayed["large"].key, replayed["large"].json["output"]) == (b"big", {"predictions": ["x" * 10_000]})
    assert replayed["small"].headers.keys() == {"team", "inferbus-id", "inferbus-status", "content-type"}


def test_up_uses_a_broker_that_is_already_at_the_default_port(bus, stub):
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": {bus.name: {"url": stub.url}}}))
    moved = f"import inferbus.local.broker as broker; broker.DEFAULT_PORT = {bus.bootstrap.partition(':')[2]}"
    command = [sys.executable, "-c", f"{moved}; from inferbus.cli.main import main; main()", "up"]
    bus.launch(command, {"INFERBUS_BOOTSTRAP": "", "XDG_DATA_HOME": str(bus.folder)})
    bus.send(rows(1), "a")

    assert bus.results.by_id(1)["a"]["status"] == "ok"


def test_mistakes_get_one_line_that_names_the_fix(bus, stub):
    nowhere = f"--bootstrap=127.0.0.1:{free_port()}", "--set=kafka.connect_timeout=200ms"
    forwarder = "forwarder", bus.name, f"--url={stub.url}"
    for arguments, words in [
        (("status", *nowhere), "start one with `inferbus kafka`"),
        (("forwarder", "digits"), "give --url"),
        ((*forwarder, "--protocol=V2"), "--protocol: "),
        ((*forwarder, f"--http-port={stub.port}"), "choose another --http-port"),
        (
            ("forwarder", f"{bus.name}x", f"--url={stub.url}", "--set=kafka.replication_factor=3"),
            "could not be created",
        ),
        (("tail", "absent"), "inferbus.absent.results does not exist"),
    ]:
        assert words in bus.run(*arguments, status=1).stderr.splitlines()[-1]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "inferbus", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "forwarder" in done.stdout
    assert not [name for name in ("aiokafka", "pydantic", "numpy", "aiohttp") if name in done.stderr]


def test_check_says_what_to_fix_and_changes_nothing(bus, stub):
    stage = {"name": "a", "url": stub.url, "protocol": "v1"}
    config = {"models": {bus.name: {"url": stub.url, "protocol": "v1"}}, "payloads": {"store": "store"}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps(config))
    assert [line.split(":")[0] for line in bus.run("check").stdout.splitlines()] == [
        f"ok   {subject}" for subject in ("config", "Kafka", bus.name, bus.name, "payload store")
    ]
    assert not bus.exists(bus.requests) and not stub.calls

    stub.ready_status = 503
    config["models"]["gone"] = {"url": "grpc://127.0.0.1:1", "protocol": "v2"}
    config |= {"pipelines": {"p": {"stages": [stage | {"input": "nowhere.rows"}]}}, "kafka": {"replication_factor": 9}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps(config))
    fixes = "\n".join(line for line in bus.run("check", status=1).stdout.splitlines() if line.startswith("FIX"))
    for said in ("nowhere", "could not be created", "the model is not ready", "gone: cannot connect to 127.0.0.1:1"):
        assert said in fixes

"""What someone on call sees and does, with no config file."""

import json
import signal
import time

import psutil
import pytest

from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def status_of(bus):
    (status,) = json.loads(bus.run("status", bus.name, "--json").stdout)
    return status


def test_a_pause_shows_in_status_lasts_through_a_restart_and_ends_with_resume(bus, stub):
    forwarder = bus.forwarder(stub.url).wait_ready()
    bus.send(b"not a command", topic=bus.topic("control"), key=b"pause")
    bus.run("pause", bus.name, "--reason=new GPU")
    forwarder.wait_for_log("paused until `inferbus resume`: new GPU")
    assert "skipping the malformed control record" in forwarder.log and forwarder.log.count("serving ") == 1
    assert forwarder.stop() == 0
    bus.send(rows(1), "waits")
    bus.forwarder(stub.url)

    assert "deadline_exceeded" in bus.run("send", bus.name, json.dumps(rows(2)), "--deadline=2s", status=1).stderr
    wait_for(lambda: status_of(bus)["lag"] == 1, "the dropped request's commit")
    status = status_of(bus)
    assert (status["paused"], status["consumers"], status["lag"], stub.calls) == (True, 1, 1, [])
    assert "new GPU" in bus.run("status", bus.name).stdout
    bus.run("resume", bus.name)
    assert bus.results.by_id(2)["waits"]["status"] == "ok"


def test_a_pause_goes_with_its_topic_and_the_service_says_so(bus, stub):
    bus.run("pause", bus.name)
    forwarder = bus.forwarder(stub.url)
    bus.watch(bus.topic("control")).wait(2)
    bus.delete(bus.topic("control"))
    bus.send(rows(1), 1)

    forwarder.wait_for_log("any pause, cancel or share that it held is gone")
    assert bus.results.by_id(1)["1"]["status"] == "ok" and not status_of(bus)["paused"]


def test_status_says_if_a_pause_is_not_obeyed(bus, stub):
    bus.send({"kind": "pause", "paused": True, "at_ms": 1}, topic=bus.topic("control"), key=b"pause")
    bus.send(rows(1))
    bus.forwarder(stub.url, control="false")
    bus.results.wait(1)
    wait_for(lambda: bus.committed()[0] == 1)
    assert "despite the pause" in status_of(bus)["reasons"][-1]


def test_status_and_check_give_the_servers_words_and_resume_lets_a_bad_run_fail(bus, stub):
    stub.behaviour = lambda call: failure(500, "no such user") if call.rows[0] < 30 else None
    bus.send_all({n: rows(n) for n in range(31)})
    forwarder = bus.forwarder(stub.url, ordering="partition", retry__errors_before_pause=5)
    wait_for(lambda: any("is not serving" in each and "no such user" in each for each in status_of(bus)["reasons"]))
    assert "request '0' ended as model_error: HTTP 500: no such user" in forwarder.log
    (bus.folder / "check.yaml").write_text(json.dumps({"models": {bus.name: {"url": stub.url, "protocol": "v1"}}}))
    assert "no such user" in bus.run("check", "--config=check.yaml", status=1).stdout
    bus.run("resume", bus.name)

    assert bus.results.by_id(31)["30"]["status"] == "ok"
    words = "30 of the last 31 requests failed, most with model_error, such as: no such user"
    wait_for(lambda: [each.startswith(words) for each in status_of(bus)["reasons"]] == [True], lambda: status_of(bus))


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_deleted_requests_are_counted_with_the_service_stopped_and_with_it_running(bus, stub, delivery):
    forwarder = bus.forwarder(stub.url, delivery=delivery)
    wait_for(lambda: bus.committed()[0] == 0)
    forwarder.stop()
    bus.send_all({n: rows(n) for n in range(100)})
    bus.delete_records(70)
    status = status_of(bus)
    assert (status["lost"], status["lag"]) == (70, 30)

    forwarder = bus.forwarder(stub.url, delivery=delivery, max_pending=20)
    forwarder.wait_for_log(f"70 requests are lost: Kafka deleted offsets 0 to 69 of {bus.requests}, partition 0")
    assert bus.results.by_id(30).keys() == {str(n) for n in range(70, 100)}
    stub.stop()
    forwarder.wait_metric("inferbus_paused", 1)
    bus.send_all({n: rows(n) for n in range(100, 700)})
    bus.delete_records(700)
    forwarder.wait_metric("inferbus_lost_total", 71)
    lost = int(forwarder.metric("inferbus_lost_total"))
    wait_for(lambda: status_of(bus)["lost"] == lost)
    stub.start()  # what it holds in memory is saved
    assert len(bus.results.by_id(700 - lost)) == len(bus.results.to_the_end()) == 700 - lost


def test_a_request_that_nears_its_topics_retention_is_warned_of(bus, stub):
    bus.create(bus.requests, retention_ms=3_600_000)
    bus.send(rows(1), timestamp=round(time.time() - 2400) * 1000)
    stub.stop()
    forwarder = bus.forwarder(stub.url)
    wait_for(lambda: 2400 <= forwarder.metric("inferbus_oldest_request_seconds") < 2700)
    assert forwarder.metric("inferbus_retention_seconds") == 3600
    forwarder.stop()
    stub.start()

    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": {bus.name: {"url": stub.url}}}))
    for printed in (bus.run("status", bus.name).stdout, bus.run("check", status=1).stdout):
        assert "retention deletes it after 60m" in printed


def test_a_name_with_renamed_topics_is_found_and_a_mistyped_one_is_warned_of(bus, stub):
    renamed = {kind: f"{bus.name}-{kind}" for kind in ("requests", "results", "dead_letter")}
    bus.send_all({"good": rows(1), "bad": b"{"}, topic=renamed["requests"])
    bus.forwarder(stub.url, topics=renamed, group=f"{bus.name}-group")
    bus.watch(renamed["dead_letter"]).wait(1)
    bus.watch(bus.topic("control")).wait(1)

    (status,) = (each for each in json.loads(bus.run("status", "--json").stdout) if each["name"] == bus.name)
    assert (status["consumers"], status["error"]) == (1, 1)
    assert json.loads(bus.run("errors", bus.name, "--json").stdout)[0]["example_id"] == "bad"
    assert f"reads the topic {renamed['requests']}" in bus.run("send", bus.name, "{}", "--no-wait").stderr
    warning = bus.run("send", f"{bus.name}x", "{}", "--no-wait").stderr
    assert f"nothing has ever served {bus.name}x; did you mean `{bus.name}`?" in warning


def test_errors_groups_dead_letters_and_result_shows_an_examples_request(bus, stub):
    stub.behaviour = lambda call: failure(422, f"row {call.rows[0]} has no \x1b[2Jage")
    bus.send_all({n: rows(n) for n in range(20)}, headers={"authorization": "secret", "team": "x"}, key=b"k")
    bus.send(b"{")
    bus.forwarder(stub.url, ordering="key")
    bus.dead_letters.wait(21)

    common, rare = json.loads(bus.run("errors", bus.name, "--json", "--since=1h").stdout)
    assert (common["code"], common["count"], common["example_id"], rare["count"]) == ("invalid_request", 20, "19", 1)
    printed = bus.run("errors", bus.name, "--match=NO").stdout
    assert "row 19 has no" in printed and "\x1b" not in printed
    shown = json.loads(bus.run("result", bus.name, "19", "--request", status=1).stdout)
    assert (shown["status"], shown["request"]["body"], shown["request"]["key"]) == ("error", rows(19), "k")
    assert shown["request"]["headers"] == {"inferbus-id": "19", "team": "x"}
    assert (
        json.loads(bus.run("result", bus.name, rare["example_id"], "--request", status=1).stdout)["request"]["body"]
        == "{"
    )


def test_up_starts_a_killed_service_again_and_leaves_the_others_running(bus, stub):
    def forwarders():
        children = psutil.Process(up.process.pid).children()
        return {
            name: child
            for child in children
            for name in names
            if child.status() != "zombie" and name in child.cmdline()
        }

    names = [bus.name, f"{bus.name}-b"]
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": {name: {"url": stub.url} for name in names}}))
    up = bus.start("up", "--set=kafka.session_timeout=3s")
    wait_for(lambda: up.log.count("serving ") == 2)
    before = forwarders()
    before[bus.name].send_signal(signal.SIGKILL)
    up.wait_for_log(f"forwarder {bus.name} was killed by signal 9; starting it again")
    bus.send(rows(1), 1)

    assert bus.results.by_id(1)["1"]["status"] == "ok"
    assert forwarders()[names[1]] == before[names[1]]
    children = psutil.Process(up.process.pid).children(recursive=True)
    assert up.stop() == 0 and up.log.count("stopped") == 2
    wait_for(lambda: not any(child.is_running() for child in children))


def test_up_ends_if_a_service_cannot_start(bus, stub):
    (bus.folder / "inferbus.yaml").write_text(
        json.dumps({"models": {bus.name: {"url": stub.url, "http_port": stub.port}}})
    )
    assert "choose another --http-port" in bus.run("up", status=1).stderr

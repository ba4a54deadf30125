"""Queues, `cancel`, `traffic` and `compare`, on real Kafka."""

import asyncio
import json
import shlex
import signal

import pytest
from aiohttp import web

from inferbus import Client, InferbusError
from tests.support.outcomes import statuses
from tests.support.stub import StubModel, failure, rows
from tests.support.waiting import wait_for

QUEUES = {"urgent": {"priority": 1}, "bulk": {"priority": -1}}


def status_of(bus):
    (status,) = json.loads(bus.run("status", bus.name, "--json").stdout)
    return status


def test_a_request_keeps_its_queue_through_a_pipeline_and_a_replay(bus, stub):
    stub.behaviour = lambda call: failure(400) if "/b:" in call.path and call.rows == ["bad"] else None
    stages = [{"name": name, "url": stub.url, "protocol": "v1", "delivery": "exactly-once"} for name in "ab"]
    config = {"pipelines": {bus.name: {"stages": stages, "queues": QUEUES}}}
    (bus.folder / "own.yaml").write_text(json.dumps(config))
    running = [bus.start("stage", bus.name, name, "--config=own.yaml", "--http-port=0") for name in "ab"]
    for stage in running:
        stage.wait_ready()
    bus.run("pause", bus.name, "--queue=bulk")
    running[0].wait_for_log("the queue bulk is paused")
    assert "did you mean `urgent`?" in bus.run("send", bus.name, "{}", "--queue=urgnt", status=1).stderr
    with Client(bus.bootstrap) as client:
        with pytest.raises(InferbusError, match="has no queue 'nightly'"):
            client.send(bus.name, rows(1), queue="nightly")
        client.send(bus.name, rows("held"), id="held", queue="bulk")
        assert not client.infer(bus.name, rows("bad"), id="bad", queue="urgent").ok
    assert not {f"{bus.requests}.urgnt", f"{bus.requests}.nightly"} & bus.admin.list_topics().topics.keys()

    bus.send(rows(1), topic=f"{bus.requests}.removed")
    status = status_of(bus)
    assert [(each["name"], each["paused"]) for each in status["queues"]] == [
        ("default", False),
        ("urgent", False),
        ("bulk", True),
    ]
    assert status["queues"][2]["lag"] == 1 and f"1 requests wait in {bus.requests}.removed" in str(status["reasons"])
    assert json.loads(bus.run("result", bus.name, "held", "--request", status=3).stdout)["request"]["body"] == rows(
        "held"
    )

    stub.behaviour = None
    bus.run("replay", bus.name)
    bus.run("resume", bus.name, "--queue=bulk")
    wait_for(lambda: len(bus.results.poll()) == 3)
    assert [len(bus.watch(bus.topic(f"stage.b.{queue}")).to_the_end()) for queue in QUEUES] == [2, 1]


def test_a_queue_is_added_by_a_rolling_restart_and_goes_ahead_of_the_backlog(bus, stub):
    stub.behaviour = lambda call: asyncio.sleep(0.05)
    bus.create(bus.requests, 2)
    bus.send_all({n: rows(n) for n in range(20_000)})
    old = bus.forwarder(stub.url, concurrency=1).wait_ready()
    bus.forwarder(stub.url, concurrency=1, queues=QUEUES).wait_ready()
    old.stop()
    assert json.loads(bus.run("send", bus.name, json.dumps(rows("now")), "--queue=urgent").stdout)["status"] == "ok"
    assert len(stub.calls) < 10_000


def test_requests_are_cancelled_by_command_and_by_the_client(bus, stub):
    stub.hold("running")
    bus.forwarder(stub.url, concurrency=1).wait_ready()
    bus.send_all({id: rows(id) for id in ("running", "waiting", "kept")})
    wait_for(lambda: stub.running)
    bus.run("cancel", bus.name, "waiting")
    with Client(bus.bootstrap) as client:
        client.cancel(bus.name, "running")
        assert statuses(bus.results.by_id(3)) == {"dropped": 2, "ok": 1}
        assert client.infer(bus.name, rows("again"), id="waiting").ok
    assert [call.rows for call in stub.calls] == [["running"], ["kept"], ["again"]]
    assert not status_of(bus)["reasons"]


def test_a_job_is_cancelled_while_it_runs_or_after_it_has_stopped_and_can_still_be_resumed(bus, stub):
    stub.hold(10)
    (bus.folder / "in.jsonl").write_text("".join(json.dumps(rows(n)) + "\n" for n in range(50)))
    bus.forwarder(stub.url, queues=QUEUES, ordering="partition").wait_ready()
    command = "batch", bus.name, "-i", "in.jsonl", "-o", "out.jsonl", "--batch-id=last night"
    assert "has no queue 'blk'" in bus.run(*command, "--queue=blk", status=1).stderr
    assert not list(bus.folder.glob("out.*"))
    bus.run("pause", bus.name, "--queue=bulk")
    assert "end the pause" in bus.run(*command, "--queue=bulk", "--stall-timeout=5s", status=1).stderr
    assert "had no pause" in bus.run("resume", bus.name, "--queue=urgent").stderr
    bus.run("cancel", bus.name, "--batch-id=last night")
    bus.run("pause", bus.name)
    assert "The queue bulk stays paused" in bus.run("resume", bus.name).stdout
    assert "leave out either" in bus.run("resume", bus.name, "--all", "--queue=bulk", status=2).stderr
    assert "stays paused" not in bus.run("resume", bus.name, "--all").stdout
    assert "was resumed under a minute ago" in bus.run("resume", bus.name).stdout

    job = bus.start(*command, "--queue=bulk", "--resume", f"--bootstrap={bus.bootstrap}")
    wait_for(lambda: stub.times_called(10))
    assert job.stop(signal.SIGINT) == 1 and f"--bootstrap={bus.bootstrap}" in job.log
    bus.run(*shlex.split(job.log.partition("To cancel them: inferbus ")[2].splitlines()[0]))
    wait_for(lambda: not stub.running)

    job = bus.start(*command, "--queue=bulk", "--resume")
    wait_for(lambda: stub.times_called(10) == 2)
    bus.run("cancel", bus.name, "--batch-id=last night")
    assert job.process.wait(60) == 1 and "the job was cancelled" in job.log and not stub.times_called(11)

    stub.release()
    bus.run(*command, "--resume")
    written = [json.loads(line)["output"] for line in (bus.folder / "out.jsonl").read_text().splitlines()]
    assert written == [{"predictions": [n]} for n in range(50)]


def test_a_canary_is_steered_taken_out_and_compared(bus, stub):
    with StubModel() as canary:
        variants = {"v2": {"url": canary.url, "share": "0%"}, "small": {"fallback": True}}
        forwarder = bus.forwarder(stub.url, variants=variants).wait_ready()
        wait_for(lambda: "canary" in bus.run("traffic", bus.name).stdout)
        for wrong, words in {
            "v3=5%": "use one of: v2, small",
            "small=5%": "is the fallback",
            "main=5%": "what the canaries leave",
        }.items():
            assert words in bus.run("traffic", bus.name, wrong, status=1).stderr
        shown = bus.run("traffic", bus.name, "v2=50%").stdout
        assert " ".join(shown.split()) == "main 50% v2 50% canary, 0% in the config small fallback"
        forwarder.wait_for_log("the variant v2 has a share of 50%")

        canary.behaviour = lambda call: failure(500, "no such word") if call.rows[0] % 2 else None
        bus.send_all({n: rows(n) for n in range(200)})
        assert statuses(bus.results.by_id(200)) == {"ok": 200}
        wait_for(lambda: "taken out: it failed" in bus.run("traffic", bus.name).stdout)
    wait_for(lambda: "the canary v2 is taken out" in str(status_of(bus)["reasons"]))
    found = json.loads(bus.run("compare", bus.name, "v2", "--json").stdout)
    assert found["main"]["errors"] == 0 and 10 <= found["variant"]["errors"] < found["variant"]["requests"]
    assert found["main"]["requests"] + found["variant"]["requests"] - found["variant"]["errors"] == 200
    cleared = bus.run("traffic", bus.name, "--reset").stdout
    assert cleared.startswith(f"Cleared the shares of {bus.name}.\nmain")
    assert "taken out" not in cleared + bus.run("traffic", bus.name).stdout


def test_a_shadow_starts_where_its_model_is_and_is_compared_with_it(bus, stub):
    def nearly(call):
        (n,) = call.rows
        return (
            failure(400) if n == 9 else web.json_response({"predictions": [n + (5 if n == 3 else 0.001)], "by": "v3"})
        )

    bus.send(rows(-1), "served before")
    before = bus.forwarder(stub.url)
    bus.results.by_id(1)
    before.stop()
    with StubModel() as shadow:
        shadow.behaviour = nearly
        bus.send_all({n: rows(n) for n in range(10)})
        bus.forwarder(stub.url, variants={"v3": {"url": shadow.url, "shadow": "100%"}})
        assert bus.watch(bus.topic("shadow")).by_id(10).keys() == bus.results.by_id(11).keys() - {"served before"}

    assert "0 of 9 outputs agree" in bus.run("compare", bus.name, "v3").stdout
    shown = bus.run("compare", bus.name, "v3", "--on=output.predictions", "--tolerance=0.01").stdout
    assert "8 of 9 outputs agree" in shown and "3 at [0]: main has 3, and v3 has 8" in shown and "10.00%" in shown
    assert "--on finds nothing" in bus.run("compare", bus.name, "v3", "--on=output.prediction").stdout


def test_compare_refuses_a_name_that_keeps_only_failures(bus, stub):
    bus.create(orders := bus.topic("orders"))
    settings = {"source": {"topic": orders}, "results": "failures", "emit": [{"topic": bus.topic("scored")}]}
    bus.forwarder(stub.url, variants={"v2": {"share": "5%"}}, **settings).wait_ready()
    wait_for(lambda: "v2" in str(status_of(bus)))
    assert "set `results: all`" in bus.run("compare", bus.name, "v2", status=1).stderr


def test_status_tells_of_a_shadow_that_fails(bus, stub):
    with StubModel() as shadow:
        shadow.behaviour = lambda call: failure(400, "no such input")
        bus.forwarder(stub.url, variants={"v3": {"url": shadow.url, "shadow": "100%"}}).wait_ready()
        bus.send_all({n: rows(n) for n in range(10)})
        bus.watch(bus.topic("shadow")).by_id(10)
        (reason,) = wait_for(lambda: status_of(bus)["reasons"])
    assert reason.startswith("10 of the shadow v3's last 10 requests failed") and "no such input" in reason


def test_check_notes_a_variant_that_is_main_over_again(bus, stub):
    variants = "--set=variants={same: {share: 5%}, new: {share: 5%, model: new}}"
    shown = bus.run("check", bus.name, "--offline", f"--url={stub.url}", "--protocol=v1", variants).stdout
    assert "the variant same calls the same model as main" in shown and "variant new" not in shown

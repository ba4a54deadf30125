"""One process serves several models, and one's trouble is its own."""

import json

from inferbus.config import Config
from inferbus.config.steps import all_steps, commands_for
from inferbus.runtime.processes import free_port
from tests.support.stub import rows
from tests.support.waiting import wait_for

CRASHING = """
import asyncio, os
from inferbus.protocols.v1 import V1
class Crashing(V1):
    async def run(self):
        while not os.path.exists("crash"):
            await asyncio.sleep(0.05)
        raise RuntimeError("out of luck")
"""


def test_an_outage_a_backlog_and_a_crash_loop_hurt_no_other_model(bus, stub):
    good, down, behind, crashing = names = [
        bus.name,
        *(f"{bus.name}-{each}" for each in ("down", "behind", "crashing")),
    ]
    models = {name: {"url": stub.url, "protocol": "v1"} for name in names}
    models[down]["url"], models[crashing]["protocol"] = f"http://127.0.0.1:{free_port()}", "mine:Crashing"
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": models}))
    (bus.folder / "mine.py").write_text(CRASHING)
    stub.hold("slow")
    forwarder = bus.start("forwarder", *names, "--http-port=0", "--set=drain_timeout=1s").wait_ready()
    wait_for(lambda: forwarder.log.count("serving inferbus.") >= 4)
    for name, count in ((down, 1), (behind, 3000)):
        bus.send_all({n: rows("slow") for n in range(count)}, topic=f"inferbus.{name}.requests")
    (bus.folder / "crash").touch()
    forwarder.wait_metric("inferbus_restarts_total", 2, model=crashing)
    bus.send_all({n: rows(n) for n in range(50)})

    assert {result["status"] for result in bus.results.by_id(50).values()} == {"ok"}
    forwarder.wait_metric("inferbus_outcomes_total", 50, model=good, stage=good)
    assert (forwarder.metric("inferbus_outcomes_total"), forwarder.metric("inferbus_lag", model=behind)) == (50, 3000)
    assert forwarder.get("/readyz")[0] == 200 and forwarder.metric("inferbus_restarts_total", model=good) == 0
    forwarder.wait_for_log(f"forwarder {down}: .*wait in Kafka")
    forwarder.wait_for_log(f"forwarder {crashing}: out of luck; starting it again")

    (bus.folder / "crash").unlink()
    bus.send(rows(1), "late", topic=f"inferbus.{crashing}.requests")
    assert bus.watch(f"inferbus.{crashing}.results").by_id(1)["late"]["status"] == "ok"
    assert forwarder.stop() == 0


def test_it_ends_if_a_config_is_wrong_or_no_model_can_start(bus, stub):
    both = "forwarder", bus.name, f"{bus.name}-b", f"--url={stub.url}"
    nowhere = f"--bootstrap=127.0.0.1:{free_port()}", "--set=kafka.connect_timeout=200ms"
    assert "no model could start: no Kafka broker" in bus.run(*both, *nowhere, status=1).stderr
    assert f"{bus.name}-b: " in bus.run(*both, f"--set=models.{bus.name}-b.protocol=absent:Mine", status=1).stderr
    assert "give --http-port" in bus.run(*both, f"--set=models.{bus.name}.http_port=0", status=2).stderr


def test_up_shares_out_the_models_that_need_no_process_of_their_own():
    models = {name: {"url": "http://model"} for name in "abcdefgh"}
    models["g"]["http_port"], models["h"]["hooks"] = 0, {"custom": {"audit": "mine:audit"}}
    commands = commands_for(all_steps(Config(models=models)))
    assert sorted("".join(each[1:]) for each in commands.values()) == ["ae", "bf", "c", "d", "g", "h"]

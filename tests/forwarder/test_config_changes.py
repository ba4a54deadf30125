"""A changed config takes effect in a running process."""

import asyncio
import json
import signal
from types import SimpleNamespace

from inferbus.config import Config
from inferbus.config.changes import Snapshot
from inferbus.errors import NoKafka
from inferbus.worker.host import _Place
from tests.gateway.serving import start_gateway
from tests.support.chat import asked, says
from tests.support.stub import rows
from tests.support.waiting import wait_for


def write(bus, **config):
    (bus.folder / "inferbus.yaml").write_text(json.dumps(config))


def test_a_name_is_drained_and_started_again_and_a_wrong_config_changes_nothing(bus, stub):
    plain, other = {"url": stub.url, "protocol": "v1"}, f"{bus.name}-other"
    write(bus, models={bus.name: plain, other: plain})
    forwarder = bus.start("forwarder", bus.name, other, "--http-port=0")
    stub.hold(1)
    bus.send(rows(1), "running")
    wait_for(lambda: stub.running)

    write(bus, models={bus.name: plain | {"output": "previous.predictions"}, other: plain})
    forwarder.wait_for_log("stopping; running calls may finish")
    bus.send(rows(2), "later")
    stub.release()
    outputs = {id: result["output"] for id, result in bus.results.by_id(2).items()}
    assert outputs == {"running": {"predictions": [1]}, "later": [2]} and stub.times_called(1) == 1

    for wrong, words in (
        ({"urll": 1}, "did you mean `url`"),
        ({"output": "previous.["}, "refused.*models.*output"),
        ({"delivery": "exactly-once"}, "`delivery` needs a full stop"),
        ({"protocol": "absent:Mine"}, "refused.*cannot import absent"),
    ):
        write(bus, models={bus.name: plain | wrong, other: plain})
        forwarder.process.send_signal(signal.SIGHUP)
        forwarder.wait_for_log(words)
        assert forwarder.metric("inferbus_config_refused", model=bus.name) == 1
    bus.send(rows(3), "last")
    assert bus.results.by_id(3)["last"]["output"] == [3]
    assert f"forwarder {other}: stopping" not in forwarder.log

    write(bus, models={other: plain})
    wait_for(lambda: f'inferbus_lag{{model="{bus.name}"' not in forwarder.get("/metrics")[1])
    assert forwarder.get("/readyz")[0] == 200 and forwarder.stop() == 0


def test_up_starts_a_new_name_stops_one_that_has_left_and_reaches_stages_and_processes(bus, stub):
    plain, model = {"url": stub.url, "protocol": "v1"}, f"{bus.name}-model"
    pipeline = {"stages": [plain | {"name": "only"}], "processes": 2}
    write(bus, watch=False, pipelines={bus.name: pipeline})
    up = bus.start("up")
    up.wait_for_log("Everything has started")
    wait_for(lambda: up.log.count("stage 1 of 1") == 2)

    write(bus, watch=False, pipelines={bus.name: pipeline | {"output": "only.predictions"}}, models={model: plain})
    up.process.send_signal(signal.SIGHUP)
    wait_for(lambda: up.log.count("stage 1 of 1") == 4)
    bus.send(rows(1), "a")
    bus.send(rows(1), "b", topic=f"inferbus.{model}.requests")
    assert bus.results.by_id(1)["a"]["output"] == [1]
    assert bus.watch(f"inferbus.{model}.results").by_id(1)["b"]["status"] == "ok"

    write(bus, watch=False, models={model: plain})
    up.process.send_signal(signal.SIGHUP)
    up.wait_for_log(f"Stopping stage {bus.name}/only")
    assert up.stop() == 0 and "starting it again" not in up.log


def test_a_change_during_an_outage_of_kafka_is_neither_refused_nor_the_end_of_the_process(sim):
    old, new = (Snapshot(Config(models={"m": {"url": url}})) for url in ("http://old", "http://new"))
    starts, kafka = [], SimpleNamespace(is_up=True)

    async def serve(config, name, tenant):
        starts.append(config.models[name].url)
        if not kafka.is_up:
            raise NoKafka("no Kafka broker answered")
        tenant.loaded()
        await tenant.stop.wait()

    place = _Place("m", SimpleNamespace(snapshot=old, refusal=None), serve, is_alone=True)
    keeping = sim.start(place.keep(asyncio.Event()))
    sim.until(lambda: starts)
    kafka.is_up = False
    place.offer(new)
    sim.wait(10)
    kafka.is_up = True
    sim.until(lambda: place.tenant.has_run)
    assert {*starts[1:]} == {"http://new"} and not (place.remark() or keeping.done())


def test_a_prompts_files_are_part_of_the_config_and_a_wrong_one_stops_nothing(bus, stub):
    stub.behaviour = lambda call: says(json.dumps(asked(call)))
    template, schema = bus.folder / "user.txt", bus.folder / "schema.json"
    template.write_text("old {{ request }}"), schema.write_text('{"type": "string"}')
    prompt = {"user_file": "user.txt", "schema": "schema.json"}
    write(bus, models={bus.name: {"url": stub.url, "protocol": "openai", "prompt": prompt}})
    forwarder = bus.start("forwarder", bus.name, "--http-port=0").wait_ready()
    schema.write_text('{"type": ')
    forwarder.wait_for_log("is refused.*schema")
    assert "stopping" not in forwarder.log
    template.write_text("new {{ request }}"), schema.write_text('{"type": "string"}')
    forwarder.wait_for_log("stopping")
    bus.send(1, "a")
    assert bus.results.by_id(1)["a"]["output"] == "new 1"


def test_a_gateway_takes_new_names_and_limits(bus):
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    write(bus, gateway={"max_wait": "1m"})
    gateway = start_gateway(bus)
    write(bus, gateway={"max_body_bytes": 10}, models={"new": {"url": "http://model"}})
    wait_for(lambda: gateway.http.post("/models/new/requests", content="1" * 11).status_code == 413)
    write(bus, gateway={"no_auth": True})
    gateway.wait_for_log("`gateway.no_auth` needs a full stop")
    assert gateway.http.post("/models/new/requests", content="1").status_code == 202

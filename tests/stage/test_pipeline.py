import asyncio
import json
import random
import sys
import time
from contextlib import ExitStack

import pytest

from inferbus import Client
from inferbus.local.digits import split_digits
from inferbus.runtime.processes import free_port
from tests.support.service import Service
from tests.support.stub import StubModel, adding, failure, rows
from tests.support.waiting import wait_for


class Pipeline:
    """Stages a, b and c, whose stub models add 1, 10 and 100 to each row."""

    def __init__(self, bus, models):
        self.bus, self.models = bus, models
        for model, amount in zip(models.values(), (1, 10, 100), strict=True):
            model.behaviour = adding(amount)

    def configure(self, stages, **settings):
        listed = [{"name": name, "url": self.models[name].url, "protocol": "v1", **own} for name, own in stages.items()]
        config = {"pipelines": {self.bus.name: {"stages": listed, **settings}}}
        (self.bus.folder / "inferbus.yaml").write_text(json.dumps(config))

    def start(self, stage, *flags):
        return self.bus.start("stage", self.bus.name, stage, "--http-port=0", *flags)

    def run(self, stages, **settings):
        self.configure(stages, **settings)
        return {name: self.start(name) for name in stages}


@pytest.fixture
def pipeline(bus):
    with ExitStack() as stack:
        yield Pipeline(bus, {name: stack.enter_context(StubModel()) for name in "abc"})


def now_ms():
    return int(time.time() * 1000)


def test_a_pipeline_looks_like_a_model_and_reports_every_stage(bus, pipeline):
    pipeline.models["b"].behaviour = lambda call: asyncio.sleep(0.3)
    pipeline.run({"a": {}, "b": {"concurrency": 1}, "c": {}}, deadline="1h")
    sent_at = now_ms() - 5000
    bus.send(rows(1), "r", key=b"k", timestamp=sent_at, headers={"team": b"\xff", "inferbus-version": "2"})

    (record,) = bus.results.wait(1)
    result = record.json
    assert (result["model"], result["output"], result["attempts"]) == (bus.name, {"predictions": [102]}, 3)
    assert (record.key, record.headers["team"], result["arrival_ms"]) == (b"k", b"\xff", sent_at)
    assert "inferbus-timings" not in record.headers
    assert [timing["stage"] for timing in result["timings"]] == ["a", "b", "c"]
    moments = [timing[name] for timing in result["timings"] for name in ("arrival_ms", "start_ms", "end_ms")]
    assert moments == sorted(moments)
    assert [model.calls[0].path for model in pipeline.models.values()] == [
        "/v1/models/a/versions/2:predict",
        "/v1/models/b:predict",
        "/v1/models/c:predict",
    ]
    (hop,) = bus.watch(bus.topic("stage.b")).wait(1)
    assert (hop.json, int(hop.headers["inferbus-deadline"])) == (rows(2), sent_at + 3_600_000)

    assert "█" in bus.run("send", bus.name, json.dumps(rows(1))).stderr.splitlines()[1]
    wait_for(lambda: bus.committed()[0] == 2)
    (bus.folder / "inferbus.yaml").unlink()  # status needs only Kafka
    wait_for(lambda: "the bottleneck is b" in bus.run("status", bus.name).stdout)


def test_a_failure_names_its_stage_and_a_replay_resumes_there(bus, pipeline):
    working, pipeline.models["b"].behaviour = pipeline.models["b"].behaviour, lambda call: failure(400, "not yet")
    pipeline.run({"a": {}, "b": {}}, output="[request.instances[0], previous.predictions[0]]")
    bus.send(rows(1), "r")
    failed = bus.results.wait(1)[0].json
    assert (failed["error"]["stage"], failed["error"]["message"]) == ("b", "not yet")
    assert [timing["stage"] for timing in failed["timings"]] == ["a", "b"]

    bus.dead_letters.wait(1)
    pipeline.models["b"].behaviour = working
    bus.run("replay", bus.name)
    assert bus.results.wait(2)[1].json["output"] == [1, 12]
    assert len(pipeline.models["a"].calls) == 1


def test_killing_a_middle_stage_under_load_loses_nothing(bus, pipeline):
    dice, middle = random.Random(3), pipeline.models["b"]
    middle.behaviour = lambda call: asyncio.sleep(dice.random() / 20)
    pipeline.configure({name: {"max_batch": 4, "concurrency": 4} for name in "abc"})
    pipeline.start("a"), pipeline.start("c")
    for spell in range(3):
        bus.send_all({n: rows(n) for n in range(spell * 600, (spell + 1) * 600)})
        calls = len(middle.calls) + dice.randint(20, 60)
        stage = pipeline.start("b", "--set=kafka.session_timeout=2s")
        wait_for(lambda calls=calls: len(middle.calls) >= calls)
        stage.kill()
    pipeline.start("b", "--set=concurrency=32")

    outputs = {id: result["output"] for id, result in bus.results.by_id(1800, may_repeat=True).items()}
    assert outputs == {str(n): {"predictions": [n + 101]} for n in range(1800)}


def test_the_example_runs_with_up(bus, pytestconfig):
    example, port = pytestconfig.rootpath / "examples/cascade", free_port()
    models = Service([sys.executable, example / "models.py", str(port)], bus.folder / "models.log")
    try:
        env = {"MODELS": f"http://127.0.0.1:{port}", "INFERBUS_KAFKA__PREFIX": bus.name}
        bus.start("up", f"--config={example}/inferbus.yaml", "--set=pipelines.digits.deadline=5m", env=env)
        _, images, _, labels = split_digits()
        (bus.folder / "client.yaml").write_text(f"kafka: {{prefix: {bus.name}, partitions: 1}}")
        with Client(bus.bootstrap, config=bus.folder / "client.yaml") as client:
            results = list(client.infer_many("digits", (image[None] for image in images[:200]), timeout=120))
    finally:
        models.kill()
    assert sum(result.output["digit"] == label for result, label in zip(results, labels, strict=False)) >= 190
    assert {result.output["by"] for result in results} == {"quick", "careful"}

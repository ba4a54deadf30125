import asyncio
import json
import random
import runpy
import shutil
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
        config = {"pipelines": {self.bus.name: {"stages": self._listed(stages), **settings}}}
        (self.bus.folder / "inferbus.yaml").write_text(json.dumps(config))

    def _listed(self, links):
        """`parallel` is by name too."""
        return [
            {"name": name, **own, "parallel": self._listed(own["parallel"])}
            if "parallel" in own
            else {"name": name, "url": self.models[name].url, "protocol": "v1", **own}
            for name, own in links.items()
        ]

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


def test_check_send_and_status_show_each_branch(bus, pipeline):
    pipeline.models["b"].stop()
    look = {"parallel": {"a": {}, "b": {"optional": True, "wait": "1m"}}}
    pipeline.run({"look": look, "c": {"each": "a.predictions", "input": "{instances: [item]}"}})

    sent = bus.run("send", bus.name, json.dumps(rows(1, 2)), "--timeout=2m")
    assert json.loads(sent.stdout)["output"] == [{"predictions": [102]}, {"predictions": [103]}]
    a, b, c, _ = sent.stderr.splitlines()[-4:]  # after a warning, if no stage had joined yet
    assert (a.split()[0], b.split()[0], c.split()[0]) == ("look/a", "look/b", "c")
    assert "█" in a and b.endswith("no answer (down)") and c.endswith("items: 2")

    graph, findings = bus.run("check", status=1).stdout.split("\n\n")
    urls = {name: f"{model.url} (v1)" for name, model in pipeline.models.items()}
    assert graph.splitlines() == [
        f"┌─ {bus.requests}",
        "├─ look  all of these at once",
        f"│  ├─ a  {urls['a']}",
        f"│  └─ b  {urls['b']}, optional, within 60000 ms",
        f"├─ c     {urls['c']}, for each of a.predictions",
        f"└─ {bus.topic('results')}",
    ]
    assert f"ok   {bus.name}/look/a: " in findings and f"FIX  {bus.name}/look/b: " in findings
    assert 'model   a: {"instances": [1, 2]}' in bus.run("check", bus.name, "--sample=1").stdout

    status = wait_for(lambda: "it goes on without branch b" in (text := bus.run("status", bus.name).stdout) and text)
    assert "look/b gave no answer to 1 of the requests" in status


def test_with_max_lag_a_dead_stage_does_not_fill_the_topic_before_it(bus, pipeline):
    pipeline.configure({"a": {"max_batch": 10, "max_pending": 50}, "b": {"max_batch": 50}}, max_lag=100)
    bus.send_all({n: rows(n) for n in range(2000)})
    pipeline.start("a").wait_for_log("it fetches nothing, since b is")
    assert 100 < len(bus.watch(bus.topic("stage.b")).to_the_end()) < 500
    wait_for(lambda: "max_lag is 100" in bus.run("status", bus.name).stdout)

    pipeline.start("b")
    assert {result["status"] for result in bus.results.by_id(2000).values()} == {"ok"}


def test_the_fan_out_example_reads_postcodes(bus, pytestconfig):
    for path in (pytestconfig.rootpath / "examples/fan-out").glob("*.*"):
        shutil.copy(path, bus.folder)
    request_for = runpy.run_path(bus.folder / "strips.py")["request_for"]
    patient = "--set=pipelines.postcode.deadline=5m"
    bus.start("up", patient, env={"INFERBUS_KAFKA__PREFIX": bus.name})
    codes = [f"{code:05}" for code in random.Random(1).sample(range(10**5), 40)] + [""]
    (bus.folder / "client.yaml").write_text(f"kafka: {{prefix: {bus.name}, partitions: 1}}")
    with Client(bus.bootstrap, config=bus.folder / "client.yaml") as client:
        requests = [request_for(code, n, smudged=n % 2 == 1) for n, code in enumerate(codes)]
        outputs = [result.output for result in client.infer_many("postcode", requests, timeout=180)]

    read = ["".join(map(str, output["digits"])) for output in outputs]
    assert sum(map(str.__eq__, read, codes)) >= 30 and read[-1] == ""
    assert {output["smudged"] for output in outputs[1::2]} <= {True, None}
    assert {output["smudged"] for output in outputs[::2]} - {None} == {False}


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

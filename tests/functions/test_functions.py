import base64
import json
import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from inferbus.cli.options import Invocation
from inferbus.config import load_config
from tests.support.bus import flags
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def models(bus):
    shutil.copy(Path(__file__).with_name("models.py"), bus.folder)


def serve(bus, name, **settings):
    quick = {"retry__backoff": "10ms", "http_port": 0}
    return bus.start("forwarder", bus.name, f"--function=models:{name}", *flags(quick | settings))


@pytest.mark.parametrize("name", ["double", "slowly_double", "Scale", "AsyncScale"])
def test_each_kind_of_callable_is_given_lists(bus, name):
    bus.send_all({n: n for n in range(20)})
    serve(bus, name, max_batch=8, options={"factor": 2} if name.endswith("Scale") else {})

    results = bus.results.by_id(20)
    assert {id: result["output"] for id, result in results.items()} == {str(n): 2 * n for n in range(20)}
    assert max(result["timings"][0]["batch_size"] for result in results.values()) == 8


def test_it_takes_json_text_and_bytes_and_its_values_become_json(bus):
    bus.send({"a": 1}, "json"), bus.send(b"\xe9", "text", headers={"content-type": "text/plain; charset=latin-1"})
    bus.send(b"\xff\0", "bytes", headers={"content-type": "image/png"}), bus.send(b"{", "broken")
    serve(bus, "describe", max_batch=8)

    results = bus.results.by_id(4)
    scores = {"1": 0.5, "all": [[1.0]], "big": 2**70, "nan": "NaN"}
    assert results["json"]["output"] == {"kind": "dict", "day": "0001-01-01", "scores": scores}
    assert (results["text"]["output"]["kind"], base64.b64decode(results["bytes"]["output"])) == ("str", b"\0\xff")
    assert results["broken"]["error"]["code"] == "invalid_request"


@pytest.mark.parametrize(("workers", "calls"), [(1, 1), (2, 8)])
def test_a_row_that_raises_kills_or_hangs_fails_alone(bus, workers, calls):
    troubles = {
        "raises": ("model_error", "the function raised KeyError: 'no such feature'"),
        "refuses": ("invalid_request", "it needs an age"),
        "exits": ("model_error", "the function's worker exited with status 3"),
        "crashes": ("model_error", "the function's worker was ended by SIGABRT"),
        "hangs": ("timeout", "the function did not answer within 1s; raise `timeout` if it needs longer"),
        "too few": ("model_error", "the function was given 1 values, and returned a list of 0"),
        "no JSON": ("model_error", "the function returned a value of the type object, which cannot be written as JSON"),
    }
    bus.send_all({id: id for number, trouble in enumerate(troubles) for id in (trouble, f"a{number}", f"b{number}")})
    service = serve(bus, "troubled", max_batch=4, workers=workers, concurrency=calls, timeout="1s", retry__attempts=1)

    results = bus.results.by_id(21, timeout=120)
    errors = {id: (each["error"]["code"], each["error"]["message"]) for id, each in results.items() if each["error"]}
    assert errors == troubles
    assert all(result["output"] == id for id, result in results.items() if id not in troubles)
    assert 'raise KeyError("no such feature")' in service.log
    service.wait_ready()


def test_a_wait_for_a_worker_obeys_a_deadline_and_a_cancel(bus):
    serve(bus, "troubled", concurrency=4).wait_ready()
    bus.send("hangs", "first"), bus.send("b", "cancelled")
    bus.send("a", "late", headers={"inferbus-deadline": str(round(time.time() * 1000) + 1000)})
    bus.run("cancel", bus.name, "cancelled")
    codes = {id: result["error"]["code"] for id, result in bus.results.by_id(2, timeout=30).items()}
    assert codes == {"late": "deadline_exceeded", "cancelled": "cancelled"}


def test_a_slow_load_is_not_ready_and_costs_no_request(bus):
    bus.send(4, "a")
    service = serve(bus, "Scale", options={"factor": 3, "waits_for": "weights"}, timeout="100ms")
    service.wait_for_log("requests wait in Kafka: models:Scale is still loading")
    assert "warning" not in service.log
    assert (service.get("/readyz")[0], service.get("/healthz")[0]) == (503, 200)
    assert "still loading" in service.get("/readyz")[1] and "serving inferbus" not in service.log
    (bus.folder / "weights").touch()
    result = bus.results.by_id(1)["a"]
    assert (result["output"], result["attempts"]) == (12, 1)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent:predict", "cannot import absent:predict"),
        ("models:absent", "has no attribute 'absent'"),
        ("wave:predict", "wave.py has the same name as yours, and comes first"),
        ("models:Unpickles", "move that class to a module and save it again"),
        ("models:np", "must be a function or a class"),
        ("models:two_arguments", "must take a list of values"),
        ("models:Scale", "raised TypeError: Scale.__init__() missing 1 required"),
    ],
)
def test_one_that_cannot_be_loaded_is_refused_at_start_and_by_check(bus, name, words):
    (bus.folder / "wave.py").write_text("predict = list")
    service = bus.start("forwarder", bus.name, f"--function={name}")
    assert service.process.wait(60) == 1 and words in service.log.splitlines()[-1]
    if name == "models:Scale":
        assert words in bus.run("check", "unserved", f"--function={name}", status=1).stdout
        assert (
            "the function models:Scale loads"
            in bus.run("check", "unserved", f"--function={name}", "--set=options.factor=1").stdout
        )


def test_workers_share_the_work_outlive_nothing_and_one_that_dies_idle_costs_no_attempt(bus):
    service, count = serve(bus, "pids", workers=2, retry__attempts=1), 0

    def serving():
        nonlocal count
        bus.send_all(dict.fromkeys(range(count, count := count + 4), 0))
        return {record.json["output"] for record in bus.results.wait(count)[-4:]}

    first = wait_for(lambda: len(pids := serving()) == 2 and pids)
    os.kill(min(first), signal.SIGKILL)
    service.wait_for_log("SIGKILL, as happens when memory runs out; starting another")
    workers = list(map(psutil.Process, wait_for(lambda: len(pids := serving()) == 2 and pids)))
    assert {result["attempts"] for result in bus.results.by_id(count).values() if not result["error"]} == {1}
    assert not bus.dead_letters.to_the_end()

    service.process.kill()
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers))


def test_a_stage_and_a_batch_job_run_one(bus):
    stages = [{"name": "add", "function": "models:add_up"}, {"name": "twice", "function": "models:double"}]
    (bus.folder / "chain.yaml").write_text(json.dumps({"pipelines": {bus.name: {"stages": stages}}}))
    for stage in ("add", "twice"):
        bus.start("stage", bus.name, stage, "--config=chain.yaml")
    bus.send({"a": 1, "b": 2}, "r")
    assert bus.results.by_id(1)["r"]["output"] == 6

    (bus.folder / "in.csv").write_text("a,b\n1,2\n3,4.5\n")
    rows = bus.run("batch", "sums", "--function=models:add_up", "--max-batch=8", "-i", "in.csv", "-o", "-").stdout
    assert [json.loads(line)["output"] for line in rows.splitlines()] == [3, 7.5]


def test_options_have_the_types_that_they_look_like_only_for_a_function(tmp_path):
    options = "{a: 3, b: '3', c: [1e-3, .5, True], d: no, e: 007, f: {g: -1.50}}"
    (path := tmp_path / "inferbus.yaml").write_text(
        f"models:\n  f: {{function: 'm:f', options: {options}}}\n  p: {{url: 'http://m', options: {options}}}"
    )
    function, protocol = (model.options for model in load_config(path).models.values())
    assert repr(function) == repr({"a": 3, "b": "3", "c": [0.001, 0.5, True], "d": "no", "e": "007", "f": {"g": -1.5}})
    quoted = Invocation(str(path), ['options.a="1.10"', "options.b=1.10"]).config_for_model("f").models["f"].options
    assert (quoted["a"], quoted["b"]) == ("1.10", 1.1)
    assert (protocol["f"], type(protocol["a"])) == ({"g": "-1.50"}, str)

"""MLflow models: rows by their signature, and an alias that moves in a real registry."""

import json
import threading
from itertools import count, groupby

import numpy as np
import pytest

from inferbus.errors import InvalidRequest
from tests.support.environments import SERVERS, environment
from tests.support.servers import Server, answers
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("mlflow")]


class Registry(Server):
    def command(self):
        stores = (
            f"--backend-store-uri=sqlite:///{self.folder}/mlflow.db",
            f"--artifacts-destination={self.folder}/files",
        )
        self.env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
        return environment("mlflow") / "mlflow", "server", f"--port={self.http_port}", "--workers=1", *stores

    def is_ready(self):
        return answers(f"{self.http}/health")


def save(folder, inputs, predict=lambda given: given):
    """Returns a predictor for a model with that signature, which sees what MLflow's own checks let through."""
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import Schema

    from inferbus.protocols.mlflow.rows import Predictor

    signature = ModelSignature(Schema(inputs)) if inputs else False
    mlflow.pyfunc.save_model(folder, python_model=predict, signature=signature, pip_requirements=[])
    return Predictor(str(folder), {})


def test_a_row_is_shaped_by_the_signature_s_columns(tmp_path):
    from mlflow.types import ColSpec
    from mlflow.types.schema import Array, DataType

    kinds = {"f": "float", "d": "double", "i": "integer", "s": "string", "t": "datetime", "a": Array(DataType.double)}
    columns = [*(ColSpec(kind, name) for name, kind in kinds.items()), ColSpec("long", "o", required=False)]
    predict = save(
        tmp_path / "m",
        columns,
        lambda rows: [[str(rows[name].dtype) for name in "fdi"], [*rows]][:1] * len(rows) if "o" in rows else rows,
    )
    row = {"s": "a", "f": 1, "d": 2, "i": 3.0, "t": "2026-01-02T03:04:05+01:00", "a": [1, 2.5], "extra": 1}

    plain, optional = predict([row, row | {"o": 1}])
    assert optional == ["float32", "float64", "int32"]
    assert (plain["d"], plain["i"], str(plain["t"]), list(plain["a"])) == (2.0, 3, "2026-01-02 02:04:05", [1.0, 2.5])
    wrong = {"i": 2.5, "f": "secret", "s": 7, "t": "secret", "a": ["secret"]}
    for name, value in (*wrong.items(), ("i", 2**40), ("i", None), ("d", True)):
        with pytest.raises(InvalidRequest, match=f"`{name}` ") as refusal:
            predict([row | {name: value}])
        assert "secret" not in str(refusal.value)
    with pytest.raises(InvalidRequest, match="the row has no `f`"):
        predict([{}])


def test_a_row_is_shaped_by_the_signature_s_tensors(tmp_path):
    from mlflow.types import TensorSpec

    one = save(tmp_path / "one", [TensorSpec(np.dtype("float32"), (-1, 2))], lambda rows: rows.sum(axis=1))
    assert one([[1, 2], {"a": 3, "b": 4}]) == [3, 7]
    with pytest.raises(InvalidRequest, match=r"must have the shape \[2\], not \[3\]"):
        one([[1, 2, 3]])
    named = save(
        tmp_path / "named", [TensorSpec(np.dtype("int64"), (-1, -1), "ids"), TensorSpec(np.dtype(bool), (-1,), "on")]
    )
    assert named([{"ids": [1, 2], "on": True}]) == [{"ids": [1, 2], "on": True}]
    assert save(tmp_path / "none", None)([{"a": 1}, [1, 2], {"b": 2}]) == [{"a": 1}, [1, 2], {"b": 2}]


def test_an_alias_moves_and_no_request_fails_or_names_the_wrong_version(bus, monkeypatch):
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    (folder := bus.folder / "registry").mkdir()
    with Registry(folder) as registry:
        bus.env |= {"MLFLOW_TRACKING_URI": registry.http, "MLFLOW_DISABLE_TELEMETRY": "true"}
        monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.http), monkeypatch.setenv("IS_SAVING", "1")
        signature = ModelSignature(Schema([ColSpec("double", "x"), ColSpec("string", "name")]))
        for bonus in (100, 200, -1):
            model = {"python_model": str(SERVERS / "mlflow_model.py"), "model_config": {"bonus": bonus}}
            mlflow.pyfunc.log_model(
                name="m", **model, signature=signature, pip_requirements=[], registered_model_name="churn"
            )
        monkeypatch.delenv("IS_SAVING")

        def point_at(version):
            mlflow.MlflowClient().set_registered_model_alias("churn", "champion", str(version))

        def until_served_by(version):
            wait_for(lambda: bus.results.poll() and bus.results.poll()[-1].json.get("version") == version, timeout=120)

        point_at(1)
        uri, sent, is_over = "--mlflow=models:/churn@champion", [], threading.Event()
        assert "alias nobody" in bus.run("forwarder", bus.name, "--mlflow=models:/churn@nobody", status=1).stderr
        service = bus.start("forwarder", bus.name, uri, "--max-batch=8", "--http-port=0").wait_ready()

        def send_steadily():
            for n in count():
                if is_over.wait(0.05):
                    return
                bus.send({"x": n, "name": "ann"}, n, key="in order"), sent.append(str(n))

        (sender := threading.Thread(target=send_steadily, daemon=True)).start()
        until_served_by("1")
        (bus.folder / "in.csv").write_text("name,x\nann,1\nbob,-1\n")
        job = "batch", bus.name, uri, "-i", "in.csv", "-o", "out.jsonl"
        bus.run(*job, status=3)
        point_at(2), until_served_by("2")
        assert "Scoring with models:/churn/1" in bus.run(*job, "--retry-failed", status=3).stderr
        point_at(3)
        words = "version 3 of models:/churn@champion does not load"
        wait_for(lambda: words in bus.run("status", bus.name).stdout, timeout=120, pause=1)
        assert "the weights are damaged; version 2 goes on serving" in service.log
        point_at(1), until_served_by("1")
        registry.kill()
        service.wait_for_log("cannot look up models:/churn@champion")
        (
            bus.send({"x": "top secret", "name": "top secret"}, "wrong"),
            bus.send({"x": -1, "name": "top secret"}, "raises"),
        )
        is_over.set(), sender.join()

    results = bus.results.by_id(len(sent) + 2)
    assert all(results[id]["output"] == int(id) + 100 * int(results[id]["version"]) for id in sent)
    assert [version for version, _ in groupby(results[id]["version"] for id in sent)] == ["1", "2", "1"]
    assert "`x` is a string" in results["wrong"]["error"]["message"] and "top secret" not in service.log
    assert "cannot score" in results["raises"]["error"]["message"]
    first = json.loads((bus.folder / "out.jsonl").read_text().splitlines()[0])
    assert (first["output"], first["version"]) == (101, "1")

import base64
import json
import shutil

import pytest

from inferbus.errors import BadUsage
from inferbus.protocols.torchserve import management
from inferbus_forwarder.cli import unregister
from tests.support.servers import TorchServe
from tests.support.stub import rows

V2_ROWS = {"id": "mine", "inputs": [{"name": "x", "shape": [2, 3], "datatype": "INT64", "data": [1, 2, 3, 4, 5, 6]}]}


def forwarder(bus, server, url=None, torchserve=(), **settings):
    torchserve = {"management_url": server.management, **dict(torchserve)}
    return bus.forwarder(url or server.http, "torchserve", torchserve=torchserve, **{"model": "sum"} | settings)


@pytest.mark.xdist_group("torchserve")
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_each_form_is_answered_in_that_form(bus, torchserve, transport):
    bus.send_all({"raw": [1, 2, 3], "v1": rows([1, 2, 3], {"b64": "/wAB"}), "v2": V2_ROWS, "narrow": [1]})
    bus.send(b"\xff\x00\x01", "image", headers={"content-type": "image/png"})
    bus.send(rows([1, 1, 2]), "explain", headers={"inferbus-method": "explain"})
    forwarder(bus, torchserve, getattr(torchserve, transport), {"customized_metadata": True}, version="1.0")

    results = bus.results.by_id(6)
    assert {id: result["output"] or result["error"]["code"] for id, result in results.items()} == {
        "raw": 6,
        "v1": {"predictions": [6, {"b64": "AQD/"}]},
        "v2": {
            "model_name": "sum",
            "id": "mine",
            "outputs": [{"name": "output-0", "shape": [2], "datatype": "INT64", "data": [6, 15]}],
        },
        "narrow": "invalid_request",
        "image": base64.b64encode(b"\x01\x00\xff").decode(),
        "explain": {"explanations": [[0.25, 0.25, 0.5]]} if transport == "http" else "invalid_request",
    }


@pytest.mark.xdist_group("torchserve")
def test_a_request_that_kills_the_worker_fails_alone(bus, torchserve):
    bus.send_all({n: [n, 6, 6] for n in range(12)})
    forwarder(bus, torchserve, concurrency=2, retry__attempts=1)
    assert [id for id, result in bus.results.by_id(12).items() if result["error"]] == ["6"]


@pytest.mark.xdist_group("torchserve")
def test_a_start_that_cannot_succeed_says_why(bus, torchserve):
    (bus.folder / "empty").mkdir()
    for settings, words in [
        ({"ready_tries": 2, "ready_delay": "10ms"}, "absent is not ready after 2 tries"),
        ({"model_store": "empty"}, "holds no .mar file and no model folder"),
        ({"model_store": str(torchserve.folder / "store")}, "--enable-model-api"),
    ]:
        service = forwarder(bus, torchserve, model="absent", torchserve=settings)
        assert service.process.wait(60) == 1
        assert words in service.log


def test_models_are_registered_from_a_store_with_token_auth_and_unregistered_on_request(bus):
    (folder := bus.folder / "server").mkdir()
    with TorchServe(folder, models=(), flags=["--enable-model-api"], service_envelope="kservev2") as server:
        server.archive(bus.folder / "archives", "elsewhere")
        server.archive(bus.folder / "folders", "unpacked", "--archive-format=no-archive")
        shutil.make_archive(bus.folder / "remote", "zip", bus.folder / "archives")
        stores = {
            "sum": folder / "store",
            "unpacked": bus.folder / "folders",
            "elsewhere": f"zip://::file://{bus.folder}/remote.zip",
        }
        keys = folder / "key_file.json"
        for count, (model, store) in enumerate(stores.items(), start=1):
            options = {"model_store": str(store), "envelope": "kservev2", "download_dir": "downloads"}
            service = forwarder(bus, server, torchserve=options, model=model, token_file=keys)
            bus.send(rows([1, 2, 3], [4, 5, 6]), model)
            assert bus.results.by_id(count)[model]["output"] == {"predictions": [6, 15]}
            if model != "elsewhere":
                service.stop()

        management = f"--set=torchserve.management_url={server.management}", f"--set=token_file={keys}"
        bus.run("unregister", "elsewhere", f"--url={server.http}", *management)
        bus.send(rows([1, 2, 3]), "waits")
        service.wait_for_log("requests wait in Kafka.*Model not found")
        assert len(bus.results.to_the_end()) == 3


@pytest.mark.parametrize("model", [{"url": "http://127.0.0.1:1", "protocol": "v2"}, {"function": "math:sqrt"}, None])
def test_unregister_refuses_what_is_not_a_torchserve_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(management, "Management", lambda *_: pytest.fail("it was about to call a server"))
    (config := tmp_path / "inferbus.yaml").write_text(json.dumps({"models": {"m": model} if model else {}}))
    flags = [] if model else ["--url=http://127.0.0.1:1"]
    with pytest.raises(BadUsage, match=r"m is not a TorchServe model.*--protocol torchserve"):
        unregister.main(["m", f"--config={config}", *flags], standalone_mode=False)


def test_keys_are_renewed_when_they_expire(bus):
    (folder := bus.folder / "server").mkdir()
    with TorchServe(folder, flags=(), token_expiration_min=0.1) as server:
        service = forwarder(bus, server, token_file=folder / "key_file.json")
        for count in (1, 2):
            service.wait_for_log("(?s)" + "renewed TorchServe's inference key.*" * count)
            bus.send([1, 2, 3], count)
            assert bus.results.by_id(count)[str(count)]["output"] == 6

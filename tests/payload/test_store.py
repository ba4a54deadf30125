"""Bodies that are too large for Kafka travel through the payload store."""

import hashlib
import json
import os

import pytest
from aiohttp import web

from inferbus import Client
from inferbus.errors import InferbusError
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

BIG = "x" * 1_500_000


def configure(bus, payloads, **rest):
    path = bus.folder / "inferbus.yaml"
    path.write_text(json.dumps({"payloads": payloads} | rest))
    return Client(bus.bootstrap, config=path)


@pytest.fixture
def folder(bus):
    (bus.folder / "store").mkdir()
    return bus.folder / "store"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
def payloads(request):
    if request.param == "folder":
        return {"store": str(request.getfixturevalue("folder"))}
    s3 = request.getfixturevalue("s3")
    return {"store": f"{s3.bucket}/payloads", "options": s3.options}


def refer(bus, url, id, **options):
    bus.send(None, id, headers={"inferbus-payload": str(url)}, **options)


def test_a_large_request_and_its_large_output_pass_by_reference(bus, stub, payloads):
    with configure(bus, payloads) as client:
        bus.forwarder(stub.url)
        large, small = (client.infer(bus.name, rows(value)) for value in (BIG, "x"))
        assert client.state(bus.name, large.id).result.output == large.output == {"predictions": [BIG]}

    assert (small.output, small.output_ref) == ({"predictions": ["x"]}, None)
    assert max(len(record.value) for record in bus.watch(bus.requests).wait(2)) < 100
    (record,) = (record for record in bus.results.wait(2) if record.id == large.id)
    assert (record.json["output"], record.json["output_ref"]) == (None, large.output_ref)
    assert payloads["store"] in large.output_ref and "inferbus-payload" not in record.headers


def test_a_batch_job_through_a_pipeline_gets_its_large_outputs_back(bus, stub, folder):
    stages = [{"name": name, "url": stub.url, "protocol": "v1", "delivery": "exactly-once"} for name in "ab"]
    configure(bus, {"store": str(folder)}, pipelines={bus.name: {"stages": stages}}).close()
    for name in "ab":
        bus.start("stage", bus.name, name)
    (bus.folder / "in.jsonl").write_text("".join(json.dumps(rows(value)) + "\n" for value in (1, BIG, 3)))
    bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "out.jsonl")

    written = [json.loads(line)["output"] for line in (bus.folder / "out.jsonl").read_text().splitlines()]
    assert written == [{"predictions": [value]} for value in (1, BIG, 3)]
    assert len(list(folder.glob(f"*/{bus.name}/*"))) == 3  # the request, the hop and the output


@pytest.mark.parametrize("has_store", [True, False])
def test_what_a_pipeline_carries_goes_through_the_store_when_it_is_large(bus, stub, folder, has_store):
    stub.behaviour = lambda call: web.json_response({"predictions": [BIG]}) if call.rows == ["large"] else None
    stages = [{"name": name, "url": stub.url, "protocol": "v1"} for name in "abc"]
    stages[1]["input"], stages[2]["input"] = "{instances: `[7]`}", "{instances: [length(a.predictions[0])]}"
    configure(bus, {"store": str(folder)} if has_store else {}, pipelines={bus.name: {"stages": stages}}).close()
    bus.send_all({id: rows(id) for id in ("large", "small")})
    for name in "abc":
        bus.start("stage", bus.name, name)

    results = bus.results.by_id(2)
    assert results["small"]["output"] == {"predictions": [5]}
    if has_store:
        assert results["large"]["output"] == {"predictions": [len(BIG)]}
        assert len(list(folder.glob("*/*"))) == 1
    else:
        assert results["large"]["error"]["code"] == "too_large"


def test_requests_of_100_mb_are_held_one_at_a_time(bus, stub, payloads):
    body = os.urandom(10**6) * 100

    def digest(call):
        stub.calls.clear()
        return web.json_response(hashlib.sha1(call.body).hexdigest())

    stub.behaviour, bus.forks = digest, False
    with configure(bus, payloads) as client:
        forwarder = bus.forwarder(stub.url, "http").wait_ready()
        client.infer(bus.name, BIG, content_type="text/plain", id="first")  # so that the store's libraries are loaded
        idle = forwarder.peak_mb
        client.send(bus.name, body, content_type="image/tiff", id="0")
    reference = bus.watch(bus.requests).wait(2)[1].headers["inferbus-payload"]
    for number in range(1, 5):
        bus.send(None, number, headers={"inferbus-payload": reference, "content-type": "image/tiff"})

    results = bus.results.by_id(6)
    assert {results[str(number)]["output"] for number in range(5)} == {hashlib.sha1(body).hexdigest()}
    # S3's client holds a body's pieces as well. All five requests at once would need over 500 MB.
    assert forwarder.peak_mb < idle + (450 if payloads["store"].startswith("s3") else 250)


def test_references_that_lead_outside_the_store_or_nowhere_are_refused(bus, stub, folder):
    secret = bus.folder / "store-secret"
    secret.write_text(json.dumps(rows("secret")))
    (folder / "link").symlink_to(secret)
    (folder / "loop").symlink_to(folder / "loop")
    (folder / "huge").write_bytes(b" " * 2000)
    os.mkfifo(folder / "pipe")
    references = {
        "beside": f"file://{secret}",
        "above": f"file://{folder}/../store-secret",
        "link": f"file://{folder}/link",
        "loop": f"file://{folder}/loop",
        "chained": f"file://{folder}/x::file://{secret}",
        "other scheme": f"{stub.url}/x",
        "glob": f"file://{folder}/*",
        "pipe": f"file://{folder}/pipe",
        "too long": f"file://{folder}" + f"/{'x' * 255}" * 16,
        "missing": f"file://{folder}/missing",
        "huge": f"file://{folder}/huge",
    }
    for id, url in references.items():
        refer(bus, url, id)
    with configure(bus, {"store": str(folder), "max_bytes": 1000, "inline_bytes": 900}) as client:
        bus.forwarder(stub.url)
        with pytest.raises(InferbusError, match=r"raise payloads\.max_bytes"):
            client.send(bus.name, rows("x" * 1000))

    codes = {id: result["error"]["code"] for id, result in bus.results.by_id(len(references)).items()}
    assert codes == dict.fromkeys(references, "invalid_request") | {"huge": "too_large"}
    assert not stub.calls


def test_a_stored_request_keeps_its_place_and_its_dead_letter_can_be_replayed(bus, stub, folder):
    (folder / "first").write_text(json.dumps(rows(1)))
    refer(bus, f"file://{folder}/first", 1)
    bus.send(rows(2), 2)
    stub.behaviour = lambda call: failure(400) if len(stub.calls) == 1 else None
    configure(bus, {"store": str(folder)}).close()
    bus.forwarder(stub.url, ordering="partition")
    assert bus.dead_letters.wait(1)[0].value is None
    bus.run("replay", bus.name)

    assert [(record.id, record.json["status"]) for record in bus.results.wait(3)] == [
        ("1", "error"),
        ("2", "ok"),
        ("1", "ok"),
    ]


def test_outcomes_wait_while_the_store_is_away(bus, stub):
    blocked = bus.folder / "store"
    blocked.touch()
    configure(bus, {"store": str(blocked)}).close()
    stub.behaviour = lambda call: web.json_response({"predictions": [BIG]})
    bus.send(rows(1), 1)
    forwarder = bus.forwarder(stub.url)
    wait_for(lambda: "cannot use the payload store" in forwarder.get("/readyz")[1])
    blocked.unlink()

    assert bus.results.by_id(1)["1"]["status"] == "ok"


def test_an_output_that_a_job_cannot_fetch_fails_only_its_row(bus, stub, folder):
    configure(bus, {"store": str(folder)}).close()
    stub.behaviour = lambda call: web.json_response({"predictions": [BIG]}) if call.rows == [1] else None
    bus.forwarder(stub.url)
    (bus.folder / "in.jsonl").write_text("".join(json.dumps(rows(value)) + "\n" for value in (1, 2)))
    done = bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "-", "--set=payloads.max_bytes=1MB", status=3)
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["error", "ok"]

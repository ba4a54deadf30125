"""OpenAI's Files and Batches API with its own client, on real Kafka."""

import asyncio
import json
import re
import signal
import threading
from collections import Counter

import httpx
import openai
import pytest
from aiohttp import web

from tests.gateway.serving import configure, start_gateway, topic
from tests.support.chat import asked, says
from tests.support.jobs import CHAT, ended, line, lines, rows_of, start_job
from tests.support.stub import failure
from tests.support.waiting import wait_for

TOKENS = [
    {"name": "ann", "token": "ann-0123456789abcdef", "names": ["m"], "queues": ["*"]},
    {"name": "bob", "token": "bob-0123456789abcdef", "names": ["m", "other"]},
    {"name": "eve", "token": "eve-0123456789abcdef", "operator": True},
]
USAGE = {"usage": {"prompt_tokens": 1, "total_tokens": 1}}


class Echo:
    """It repeats the question. One that starts with `held` is answered only once the gate is open."""

    def __init__(self):
        self.gate, self.calls, self.seconds = threading.Event(), Counter(), 0

    async def __call__(self, call):
        if "messages" not in call.json:
            field = {"completions": "choices", "embeddings": "data", "responses": "output"}[call.path[4:]]
            return web.json_response({field: [{"index": 0, "embedding": [0.5], "text": call.path}]} | USAGE)
        self.calls[question := asked(call)] += 1
        while question.startswith("held") and not self.gate.is_set():
            await asyncio.sleep(0.01)
        await asyncio.sleep(self.seconds)
        if question == "refuse":
            return failure(400, "too long")
        return says("x" * 1_200_000 if question.endswith("large") else question)


@pytest.fixture
def echo(stub):
    stub.behaviour = Echo()
    return stub.behaviour


def start(bus, stub, gateway=(), batches=(), payloads=None, **model):
    model = {"url": stub.url, "protocol": "openai", "http_port": 0} | model
    payloads = payloads or {"store": str(bus.folder / "store")}
    configure(bus, models={"m": model}, payloads=payloads, gateway=dict(gateway), batches=dict(batches))
    forwarder, worker = bus.start("forwarder", "m"), start_worker(bus)
    started = start_gateway(bus)
    started.forwarder, started.worker = forwarder.wait_ready(), worker
    return started


def start_worker(bus):
    return bus.start("batch-worker", "--http-port=0")


def client_of(gateway, token="unused", **options):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=token, **{"max_retries": 0} | options)


def answers(client, job):
    rows = rows_of(client, job.output_file_id)
    return sorted((row["custom_id"], row["response"]["body"]["choices"][0]["message"]["content"]) for row in rows)


def test_the_client_runs_jobs_on_every_endpoint_and_any_replica_answers(bus, stub, echo):
    emit = [{"topic": f"{bus.name}-emitted", "value": "output"}]
    gateway = start(bus, stub, emit=emit, queues={"urgent": {"priority": 1}, "bulk": {"priority": -1}})
    client, other = client_of(gateway), client_of(start_gateway(bus))
    content = b"\xef\xbb\xbf" + b"\r\n\r\n".join([line("a"), line("refuse"), line("large"), line("é", stream=True)])
    name = "../<b>été.jsonl"
    file = client.files.create(file=(name, content), purpose="batch")
    assert other.files.retrieve(file.id) == file and other.files.content(file.id).content == content
    assert (file.filename, file.bytes, file.expires_at - file.created_at) == (name, len(content), 30 * 86_400)

    asking = {"input_file_id": file.id, "endpoint": CHAT, "completion_window": "24h", "metadata": {"for": "me"}}
    job = other.batches.create(**asking)
    assert client.batches.create(**asking, extra_headers={"X-Stainless-Retry-Count": "1"}).id == job.id
    job = ended(client, job)
    openai.types.Batch.model_validate(job.model_dump())
    assert (job.status, job.model, job.metadata, job.usage.total_tokens) == ("completed", "m", {"for": "me"}, 33)
    assert job.request_counts.model_dump() == {"total": 4, "completed": 3, "failed": 1}
    assert answers(other, job) == [("a", "a"), ("large", "x" * 1_200_000), ("é", "é")]
    (refused,) = rows_of(client, job.error_file_id)
    assert (refused["custom_id"], refused["response"]["status_code"], refused["error"]) == ("refuse", 400, None)
    assert "too long" in refused["response"]["body"]["error"]["message"]
    assert len(topic(bus, "requests.bulk").wait(4)) == 4
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(job.id)

    ids = [job.id]
    for route, body in ("completions", "prompt"), ("embeddings", "input"), ("responses", "input"):
        request = {"custom_id": "1", "method": "POST", "url": f"/v1/{route}", "body": {"model": "m", body: "hi"}}
        job = ended(client, start_job(client, json.dumps(request).encode(), f"/v1/{route}"))
        assert f"/v1/{route}" in json.dumps(rows_of(client, job.output_file_id)) and not job.error_file_id
        ids.insert(0, job.id)
    assert [each.id for each in other.batches.list(limit=3)] == ids
    assert len(list(client.files.list(purpose="batch_output"))) == 5
    assert sum(client.files.delete(each.id).deleted for each in other.files.list(limit=2)) == 9
    assert not list(other.files.list()) and not list(bus.folder.glob("store/batches/*/files/*"))
    assert gateway.worker.metric("inferbus_batch_lines_total", status="completed") == 6
    assert "ok   batches: workers: 1" in bus.run("check").stdout
    assert not bus.watch(emit[0]["topic"]).poll()


def test_a_token_has_its_own_files_and_rights_and_a_bad_file_makes_no_call(bus, stub, echo):
    (tokens := bus.folder / "tokens.yaml").write_text(json.dumps(TOKENS))
    gateway = start(
        bus, stub, {"tokens_file": str(tokens)}, {"max_file_bytes": "3MB"}, queues={"bulk": {"priority": -1}}
    )
    ann, bob, eve = (client_of(gateway, each["token"]) for each in TOKENS)

    def errors(client, content):
        job = ended(client, start_job(client, content))
        assert (job.status, job.request_counts.total) == ("failed", 0)
        return [(error.line, error.code) for error in job.errors.data]

    bad = b"\n".join([line("a"), b"", b"{oops", line("a"), line("b", model="n")])
    assert errors(ann, bad) == [(3, "invalid_json_line"), (4, "duplicate_custom_id"), (5, "mismatched_model")]
    assert errors(ann, line("a", model="other")) == [(1, "forbidden")]
    assert errors(bob, line("a", model="other")) == [(1, "model_not_found")]
    assert not stub.calls

    with pytest.raises(openai.PermissionDeniedError):
        start_job(bob, line("a"), extra_headers={"Inferbus-Queue": "bulk"})
    job = ended(bob, start_job(bob, line("a")))
    assert topic(bus, "requests").wait(1)[0].headers["inferbus-owner"] in ("bob", b"bob")
    for stranger in (ann, eve):
        for ask in (stranger.batches.retrieve, stranger.batches.cancel):
            with pytest.raises(openai.NotFoundError):
                ask(job.id)
        for ask in (stranger.files.retrieve, stranger.files.content, stranger.files.delete):
            with pytest.raises(openai.NotFoundError):
                ask(job.output_file_id)
    assert not list(eve.files.list()) and len(list(ann.batches.list())) == 2
    seen = [gateway.http.get("/api/jobs", headers={"Authorization": f"Bearer {each['token']}"}) for each in TOKENS]
    assert [each.status_code for each in seen] == [403, 403, 200] and len(seen[2].json()["jobs"]) == 4

    stored = set(bus.folder.glob("store/batches/*/files/*"))
    with pytest.raises(openai.APIStatusError, match=r"413.*max_file_bytes"):
        ann.files.create(file=b"x" * 4_000_000, purpose="batch")
    form = httpx.Request("POST", gateway.url, data={"purpose": "batch"}, files={"file": b"x" * 4_000_000})
    headers = {"Authorization": f"Bearer {TOKENS[0]['token']}", "Content-Type": form.headers["Content-Type"]}
    assert gateway.http.post("/v1/files", content=iter([form.read()]), headers=headers).status_code == 413
    assert gateway.http.post("/v1/files", content=form.read()[:2_000_000], headers=headers).status_code == 400
    brief = ann.files.create(file=b"x", purpose="batch", expires_after={"anchor": "created_at", "seconds": 1})
    wait_for(lambda: brief.id not in [each.id for each in ann.files.list()])
    gateway.worker.stop()
    start_worker(bus)  # which sweeps when it starts
    wait_for(lambda: set(bus.folder.glob("store/batches/*/files/*")) == stored, "the store to be swept")


def test_a_job_outlives_its_workers_and_gateway_and_no_line_is_sent_twice(bus, stub, echo):
    gateway = start(bus, stub, concurrency=4, deadline="1s")
    questions = [
        *(f"{n}-large" for n in range(8)),
        *(f"a{n}" for n in range(292)),
        "held-large",
        *(f"held{n}" for n in range(300)),
    ]
    job = start_job(client := client_of(gateway), lines(questions))
    wait_for(lambda: client.batches.retrieve(job.id).request_counts.completed == 300, "live counts")
    assert client.batches.retrieve(job.id).usage.total_tokens == 3300
    assert list(bus.folder.glob("store/batches/*/parts/*/*")), "the large answers should have set off a checkpoint"

    def runs():
        return {record.json["run"] for record in state.poll() if "run" in record.json}

    state = topic(bus, "state", "batches")
    gateway.worker.kill()
    gateway.kill()
    zombie = start_worker(bus)
    client = client_of(gateway := start_gateway(bus))
    wait_for(lambda: zombie.metric("inferbus_batch_jobs", state="running") and len(runs()) == 2, "a second run")
    zombie.process.send_signal(signal.SIGSTOP)
    echo.gate.set()  # so that results come while no worker runs
    start_worker(bus)
    job = ended(client, job)
    before = client.files.content(job.output_file_id).content
    zombie.process.send_signal(signal.SIGCONT)
    wait_for(lambda: not zombie.metric("inferbus_batch_jobs"), "the zombie to give up")

    assert client.batches.retrieve(job.id) == job and client.files.content(job.output_file_id).content == before
    assert [custom_id for custom_id, _ in answers(client, job)] == sorted(questions)
    assert (job.error_file_id, job.usage.total_tokens, echo.calls) == (None, 11 * 601, Counter(questions))


def test_a_large_job_holds_up_nobody_and_a_stopped_one_keeps_what_was_finished(bus, stub, echo):
    client, echo.seconds = client_of(gateway := start(bus, stub, concurrency=4)), 0.05
    large = start_job(client, lines(f"a{n}" for n in range(20_000)))
    wait_for(lambda: client.batches.retrieve(large.id).request_counts.completed > 100)
    assert ended(client, start_job(client, lines("xyz"))).request_counts.completed == 3
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "live"}])
    sent = len(topic(bus, "requests").poll())
    assert sent < len(stub.calls) + 100 < 5000 and stub.most_running == 4
    assert gateway.http.get("/api/jobs").json()["jobs"][0]["seconds_left"] > 100
    assert re.search(
        f"The job {large.id} is in progress for m, with .* of 20,000 lines done and .* left", bus.run("status").stdout
    )

    assert client.batches.cancel(large.id).status == "cancelling"
    late = start_job(client, lines(["b", "held", "c"]), completion_window="4s")
    for job, status, total in (large, "cancelled", 20_000), (late, "expired", 3):
        job = ended(client, job)
        served, unserved = rows_of(client, job.output_file_id), rows_of(client, job.error_file_id)
        assert (job.status, {row["error"]["code"] for row in unserved}) == (status, {f"batch_{status}"})
        assert (job.request_counts.completed, job.request_counts.failed) == (len(served), len(unserved))
        assert len({row["custom_id"] for row in served + unserved}) == len(served + unserved) == total
        assert len(served) >= min(100, total - 1)


def test_a_name_is_not_removed_until_its_jobs_have_ended(bus, stub, echo):
    client = client_of(gateway := start(bus, stub))
    gateway.forwarder.stop()
    job = start_job(client, lines(["b"]))
    wait_for(lambda: client.batches.retrieve(job.id).status == "in_progress")
    remove = "remove", "m", "--yes", "--discard-waiting"
    assert f"The job {job.id} is in progress" in bus.run(*remove, status=1).stderr
    client.batches.cancel(job.id)
    assert ended(client, job).status == "cancelled"
    assert "Removed m." in bus.run(*remove).stdout


def test_a_job_waits_out_a_lost_store_and_the_cancel_command_stops_it(bus, stub, echo):
    client = client_of(gateway := start(bus, stub))
    gateway.worker.wait_ready().stop()
    job = start_job(client, lines(["a", "held"]))
    (bus.folder / "store").rename(bus.folder / "away")
    start_worker(bus)
    wait_for(lambda: "payload store" in (gateway.http.get("/api/jobs").json()["jobs"][0]["problem"] or ""))
    (bus.folder / "away").rename(bus.folder / "store")
    wait_for(lambda: client.batches.retrieve(job.id).request_counts.completed)
    bus.run("cancel", "m", "--batch-id", job.id)
    job = ended(client, job)
    assert job.status == "cancelled" and answers(client, job) == [("a", "a")]


def test_files_and_jobs_live_in_a_bucket(bus, stub, echo, s3):
    store = f"{s3.bucket}/{bus.name}"
    client = client_of(start(bus, stub, payloads={"store": store, "options": s3.options}))
    content = b"\n".join(line(f"{n}-large", padding="x" * 800_000) for n in range(9))
    job = ended(client, start_job(client, content))
    assert len(answers(client, job)) == 9 and client.files.content(job.input_file_id).content == content
    for file in client.files.list():
        client.files.delete(file.id)
    wait_for(lambda: not s3.files.find(f"{store}/batches"), "an empty bucket")


def test_with_no_store_the_routes_say_what_to_set_and_no_topic_is_made(bus):
    configure(bus, gateway={})
    with pytest.raises(openai.APIStatusError, match=r"set payloads\.store"):
        client_of(start_gateway(bus)).files.create(file=b"x", purpose="batch")
    assert "set payloads.store" in bus.run("batch-worker", status=1).stderr
    assert not bus.exists(f"{bus.name}.batches.jobs")

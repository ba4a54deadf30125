import asyncio
import csv
import gzip
import json
import random
import signal
from collections import Counter

import pyarrow.parquet
import pytest
from aiohttp import web

from inferbus_batch.ledger import open_ledger
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

FILES = "-i", "in.jsonl", "-o", "out.jsonl"


def write_input(bus, count, name="in.jsonl", start=0):
    (bus.folder / name).write_text("".join(json.dumps(rows(n)) + "\n" for n in range(start, start + count)))


def output(bus, name="out.jsonl"):
    return [json.loads(line) for line in (bus.folder / name).read_text().splitlines()]


def essence(written):
    return [[row[name] for name in ("index", "line", "batch_id", "status", "output", "error")] for row in written]


def test_each_record_gets_one_row_in_order_and_only_failures_are_retried(bus, stub):
    stub.behaviour = lambda call: (
        failure(400, "not yet") if call.rows == [2] else asyncio.sleep(0.2 * (call.rows == [1]))
    )
    large = json.dumps(rows("x" * 30_000))
    (bus.folder / "in.jsonl").write_text(
        f'{{"instances": [1]}}\n\n{{broken\n{{"instances": [2]}}\n{large}\n{{"instances": [3]}}'
    )
    bus.create(bus.requests, max_message_bytes=20_000)
    bus.forwarder(stub.url)

    done = bus.run("batch", bus.name, *FILES, "--batch-id=B", status=3)
    assert "5 records" in done.stderr and "1 × invalid_request: not yet" in done.stderr
    written = output(bus)
    assert [(row["index"], row["line"], row["batch_id"], row["output"] or row["error"]["code"]) for row in written] == [
        (0, 1, "B", {"predictions": [1]}),
        (1, 3, "B", "invalid_request"),
        (2, 4, "B", "invalid_request"),
        (3, 5, "B", "too_large"),
        (4, 6, "B", {"predictions": [3]}),
    ]
    assert written[1]["error"]["message"].startswith("line 3: ")

    assert "--overwrite" in bus.run("batch", bus.name, *FILES, status=1).stderr
    assert (
        "is the input"
        in bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "./in.jsonl", "--overwrite", status=1).stderr
    )
    stub.behaviour = None
    stub.calls.clear()
    bus.run("batch", bus.name, *FILES, "--retry-failed", status=3)
    assert [call.rows for call in stub.calls] == [[2]]
    assert (output(bus)[0], output(bus)[2]["output"]) == (written[0], {"predictions": [2]})


def test_killing_the_job_and_the_forwarder_at_random_gives_the_rows_of_an_undisturbed_run(bus, stub):
    dice, count = random.Random(4), 6000
    stub.behaviour = lambda call: failure(400) if 1234 in call.rows else asyncio.sleep(dice.random() / 50)
    write_input(bus, count)
    settings = {"max_batch": 4, "concurrency": 4, "kafka__session_timeout": "2s"}
    forwarder = bus.forwarder(stub.url, **settings)
    job = "batch", bus.name, *FILES, "--batch-id=B", "--window=100", "--resume"
    for stop in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        running, calls = bus.start(*job), len(stub.calls) + dice.randint(40, 100)
        wait_for(lambda calls=calls: len(stub.calls) >= calls)
        if dice.random() < 0.6:
            forwarder.kill()
            forwarder = bus.forwarder(stub.url, **settings)
        running.stop(stop)
        assert not (bus.folder / "out.jsonl").exists()
    with open_ledger(bus.folder / "out.jsonl.ledger") as ledger:
        finished = {json.loads(row)["index"] for row in ledger.rows()}
    forwarder.stop()
    requests = len(bus.watch(bus.requests).to_the_end())
    bus.forwarder(stub.url, max_batch=16)
    bus.run(*job, status=3)

    resent = {record.json["instances"][0] for record in bus.watch(bus.requests).to_the_end()[requests:]}
    assert finished and not finished & resent
    bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "calm.jsonl", "--batch-id=B", status=3)
    assert essence(output(bus)) == essence(output(bus, "calm.jsonl"))
    assert len(output(bus)) == count


def test_half_an_emoji_in_a_reply_or_a_kept_field_does_not_end_the_job(bus, stub):
    (bus.folder / "in.jsonl").write_text(json.dumps(rows("\ud83d") | {"note": "\ud83d"}))
    bus.run("batch", bus.name, *FILES, "--keep=note", f"--url={stub.url}")
    assert [(row["output"], row["keep"]) for row in output(bus)] == [({"predictions": ["\ud83d"]}, {"note": "\ud83d"})]


def test_two_jobs_with_one_batch_id_do_not_mix(bus, stub):
    for name, start in (("a", 0), ("b", 1000)):
        write_input(bus, 300, f"{name}.jsonl", start)
    jobs = [bus.start("batch", bus.name, "-i", f"{name}.jsonl", "-o", f"{name}.out", "--batch-id=B") for name in "ab"]
    bus.watch(bus.requests).wait(4)
    assert "another job" in bus.run("batch", bus.name, "-i", "a.jsonl", "-o", "a.out", status=1).stderr
    bus.forwarder(stub.url, max_batch=16)

    assert [job.process.wait(60) for job in jobs] == [0, 0]
    for name, start in (("a", 0), ("b", 1000)):
        assert [row["output"]["predictions"][0] for row in output(bus, f"{name}.out")] == list(
            range(start, start + 300)
        )
    assert not list(bus.folder.glob("*.ledger*"))


def test_a_job_that_cannot_go_on_stops_says_why_and_can_be_resumed(bus, stub):
    write_input(bus, 200)
    job = "batch", bus.name, *FILES
    assert "nothing consumes" in bus.run(*job, "--consumer-timeout=300ms", status=1).stderr
    stub.hold(50)
    bus.forwarder(stub.url).wait_ready()
    assert "no result has come" in bus.run(*job, "--resume", "--stall-timeout=4s", status=1).stderr
    assert "--resume" in bus.run(*job, status=1).stderr
    write_input(bus, 201)
    assert "input has changed" in bus.run(*job, "--resume", status=1).stderr

    write_input(bus, 200)
    stub.release()
    wait_for(lambda: any(record.json["output"] == {"predictions": [50]} for record in bus.results.poll()))
    calls = len(stub.calls)
    bus.run(*job, "--resume")
    assert (len(output(bus)), len(stub.calls)) == (200, calls)

    stub.behaviour = lambda call: failure(400)
    assert "--max-errors" in bus.run(*job, "--overwrite", "--max-errors=3", "--window=5", status=1).stderr
    assert len(stub.calls) < calls + 20


def test_the_window_keeps_a_deadline_and_the_rate_caps_the_pace(bus, stub):
    stub.behaviour = lambda call: asyncio.sleep(0.01)
    write_input(bus, 500)
    bus.forwarder(stub.url, concurrency=1, deadline="3s").wait_ready()
    bus.run("batch", bus.name, *FILES)
    assert Counter(row["status"] for row in output(bus)) == {"ok": 500}

    write_input(bus, 12)
    bus.run("batch", bus.name, *FILES, "--overwrite", "--rate=10")
    assert output(bus)[-1]["arrival_ms"] - output(bus)[0]["arrival_ms"] >= 900


def test_one_command_scores_a_table_on_its_own_kafka_and_cells_stay_text(bus, stub):
    stub.behaviour = lambda call: web.json_response(
        {"predictions": ["=1+1" if row == [1] else -2.5 for row in call.rows]}
    )
    (bus.folder / "in.csv").write_text("id;x\n007;1\n@cmd;2\n")
    own = f"--url={stub.url}", "--protocol=v1", "--max-batch=8", "--keep=id"
    bus.run("batch", "m", "-i", "in.csv", "-o", "out.csv", *own, env={"INFERBUS_BOOTSTRAP": ""})

    with (bus.folder / "out.csv").open() as file:
        assert [(row["id"], row["prediction"]) for row in csv.DictReader(file)] == [("007", "'=1+1"), ("'@cmd", "-2.5")]


def test_streams_storage_urls_compression_and_parquet(bus, stub):
    write_input(bus, 2)
    own = "batch", bus.name, f"--url={stub.url}"
    piped = bus.run(*own, "-i", "-", "-o", "-", input=(bus.folder / "in.jsonl").read_text())
    assert [json.loads(line)["output"] for line in piped.stdout.splitlines()] == [
        {"predictions": [0]},
        {"predictions": [1]},
    ]
    assert not [topic for topic in bus.admin.list_topics().topics if topic.startswith(bus.topic("batch"))]

    bus.forwarder(stub.url)
    env = {"XDG_DATA_HOME": str(bus.folder)}
    bus.run(
        "batch", bus.name, "-i", f"local://{bus.folder}/in.jsonl", "-o", f"local://{bus.folder}/out.jsonl.gz", env=env
    )
    assert len(gzip.decompress((bus.folder / "out.jsonl.gz").read_bytes()).splitlines()) == 2
    bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "out.parquet")
    assert pyarrow.parquet.read_table(bus.folder / "out.parquet").to_pydict()["prediction"] == ["0", "1"]


def test_a_jobs_own_forwarder_leaves_the_models_hooks_and_topics_alone(bus, stub):
    model = {"url": stub.url, "track_started": True, "flat_rows": True, "hooks": {"callback": {"url": stub.url}}}
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": {bus.name: model}}))
    write_input(bus, 1)
    bus.run("batch", bus.name, *FILES, f"--url={stub.url}")

    assert [call.json for call in stub.calls] == [rows(0)]
    assert not [topic for topic in bus.admin.list_topics().topics if bus.name in topic and ".batch." not in topic]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_job_ends_with_its_advice_and_leaves_nothing_behind(bus, stub, stop):
    stub.behaviour = lambda call: asyncio.sleep(0.01)
    write_input(bus, 20_000)
    job = bus.start("batch", bus.name, *FILES, f"--url={stub.url}")
    wait_for(lambda: len(stub.calls) > 100)

    assert job.stop(stop) == 1
    assert job.log.endswith("run the same command with --resume\n") and "Traceback" not in job.log
    wait_for(lambda: not [topic for topic in bus.admin.list_topics().topics if bus.name in topic])

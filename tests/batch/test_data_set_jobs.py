"""Data sets, whole files and OpenAI's batch format, through the command line."""

import hashlib
import json
import sqlite3
from contextlib import closing

import duckdb
import pytest
from aiohttp import web
from openai.types import BatchError, CreateEmbeddingResponse

from tests.batch.reading import parquet, write_files
from tests.batch.test_jobs import output
from tests.support.stub import failure

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.mark.xdist_group("s3")
def test_a_remote_data_set_is_resumed_across_its_files_into_typed_parquet(bus, stub, s3):
    root = f"{s3.bucket}/{bus.name}"
    for day in range(3):
        s3.files.pipe_file(f"{root}/day={day}/part-0.parquet", parquet({"x": [10 * day + n + 0.5 for n in range(10)]}))
    s3.files.pipe_file(f"{root}/_SUCCESS", b"")
    env = {"FSSPEC_S3": json.dumps(s3.options)}
    job = (
        "batch",
        bus.name,
        "-i",
        root,
        "-o",
        "out.parquet",
        "--keep=day",
        "--body={instances: [request.x]}",
        "--window=2",
    )
    stub.behaviour = lambda call: failure(400) if call.rows == [15.5] else None
    bus.forwarder(stub.url)
    assert "30 records in 3 files" in bus.run(*job, "--max-errors=0", status=1, env=env).stderr

    stub.behaviour = None
    assert "--typed gives them real types" in bus.run(*job, "--resume", status=3, env=env).stderr
    bus.run(*job, "--retry-failed", "--typed", env=env)
    query = "SELECT day + 1, file, sum(prediction), max(line) FROM read_parquet(?) GROUP BY ALL ORDER BY 1"
    assert duckdb.execute(query, [str(bus.folder / "out.parquet")]).fetchall() == [
        (day + 1, f"{root}/day={day}/part-0.parquet", 100 * day + 50, 10) for day in range(3)
    ]
    assert [call.rows for call in stub.calls].count([0.5]) == 1


def test_a_changed_part_ends_a_resume_and_the_output_cannot_join_the_input(bus, stub):
    write_files(bus.folder, {"data/a.jsonl": '{"instances": [1]}\n', "data/b.jsonl": "broken\n"})
    job = "batch", bus.name, f"--url={stub.url}", "-i", "data/a.jsonl", "data/b.jsonl", "-o"
    bus.run(*job, "out.jsonl", status=3)
    assert [(row["file"], row["status"]) for row in output(bus)] == [("data/a.jsonl", "ok"), ("data/b.jsonl", "error")]

    write_files(bus.folder, {"data/b.jsonl": "mended\n"})
    assert "input has changed" in bus.run(*job, "out.jsonl", "--retry-failed", status=1).stderr
    assert "part of it" in bus.run("batch", bus.name, "-i", "data", "-o", "data/out.jsonl", status=1).stderr


def test_each_picture_reaches_the_model_whole_and_a_large_one_through_the_store(bus, stub):
    files = {"pets/a.png": PNG, "pets/b.jpg": PNG * 8000}
    write_files(bus.folder, files)
    stub.behaviour = lambda call: web.json_response([call.headers["content-type"], hashlib.md5(call.body).hexdigest()])
    own = f"--url={stub.url}", f"--set=payloads.store=file://{bus.folder}/store"
    bus.run("batch", bus.name, "-i", "pets", "-o", "out.jsonl", "--format=files", *own)

    assert [(row["file"], *row["output"]) for row in output(bus)] == [
        (name, kind, hashlib.md5(files[name]).hexdigest())
        for name, kind in zip(files, ("image/png", "image/jpeg"), strict=True)
    ]


def test_an_openai_batch_gets_a_line_for_each_line_and_a_url_picks_only_a_route(bus, stub):
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    answer = {
        "object": "list",
        "model": "m",
        "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}],
        "usage": usage,
    }
    stub.behaviour = lambda call: (
        failure(422, "too long") if call.json["input"] == "long" else web.json_response(answer)
    )
    lines = [
        {"custom_id": id, "method": "POST", "url": url, "body": {"model": "m", "input": id}}
        for id, url in (("good", "/v1/embeddings"), ("long", "/v1/embeddings"), ("odd", "/v1/../admin"))
    ]
    lines[0] |= {"url": "/embeddings", "body": {"model": bus.name, "input": "good"}}
    write_files(bus.folder, {"in.jsonl": "\n".join([*map(json.dumps, lines), "{broken"])})
    own = f"--url={stub.url}", "--model=m"
    bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "out.jsonl", "--format=openai-batch", *own, status=3)

    good, *bad = written = output(bus)
    assert [(row["custom_id"], row["response"]["status_code"]) for row in written] == [
        ("good", 200),
        ("long", 422),
        ("odd", 400),
        ("", 400),
    ]
    assert list(good) == ["id", "custom_id", "response", "error"] and good["error"] is None
    assert CreateEmbeddingResponse.model_validate(good["response"]["body"]).data[0].embedding == [0.5]
    assert {BatchError.model_validate(row["error"]).code for row in bad} == {"invalid_request"}
    assert {(call.path, call.json["model"]) for call in stub.calls} == {("/v1/embeddings", "m")}


def test_a_dry_run_of_a_piped_table_needs_no_kafka_and_writes_nothing(bus):
    done = bus.run(
        "batch",
        "m",
        "-i",
        "-",
        "--as=v1",
        "--dry-run",
        input="a,b\n1,x\n" + "2,y\n" * 9,
        env={"INFERBUS_BOOTSTRAP": ""},
    )
    assert done.stdout.splitlines()[:5] == [
        "Input: standard input, read as CSV: 10 records.",
        "  UTF-8; delimiter `,`; header on line 1; decimal mark `.`",
        "  a: integer",
        "  b: text",
        'line 2: {"instances":[[1,"x"]]}',
    ]
    assert len(done.stdout.splitlines()) == 9 and not list(bus.folder.iterdir())


@pytest.mark.parametrize(("line", "status"), [(2, 0), (3, 1)])
def test_a_ledger_of_format_1_is_resumed_unless_its_rows_were_misread(bus, stub, line, status):
    write_files(bus.folder, {"in.csv": (content := b"x\n1\n2\n")})
    options = (
        "{'format': None, 'columns': (), 'keep': (), 'shape': None, 'protocol': 'v1', 'input_name': 'input-0', "
        "'datatype': None, 'delimiter': None, 'decimal': None, 'header': None, 'skip_lines': 0}"
    )
    facts = {"token": "t", "batch_id": "B", "input": hashlib.sha256(content).hexdigest()}
    facts["how"] = f"('{bus.name}', None, 'utf-8', {options})"
    row = json.dumps({"status": "ok", "output": "from before", "index": 0, "line": line}).encode()
    with closing(sqlite3.connect(bus.folder / "out.jsonl.ledger")) as ledger, ledger:
        ledger.executescript(
            "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL); PRAGMA user_version = 1;"
            "CREATE TABLE rows (position INTEGER PRIMARY KEY, error TEXT, row BLOB NOT NULL)"
        )
        ledger.executemany(
            "INSERT INTO facts VALUES (?, ?)", [(name, json.dumps(each)) for name, each in facts.items()]
        )
        ledger.execute("INSERT INTO rows VALUES (0, NULL, ?)", [row])
    own = f"--url={stub.url}", "--protocol=v1"
    done = bus.run("batch", bus.name, "-i", "in.csv", "-o", "out.jsonl", "--resume", *own, status=status)

    if status:
        assert "misread its input" in done.stderr
    else:
        assert [row["output"] for row in output(bus)] == ["from before", {"predictions": [[2]]}]


def test_send_reads_a_file_as_a_job_does(bus):
    bus.create(bus.requests)
    text = '{"instances": ["é"]}'
    write_files(bus.folder, {"a": text.encode("utf-16"), "b": text.encode("cp1252"), "c": PNG})
    send = "send", bus.name, "--no-wait", "--file"
    assert "--encoding cp1252" in bus.run(*send, "b", status=1).stderr
    for arguments in (["a"], ["b", "--encoding=cp1252"], ["c"]):
        bus.run(*send, *arguments)
    assert [record.value for record in bus.watch(bus.requests).wait(3)] == [text.encode(), text.encode(), PNG]

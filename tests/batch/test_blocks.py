"""A job sends its own function a call's rows as one request, and gets the rows that it would get without that."""

import json
import random
import re

from inferbus.config import ModelSettings
from inferbus_batch.blocks import block_size_for

FUNCTION = """
import os
from inferbus.errors import InvalidRequest

def score(rows):
    if "refused" in rows:
        raise InvalidRequest("not this one")
    if "deadly" in rows:
        os._exit(1)
    if "bytes" in rows:
        print("asked for bytes", flush=True)
    return [row.encode() if row == "bytes" else row for row in rows]
"""
VALUES = "null", "NaN", '"50% é\\n"', '"\\ud800"', "[[1], []]", '{"output": "id"}', "1e-7", "12345678901234567890123"


def test_rows_have_the_same_bytes_whether_or_not_they_went_in_blocks(bus):
    draw = random.Random(1)
    lines = [draw.choice(VALUES) for _ in range(800)]
    lines[100], lines[300], lines[500], lines[700] = '"refused"', '"deadly"', '"bytes"', "{broken"
    (bus.folder / "in.jsonl").write_text("\n".join(lines))
    (bus.folder / "echo.py").write_text(FUNCTION)

    def score(*flags):
        job = "--function=echo:score", "--max-batch=8", "--set=retry.attempts=1", "--batch-id=B", "--format=jsonl"
        return bus.run("batch", bus.name, *job, *flags, "-i", "in.jsonl", "-o", "-", status=3)

    def steady(job):
        rows = job.stdout.splitlines()
        return [re.sub(r'(_ms":|batch_size":|attempts":)\d+|B-\w{12}', "", row) for row in rows]

    in_blocks, one_each = score(), score("--set=max_pending=500")
    rows = list(map(json.loads, in_blocks.stdout.splitlines()))
    assert in_blocks.stderr.count("asked for bytes") > 1  # in its block, which cannot hold bytes, and then alone
    assert steady(in_blocks) == steady(one_each)
    assert [row["index"] for row in rows if row["error"]] == [100, 300, 700]
    assert rows[0]["timings"][0]["batch_size"] == 8


def test_only_a_plain_function_is_sent_blocks():
    def rows(**settings):
        size = block_size_for(ModelSettings.model_validate({"max_batch": 8} | settings))
        return size and size.rows

    assert rows(function="a:b", workers=2, options={"c": 1}) == rows(mlflow="models:/a/1") == 8
    assert not rows(url="http://127.0.0.1:1", protocol="v1")
    for setting in ({"max_batch": 1}, {"deadline": "1s"}, {"input": "request.a"}, {"max_pending": 500}):
        assert not rows(function="a:b", **setting)

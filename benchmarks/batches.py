"""A job through the Batches API beside `inferbus batch` on the same file, with an instant model: `make bench-batches`.

The API's time runs from the start of the upload to the end of the download.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil

from benchmarks.rig import INFERBUS, Rig, open_rig, print_table, wait_until
from inferbus.runtime.processes import free_port, is_listening

CHAT = "/v1/chat/completions"
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "Paris"}, "finish_reason": "stop"}
REPLY = {"choices": [CHOICE], "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}}


def write_input(path: Path, lines: int, line_bytes: int) -> None:
    def line(number: int, text: str) -> str:
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        return json.dumps({"custom_id": f"{number:09}", "method": "POST", "url": CHAT, "body": body}) + "\n"

    text = "x" * max(1, line_bytes - len(line(0, "")))
    with path.open("w") as file:
        file.writelines(line(number, text) for number in range(lines))


def through_api(url: str, source: Path, watched: list[psutil.Process]) -> tuple[int, list[float]]:
    """Returns the lines of output, and the most resident MB of each process."""
    most = [0.0] * len(watched)

    def weigh() -> None:
        most[:] = [max(before, each.memory_info().rss / 1e6) for before, each in zip(most, watched, strict=True)]

    with httpx.Client(base_url=f"{url}/v1", timeout=600, trust_env=False) as http, source.open("rb") as file:
        upload = http.post("/files", data={"purpose": "batch"}, files={"file": file}).raise_for_status().json()
        job = http.post("/batches", json={"input_file_id": upload["id"], "endpoint": CHAT}).raise_for_status().json()
        while job["status"] in ("validating", "in_progress", "finalizing"):
            weigh()
            time.sleep(0.2)
            job = http.get(f"/batches/{job['id']}").json()
        if not job["output_file_id"]:
            sys.exit(f"the job has no output: {job}")
        with http.stream("GET", f"/files/{job['output_file_id']}/content") as response:
            lines = sum(piece.count(b"\n") for piece in response.iter_raw())
        weigh()
        for file_id in (upload["id"], job["output_file_id"]):
            http.delete(f"/files/{file_id}")
    return lines, most


def compare(rig: Rig, sizes: list[int], line_bytes: int) -> None:
    port, source, output = free_port(), rig.folder / "in.jsonl", rig.folder / "out.jsonl"
    config = {
        "kafka": {"bootstrap": rig.bootstrap},
        "log": {"level": "warning"},
        "payloads": {"store": str(rig.folder / "store")},
        "gateway": {"port": port},
        "models": {"m": {"url": rig.answering(REPLY), "protocol": "openai"}},
    }
    (file := rig.folder / "inferbus.yaml").write_text(json.dumps(config))
    rows = []
    with ExitStack() as stack:
        commands = ("forwarder", "m"), ("gateway",), ("batch-worker",)
        _, *watched = (stack.enter_context(rig.running([*INFERBUS, *each, f"--config={file}"])) for each in commands)
        wait_until(lambda: is_listening(port))
        for lines in (1000, *sizes):  # the first only warms up
            write_input(source, lines, line_bytes)
            began = time.monotonic()
            served, most = through_api(f"http://127.0.0.1:{port}", source, watched)
            between = time.monotonic()
            flags = f"--config={file}", "-i", str(source), "-o", str(output), "--format=openai-batch", "--overwrite"
            subprocess.run([*INFERBUS, "batch", "m", *flags], check=True, stderr=subprocess.DEVNULL)
            ours, theirs = lines / (between - began), lines / (time.monotonic() - between)
            if served != lines:
                sys.exit(f"only {served:,} of {lines:,} lines were served")
            figures = lines, source.stat().st_size / 1e6, ours, theirs, *most
            rows.append((*(f"{each:,.0f}" for each in figures), f"{ours / theirs:.2f}"))
    print_table(
        ("lines", "MB", "API, lines a second", "`inferbus batch`", "gateway MB", "worker MB", "ratio"), rows[1:]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--line-bytes", type=int, default=1000)
    given = parser.parse_args()
    with open_rig() as opened:
        compare(opened, given.lines, given.line_bytes)

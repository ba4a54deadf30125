"""Builds Bento from its Go module, and sets it up for each job that the benchmark compares."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.rig import Command, Rig
from inferbus.local.folders import filled_once

VERSION = "v1.20.0"

# The reply has one prediction for each row.
_AS_ONE_CALL = [
    {"archive": {"format": "json_array"}},
    {"mapping": "root.instances = this.map_each(r -> r.instances.0)"},
]
_SHARED_OUT = [
    {"mapping": 'root = this.predictions.map_each(p -> {"predictions": [p]})'},
    {"unarchive": {"format": "json_array"}},
]


def program() -> Path:
    def build(folder: Path) -> None:
        if not shutil.which("go"):
            sys.exit("the benchmark needs Go to build Bento: `apt install golang` or `brew install go`")
        shutil.copy(Path(__file__).with_name("main.go"), folder)
        for step in ("mod init peer", f"get github.com/warpstreamlabs/bento@{VERSION}", "build -mod=mod -o bento ."):
            subprocess.run(["go", *step.split()], cwd=folder, check=True)

    return filled_once(f"bento-{VERSION}", build) / "bento"


def one_a_call(rig: Rig, topic: str, url: str) -> Command:
    return _command(rig, topic, [_call(url, parallel=True)], batch=16, threads=4)


def merged(rig: Rig, topic: str, url: str) -> Command:
    """Archiving loses each record's own key and headers."""
    return _command(rig, topic, [*_AS_ONE_CALL, _call(url), *_SHARED_OUT], batch=64, threads=8)


def events(rig: Rig, topic: str, url: str) -> Command:
    """A branch keeps each event with its key, and adds its score."""
    as_one_call = [{"archive": {"format": "json_array"}}, {"mapping": "root.instances = this"}]
    shared_out = [{"mapping": "root = this.predictions"}, {"unarchive": {"format": "json_array"}}]
    calls = [*as_one_call, _call(url), *shared_out]
    branch = {"request_map": "root = this.features", "processors": calls, "result_map": "root.score = this"}
    return _command(rig, topic, [{"branch": branch}], batch=64, threads=8)


def _call(url: str, *, parallel: bool = False) -> dict[str, Any]:
    return {"http": {"url": url, "verb": "POST", "headers": {"Content-Type": "application/json"}, "parallel": parallel}}


def _command(rig: Rig, topic: str, processors: list[Any], *, batch: int, threads: int) -> Command:
    built = program()

    def command(group: str, results: str) -> list[str]:
        brokers = {"seed_brokers": [rig.bootstrap]}
        source = {"topics": [topic], "consumer_group": group, "batching": {"count": batch, "period": "1s"}}
        headers = {"include_prefixes": ["inferbus-"]}
        sink = {"topic": results, "key": "${! @kafka_key }", "metadata": headers, "compression": "none"}
        config = {
            "http": {"enabled": False},
            "logger": {"level": "ERROR"},
            "input": {"kafka_franz": brokers | source | {"checkpoint_limit": 4096}},
            "pipeline": {"threads": threads, "processors": processors},
            "output": {"kafka_franz": brokers | sink | {"max_in_flight": 64}},
        }
        (path := rig.folder / f"{group}.bento.json").write_text(json.dumps(config))
        return [str(built), "-c", str(path)]

    return command

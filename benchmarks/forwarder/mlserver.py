"""Real MLServer: behind inferbus, in its own Kafka mode, and called directly."""

import asyncio
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import httpx
import psutil
import uvloop

from benchmarks.forwarder.report import Score, compare, ratios
from benchmarks.rig import Rig, Run, measure, tools_of, wait_until
from inferbus.runtime.processes import free_port
from inferbus_schemas.protos.v2_pb2 import InferRequest, Tensor

MODELS = Path(__file__).parents[2] / "tests/servers/mlserver_models"
FLOWER = json.dumps(
    {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [5.1, 3.5, 1.4, 0.2]}]}
).encode()
PIXELS = Tensor(name="x", datatype="FP32", shape=[1, 3 * 224 * 224])
IMAGE = InferRequest(model_name="sum", tensors=[PIXELS], raw=[b"\1\2\3\77" * 3 * 224 * 224]).SerializeToString()


@contextmanager
def mlserver(rig: Rig, model: dict[str, Any], **settings: object) -> Iterator[tuple[psutil.Process, int, int]]:
    """In one process, with no access log. Gives its HTTP and gRPC ports too."""
    folder, http, rpc = Path(shutil.copytree(MODELS, rig.folder / rig.new_name())), free_port(), free_port()
    ports = {"host": "127.0.0.1", "http_port": http, "grpc_port": rpc, "metrics_endpoint": None}
    (folder / "settings.json").write_text(json.dumps(ports | {"parallel_workers": 0, "debug": False} | settings))
    iris = folder / "iris/model-settings.json"
    iris.write_text(json.dumps(json.loads(iris.read_text()) | model))
    logs = {"version": 1, "disable_existing_loggers": False, "loggers": {"mlserver": {"level": "ERROR"}}}
    env = os.environ | {"PYTHONPATH": str(folder), "MLSERVER_LOGGING_SETTINGS": json.dumps(logs)}

    def is_ready() -> bool:
        with suppress(httpx.HTTPError):
            return all(
                httpx.get(f"http://127.0.0.1:{http}/v2/models/{name}/ready").is_success for name in ("iris", "sum")
            )
        return False

    command = str(tools_of("mlserver") / "mlserver"), "start", "."
    with rig.running(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        wait_until(is_ready)
        yield server, http, rpc


def scikit_learn(rig: Rig, runs: int) -> list[Score]:
    topic = rig.backlog(100_000, value=FLOWER)
    with mlserver(rig, {}) as (_, http, _):
        flags = "--protocol=v2", "--model=iris", "--concurrency=4", "--max-batch=512"
        workers = {
            "inferbus in front of MLServer": partial(
                rig.meter, rig.forwarder(topic, f"http://127.0.0.1:{http}", *flags), 100_000
            ),
            **{f"MLServer's Kafka mode, batches of {size}": partial(_kafka_mode, rig, size) for size in (64, 512)},
        }
        ours, *theirs = compare("logistic regression", workers, runs).values()
    best = [max(turn, key=lambda run: run.rate) for turn in zip(*theirs, strict=True)]
    return [Score("rate against MLServer's Kafka mode", ratios(ours, best, "rate"), 10, False)]


def _kafka_mode(rig: Rig, batch: int) -> Run:
    (name, results), requests, window = rig.result_topic(), 8_000, 1_000
    rig.create([name])
    kafka = {"kafka_servers": rig.bootstrap, "kafka_topic_input": name, "kafka_topic_output": results}
    send = partial(rig.fill, name, partitions=1, value=FLOWER, headers={"mlserver-model": "iris"})
    with mlserver(rig, {"max_batch_size": batch, "max_batch_time": 0.01}, kafka_enabled=True, **kafka) as (server, *_):
        while not rig.written(results):  # it reads only what comes after it has found the topic's end
            send(1)
            time.sleep(0.2)
        sent = 0

        def keep_fed() -> int:
            """It starts a task for all that it can fetch, so a whole backlog at once would slow it down."""
            nonlocal sent
            while sent - (done := rig.written(results)) < window:
                send(window // 2)
                sent += window // 2
            return done

        return measure(server, keep_fed, requests)


def images(rig: Rig, runs: int) -> list[Score]:
    requests, (topic, _) = 600, rig.result_topic()
    rig.create([topic])
    rig.fill(topic, requests, 1, IMAGE, {"content-type": "application/x-protobuf"})
    with mlserver(rig, {}) as (_, _, rpc):
        ours = rig.forwarder(topic, f"grpc://127.0.0.1:{rpc}", "--protocol=v2", "--model=sum", "--concurrency=8")
        workers: dict[str, Callable[[], Run]] = {
            "called directly": lambda: uvloop.run(_call_directly(rpc, requests)),
            "through Kafka and inferbus": partial(rig.meter, ours, requests),
        }
        direct, through = compare("600 KB tensors over gRPC", workers, runs).values()
    return [
        Score("600 KB tensors, rate against direct calls", ratios(through, direct, "rate"), 0.8, False),
        Score("600 KB tensors, CPU against direct calls", ratios(through, direct, "cpu_us"), 2.2, True),
    ]


async def _call_directly(port: int, requests: int) -> Run:
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        infer: Any = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        await infer(IMAGE)
        left, started, cpu = iter(range(requests)), time.monotonic(), time.process_time()

        async def work() -> None:
            for _ in left:
                await infer(IMAGE)

        await asyncio.gather(*(work() for _ in range(8)))
        return Run((time.process_time() - cpu) / requests * 1e6, requests / (time.monotonic() - started), 0)

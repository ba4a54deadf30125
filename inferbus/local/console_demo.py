"""A model, a pipeline and the gateway, kept running with traffic, so that the console has something to show."""

import json
import math
import time
from contextlib import ExitStack
from itertools import count
from typing import Any

from inferbus.client import Client
from inferbus.config import Config
from inferbus.local.demo import NAME, console, set_the_scene
from inferbus.runtime.processes import Children, environment_without_settings, free_port, is_listening

PIPELINE = "second-opinion-demo"
TICK = 0.1


def run_console_demo(bootstrap: str | None, port: int) -> None:
    with ExitStack() as stack:
        folder, bootstrap, url, servers = set_the_scene(stack, bootstrap)
        port = port if port and not is_listening(port) else free_port()
        config = _config(bootstrap, url, port)
        (folder / "inferbus.yaml").write_text(json.dumps(config))
        services = stack.enter_context(Children(grace=15))
        services.start_inferbus("inferbus up", "up", cwd=folder, env=environment_without_settings())
        client = stack.enter_context(Client(config=Config.model_validate(config)))  # as they do, it ignores variables

        from inferbus.local.digits import split_digits

        images = split_digits().held_out_images
        while not is_listening(port):
            services.check()
            time.sleep(TICK)
        console.print(
            f"\nThe console is at http://127.0.0.1:{port}/ until you press Ctrl-C. To call a model over HTTP:\n"
        )
        body = json.dumps({"instances": images[:1].tolist()}, separators=(",", ":"))
        console.print(f"  curl 'http://127.0.0.1:{port}/models/{NAME}/requests?wait=5s' -d '{body}'\n")
        for tick in count():
            servers.check()
            services.check()
            _send_some(client, images, tick)
            time.sleep(TICK)


def _send_some(client: Client, images: Any, tick: int) -> None:
    """The traffic rises and falls, and now and then a request is bad."""
    for number in range(round(3 + 2 * math.sin(tick / 25))):
        image = images[(5 * tick + number) % len(images)][None]
        client.send(NAME, image, queue="bulk" if number > 1 else None)
    client.send(PIPELINE, {"instances": image})
    if tick % 70 == 0:
        client.send(NAME, {"instances": [[tick, 2, 3]]} if tick % 140 else {"pixels": image})


def _config(bootstrap: str, url: str, port: int) -> dict[str, Any]:
    """Every step calls the same classifier, since the demo is about what lies between them."""
    step = {"url": url, "protocol": "v1", "model": "digits", "concurrency": 4, "max_batch": 64, "drain_timeout": "1s"}
    model = step | {"queues": {"bulk": {"priority": -1}}, "variants": {"v2": {"share": "10%"}}}
    branches = [{"name": name, "model": step["model"]} for name in ("left", "right")]
    panel = {key: step[key] for key in step if key != "model"} | {
        "name": "review",
        "input": "request",
        "parallel": branches,
    }
    return {
        "kafka": {"bootstrap": bootstrap, "partitions": 1},
        "log": {"level": "error"},
        "gateway": {"port": port},
        "models": {NAME: model},
        "pipelines": {PIPELINE: {"stages": [step | {"name": "read"}, panel]}},
    }

"""The main job from end to end: Kafka, a model server, a forwarder and a client."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import track

from inferbus.client import Client
from inferbus.config import Config, KafkaSettings
from inferbus.errors import InferbusError, ResultTimeout, missing_extra
from inferbus.local.broker import KAFKA_VERSION, EmbeddedKafka
from inferbus.runtime.processes import Children, environment_without_settings, free_port

NAME = "digits-demo"
NEXT_STEPS = """\
To put your own model behind Kafka, run each of these in a terminal:

  inferbus kafka
  inferbus forwarder mine --url http://127.0.0.1:8080/predict
  inferbus send mine '{"instances": [[1, 2, 3]]}'

For KServe, MLServer or Triton, give the server's address with --protocol v1 or v2,
and --max-batch 64 to merge requests. To serve a Python function, follow docs/tutorial.md.

To watch models in a browser, run `inferbus demo --console`."""

console = Console(highlight=False, markup=False, soft_wrap=True)


class Setting(NamedTuple):
    folder: Path
    bootstrap: str
    url: str  # of the classifier
    servers: Children


def set_the_scene(stack: ExitStack, bootstrap: str | None) -> Setting:
    """Starts the model's server, and Kafka unless there is one."""
    if not find_spec("sklearn"):
        raise missing_extra("the demo", "local")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inferbus-demo-")))
    servers = stack.enter_context(Children(grace=2))
    port = free_port()
    model = sys.executable, "-P", "-m", "inferbus.local.digits", str(port)
    servers.start("the model server", *model, stdout=subprocess.DEVNULL)
    if not bootstrap:
        console.print(f"Starting Apache Kafka {KAFKA_VERSION}, a digit classifier and a forwarder…")
        broker = stack.enter_context(EmbeddedKafka(folder / "kafka"))
        stack.callback(broker.kill)  # its data is about to be deleted
        bootstrap = broker.bootstrap
    return Setting(folder, bootstrap, f"http://127.0.0.1:{port}", servers)


def run_demo(bootstrap: str | None) -> None:
    with ExitStack() as stack:
        folder, bootstrap, url, servers = set_the_scene(stack, bootstrap)
        services = stack.enter_context(Children(grace=10))
        services.start_inferbus(
            "the forwarder",
            *("forwarder", NAME, f"--bootstrap={bootstrap}", f"--url={url}", "--model=digits"),
            *("--protocol=v1", "--concurrency=4", "--max-batch=64", "--log-level=error"),
            # Away from the user's own config file and variables.
            cwd=folder,
            env=environment_without_settings(),
        )
        client = stack.enter_context(Client(config=Config(kafka=KafkaSettings(bootstrap=bootstrap))))
        try:
            _classify(client)
        except ResultTimeout:
            servers.check()
            services.check()
            raise
    console.print(NEXT_STEPS)


def _classify(client: Client) -> None:
    from inferbus.local.digits import split_digits

    _, images, _, labels = split_digits()
    client.infer(NAME, images[:1])  # waits for everything to be up, so that the timing is of the work
    console.print(f"\ninferbus.{NAME}.requests → forwarder → model → inferbus.{NAME}.results\n")
    started = time.perf_counter()
    answers = client.infer_many(NAME, (image[None] for image in images))
    results = list(track(answers, f"{len(images)} held-out images", total=len(images), console=console))
    seconds = time.perf_counter() - started
    if failed := [result.error for result in results if result.error]:
        raise InferbusError(f"{len(failed)} requests failed, the first with: {failed[0].message}")
    right = sum(result.output["predictions"] == [label] for result, label in zip(results, labels, strict=True))
    latencies = statistics.quantiles([result.finished_ms - result.arrival_ms for result in results], n=100)
    calls = sum(1 / result.timings[0].batch_size for result in results)
    _show("accuracy", f"{right / len(results):.1%} ({right} of {len(results)})")
    _show("rate", f"{len(results) / seconds:,.0f} requests a second, merged into {calls:.0f} calls")
    _show("latency", f"p50 {latencies[49]:.0f} ms, p99 {latencies[98]:.0f} ms, from request to result")

    console.print("\nA bad request, with 3 pixels and not 64, gets an outcome too:")
    bad = client.infer(NAME, {"instances": [[1, 2, 3]]})
    _show(bad.status, f"{bad.error.code}: {bad.error.message}" if bad.error else bad.output)
    console.print(f"It also goes to inferbus.{NAME}.dead-letter, for `inferbus replay`.\n")


def _show(label: str, value: Any) -> None:
    console.print(f"  {label:9}", style="bold", end=" ")
    console.print(value)

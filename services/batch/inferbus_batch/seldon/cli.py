"""`inferbus seldon-batch`, with the flags and variables of seldon-batch-processor."""

import time
import uuid
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from inferbus.cli.options import Invocation, command, duration

ISTIO = "istio-ingressgateway.istio-system.svc.cluster.local:80"
DATA_PATH = "/assets/input-data.txt"


def flag(*names: str, variable: str | None = None, among: str | None = None, **options: Any) -> Callable[[Any], Any]:
    if among:
        options |= {"type": click.Choice(among.split()), "default": among.split()[0]}
    variable = variable or names[0].removeprefix("--").replace("-", "_").upper()
    return click.option(*names, envvar=f"SELDON_BATCH_{variable}", show_default=True, show_envvar=True, **options)


@command("seldon-batch")
@flag("--deployment-name", "-d", required=True, help="The SeldonDeployment.")
@flag("--gateway-type", "-g", among="istio ambassador seldon", help="What stands before it.")
@flag("--namespace", "-n", default="default", help="Its namespace.")
@flag("--host", "-h", default=ISTIO, help="The gateway, as host:port.")
@flag("--transport", among="rest grpc", help="How to call.")
@flag("--data-type", "-a", among="data json str raw", help="What a line holds.")
@flag("--payload-type", "-p", among="ndarray tensor tftensor", help="How data is sent.")
@flag("--workers", "-w", type=click.IntRange(1), default=1, help="Calls at once.")
@flag("--retries", "-r", type=click.IntRange(1), default=3, help="Attempts for a line, in all.")
@flag("--input-data-path", "-i", default=DATA_PATH, help="One JSON value a line.")
@flag("--output-data-path", "-o", default=DATA_PATH, help="It must not be the input.")
@flag("--method", "-m", among="predict feedback", help="Feedback needs --data-type raw.")
@flag("--log-level", "-l", "verbosity", among="info debug warning error", help="Accepted for compatibility.")
@flag("--benchmark", "-b", is_flag=True, help="Print the time taken.")
@flag("--batch-id", "-u", variable="ID", help="Tags every line. Unset means a new UUID.")
@flag(
    "--batch-size", "-s", variable="SIZE", type=click.IntRange(1), default=1, help="Lines in a call, for data and raw."
)
@flag(
    "--batch-interval",
    variable="MIN_INTERVAL",
    type=click.FloatRange(0),
    default=0,
    help="Least seconds between a worker's calls.",
)
@flag("--use-ssl", type=bool, default=False, is_flag=False, help="Use TLS.")
@flag("--call-credentials-token", default="", help="Sent as X-Auth-Token. It turns TLS on.")
@flag("--ssl-verify", type=bool, default=True, is_flag=False, help="Check the certificate.")
@click.option("-t", "either", multiple=True, metavar="VALUE", help="--transport or --batch-interval, by its value.")
@click.option("--encoding", help="The input's, such as cp1252. UTF-8 and UTF-16 need no mention.")
@click.option(
    "--stall-timeout",
    type=duration,
    default="6m",
    show_default=True,
    help="Fail the rest after so long with no result.",
)
def seldon_batch(invocation: Invocation, either: list[str], **flags: Any) -> None:
    """Stand in for seldon-batch-processor.

    It starts its own forwarder, and its own Kafka if no bootstrap is set.
    """
    from inferbus_batch.seldon.lines import Requests
    from inferbus_batch.seldon.process import Server, process

    for value in either:
        if value in ("rest", "grpc"):
            flags["transport"] = value
        else:
            flags["batch_interval"] = max(0, click.FLOAT(value))
    if flags["method"] == "feedback" and flags["data_type"] != "raw":
        raise click.UsageError("--method feedback needs --data-type raw")
    if flags["batch_size"] > 1 and flags["data_type"] not in ("data", "raw"):
        raise click.UsageError("a --batch-size above 1 needs --data-type data or raw")
    flags["batch_id"] = flags["batch_id"] or str(uuid.uuid4())
    server = Server(**{field.name: flags[field.name] for field in fields(Server)})
    requests = Requests(**{field.name: flags[field.name] for field in fields(Requests)})
    started, paths = time.monotonic(), (flags["input_data_path"], flags["output_data_path"])
    process(invocation.config(), server, requests, *paths, flags["encoding"], flags["stall_timeout"])
    if flags["benchmark"]:
        click.echo(f"Elapsed time: {time.monotonic() - started:.3f}", err=True)

"""`inferbus reloader` and `inferbus discover`."""

from contextlib import suppress
from pathlib import Path

import click

from inferbus.cli.options import Invocation, command, duration
from inferbus.errors import missing_extra
from inferbus_reloader.stubs import skip_tensorflow


@command()
@click.option(
    "--http-port", envvar="INFERBUS_HTTP_PORT", help="Serve /metrics, /healthz and /readyz here. 0 picks a free port."
)
def reloader(invocation: Invocation, http_port: str | None) -> None:
    """Keep TensorFlow Serving fleets in step.

    Its other settings are under `reloader` in the config file.
    """
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging

    if http_port:
        invocation.assignments = [*invocation.assignments, f"reloader.http_port={http_port}"]
    config = invocation.config()
    skip_tensorflow()
    try:
        from inferbus_reloader.service import run_reloader
    except ModuleNotFoundError:
        raise missing_extra("the reloader", "reloader") from None
    set_up_logging(config.log, "reloader")
    run(run_reloader(config))


@command()
@click.option("--hosts-file", type=click.Path(path_type=Path), help="Lines of `tfs-TEAM-PROJECT address address …`.")
@click.option("--dns", multiple=True, metavar="FLEET=NAME", help="SRV records, or else address records.")
@click.option("--kubernetes", multiple=True, metavar="FLEET=NAMESPACE/SERVICE", help="A Service's EndpointSlices.")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=8500, show_default=True, help="The gRPC port, where none is found."
)
@click.option("--nameserver", metavar="IP[:PORT]", help="Unset means the system's.")
@click.option("--kubernetes-url", help="The API server, such as `kubectl proxy` gives. Unset means the cluster's own.")
@click.option("--interval", type=duration, default="5s", show_default=True, help="Time between lookups.")
@click.option("--once", is_flag=True, help="Look once, and fail if a lookup does.")
def discover(
    invocation: Invocation,
    hosts_file: Path | None,
    dns: list[str],
    kubernetes: list[str],
    port: int,
    nameserver: str | None,
    kubernetes_url: str | None,
    interval: float,
    once: bool,
) -> None:
    """Announce replicas as they come and go."""
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging
    from inferbus_reloader.discovery import sources
    from inferbus_reloader.discovery.announce import announce

    if malformed := [given for given in (*dns, *kubernetes) if "=" not in given]:
        raise click.UsageError(f"write {malformed[0]} as FLEET={malformed[0]}")
    found: list[sources.ReplicaSource] = [sources.HostsFile(hosts_file, port)] if hosts_file else []
    found += [sources.Dns(fleet, name, port, nameserver) for fleet, _, name in (given.partition("=") for given in dns)]
    found += [
        sources.Kubernetes(fleet, name, port, kubernetes_url)
        for fleet, _, name in (given.partition("=") for given in kubernetes)
    ]
    if not found:
        raise click.UsageError("give --hosts-file, --dns or --kubernetes")
    config = invocation.config()
    set_up_logging(config.log, "discover")
    with suppress(KeyboardInterrupt):
        run(announce(config.kafka, found, None if once else max(interval, 0.01)))

"""`inferbus reloader` and `inferbus discover`."""

from contextlib import suppress
from pathlib import Path

import click

from inferbus.cli.options import Invocation, command, duration
from inferbus.errors import missing_extra
from inferbus_reloader.stubs import skip_tensorflow

_USUAL_PORTS = {"tfserving": 8500, "triton": 8000, "mlserver": 8080}  # gRPC for the first, and HTTP for the others


@command()
@click.option(
    "--http-port", envvar="INFERBUS_HTTP_PORT", help="Serve /metrics, /healthz and /readyz here. 0 picks a free port."
)
def reloader(invocation: Invocation, http_port: str | None) -> None:
    """Keep fleets of model servers in step.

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
    "--port",
    type=click.IntRange(1, 65535),
    help="The port, where none is found. Unset means 8500, or 8000 for Triton and 8080 for MLServer.",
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
    port: int | None,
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
    if not (hosts_file or dns or kubernetes):
        raise click.UsageError("give --hosts-file, --dns or --kubernetes")
    config = invocation.config()
    server_of = config.reloader.server_of

    def port_of(fleet: str) -> int:
        return port or _USUAL_PORTS[server_of(fleet)]

    found: list[sources.ReplicaSource] = []
    if hosts_file:
        found.append(
            sources.HostsFile(hosts_file, port_of(""), {each: port_of(each) for each in config.reloader.fleets})
        )
    for fleet, _, name in (given.partition("=") for given in dns):
        found.append(sources.Dns(fleet, name, port_of(fleet), nameserver))
    for fleet, _, name in (given.partition("=") for given in kubernetes):
        port_name = "grpc" if server_of(fleet) == "tfserving" else "http"
        found.append(sources.Kubernetes(fleet, name, port_of(fleet), kubernetes_url, port_name))
    set_up_logging(config.log, "discover")
    with suppress(KeyboardInterrupt):
        run(announce(config.kafka, found, None if once else max(interval, 0.01)))

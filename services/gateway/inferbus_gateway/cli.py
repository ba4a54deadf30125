"""`inferbus gateway`."""

import click

from inferbus.cli.options import Invocation, command


@command()
@click.option("--port", help="Where the API and the console are served.  [default: 8700]")
@click.option("--host", help="The address to listen on. Any but loopback needs --tokens-file or --no-auth.")
@click.option("--tokens-file", metavar="FILE", help="A YAML file of bearer tokens.")
@click.option("--no-auth", is_flag=True, help="Let anyone who can reach it do anything.")
@click.option("--http-port", envvar="INFERBUS_HTTP_PORT", help="Also serve /metrics, /healthz and /readyz here.")
def gateway(invocation: Invocation, **flags: str | bool | None) -> None:
    """Serve every model over HTTP, with a console.

    Its other settings are under `gateway` in the config file.
    """
    from inferbus.config.watch import ConfigWatcher
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging
    from inferbus_gateway.service import run_gateway

    given = [f"gateway.{name}={value}" for name, value in flags.items() if value]
    invocation.assignments = [*invocation.assignments, *given]
    watcher = ConfigWatcher(invocation.file, invocation.config)
    set_up_logging(watcher.snapshot.config.log, "gateway")
    run(run_gateway(watcher))

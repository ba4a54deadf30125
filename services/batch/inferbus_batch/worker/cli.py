"""`inferbus batch-worker`."""

import click

from inferbus.cli.options import Invocation, command


@command("batch-worker")
@click.option("--http-port", envvar="INFERBUS_HTTP_PORT", help="Serve /metrics, /healthz and /readyz here.")
def batch_worker(invocation: Invocation, http_port: str | None) -> None:
    """Run the jobs that are sent to the gateway's /v1/batches.

    It needs the same payloads.store as the gateway. Several workers share the jobs, and any of them
    may be stopped at any time. Its other settings are under `batches` in the config file.
    """
    from inferbus.config.watch import ConfigWatcher
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging
    from inferbus_batch.worker.service import run_worker

    if http_port:
        invocation.assignments = [*invocation.assignments, f"batches.http_port={http_port}"]
    watcher = ConfigWatcher(invocation.file, invocation.config)
    set_up_logging(watcher.snapshot.config.log, "batch-worker")
    run(run_worker(watcher))

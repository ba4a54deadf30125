"""`inferbus forwarder`."""

import sys

import click

from inferbus.cli.options import FORWARDER_FLAGS, Invocation, command


@command(model_flags=FORWARDER_FLAGS)
@click.argument("name")
@click.option("--process", hidden=True, help="Which of several processes this is, for the log.")
def forwarder(invocation: Invocation, name: str, process: str | None) -> None:
    """Send a topic's requests to a model server or a function.

    Reads inferbus.NAME.requests and writes every outcome to inferbus.NAME.results. Each flag is
    also a key under models.NAME in the config file, and --set reaches the other keys.
    """
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging

    config = invocation.config_for_model(name)
    set_up_logging(config.log, f"forwarder {name}{f' #{process}' if process else ''}")
    if config.models[name].processes > 1:
        from inferbus.config.steps import forwarder_step
        from inferbus.service.processes import run_processes

        run(run_processes(forwarder_step(config, name), sys.argv[1:]))
    else:
        from inferbus_forwarder.service import run_forwarder

        run(run_forwarder(config, name))


@command(model_flags=("url", "model"))
@click.argument("name")
def unregister(invocation: Invocation, name: str) -> None:
    """Remove a model from its TorchServe.

    A running forwarder then lets requests wait, and registers the model again only when it or the
    server restarts.
    """
    from inferbus.protocols.base import Target
    from inferbus.protocols.torchserve.management import Management
    from inferbus.runtime.loop import run

    settings = invocation.config_for_model(name).models[name]
    target = Target(settings.model or name, settings.version, "predict")

    async def remove() -> None:
        management = Management(target, settings)
        try:
            await management.unregister()
        finally:
            await management.close()

    run(remove())
    click.echo(f"Unregistered {target.model}.")

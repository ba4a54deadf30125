"""`inferbus forwarder`."""

import sys

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import FORWARDER_FLAGS, Invocation, command
from inferbus.errors import BadUsage


@command(model_flags=FORWARDER_FLAGS)
@click.argument("name", shell_complete=known_names)
@click.argument("others", nargs=-1, metavar="[NAME]...", shell_complete=known_names)
@click.option("--process", hidden=True, help="Which of several processes this is, for the log.")
def forwarder(invocation: Invocation, name: str, others: tuple[str, ...], process: str | None) -> None:
    """Send a topic's requests to a model server or a function.

    Reads inferbus.NAME.requests and writes every outcome to inferbus.NAME.results. Each flag is
    also a key under models.NAME in the config file, and --set reaches the other keys. With several
    names, one process serves them all, and a flag holds for each.
    """
    from inferbus.config.watch import ConfigWatcher
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging

    names = tuple(dict.fromkeys((name, *others)))
    watcher = ConfigWatcher(invocation.file, invocation.loader_for_models(names))
    config = watcher.snapshot.config
    models = [config.models[each] for each in names if each in config.models]
    has_port = any(model.http_port is not None for model in models)
    for key in ("processes", *("http_port", "http_host") * has_port):
        if len({getattr(model, key) for model in models}) > 1:
            raise BadUsage(f"these models differ in `{key}`; give --{key.replace('_', '-')}, or run them apart")
    label = "forwarder" + f" {name}" * (len(names) == 1) + f" #{process}" * bool(process)
    set_up_logging(config.log, label)
    if models[0].processes > 1:
        from inferbus.config.steps import forwarder_step
        from inferbus.worker.processes import run_processes

        slowest = max(config.models.keys() & names, key=lambda each: config.models[each].stop_timeout)
        run(run_processes(forwarder_step(config, slowest), sys.argv[1:], watcher))
    else:
        from inferbus.worker.host import Host
        from inferbus.worker.run import Surroundings
        from inferbus_forwarder.service import run_forwarder

        host = Host(
            label, watcher, names, lambda config, name, tenant: run_forwarder(config, name, Surroundings(tenant))
        )
        run(host.run(models[0]))


@command(model_flags=("url", "protocol", "model"))
@click.argument("name", shell_complete=known_names)
def unregister(invocation: Invocation, name: str) -> None:
    """Remove a model from its TorchServe.

    A running forwarder then lets requests wait, and registers the model again only when it or the
    server restarts.
    """
    from inferbus.protocols.base import Target
    from inferbus.protocols.torchserve.management import Management
    from inferbus.runtime.loop import run

    settings = invocation.config_for_model(name).models[name]
    if settings.has_workers or not (settings.protocol == "torchserve" or settings.torchserve.management_url):
        raise BadUsage(
            f"{name} is not a TorchServe model, so nothing was called; if TorchServe does serve it, "
            "give its --url and --protocol torchserve"
        )
    target = Target(settings.model or name, settings.version, "predict")

    async def remove() -> None:
        management = Management(target, settings)
        try:
            await management.unregister()
        finally:
            await management.close()

    run(remove())
    click.echo(f"Unregistered {target.model}.")

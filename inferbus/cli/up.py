"""`inferbus up`."""

from contextlib import ExitStack, suppress

import click

from inferbus.cli.options import Invocation, command
from inferbus.errors import ConfigError


@command()
def up(invocation: Invocation) -> None:
    """Run every service in a config file, until Ctrl-C.

    One that dies after a good start is started again, and so is a name whose config changes. Models
    share up to four processes. With no bootstrap set, they use port 9092, where the other commands
    look too. Embedded Kafka is started there if nothing else is. A gateway comes with a batch worker.
    """
    import tempfile
    import time
    from pathlib import Path

    from inferbus.config.watch import INTERVAL, ConfigWatcher
    from inferbus.local.broker import DEFAULT_PORT, EmbeddedKafka
    from inferbus.local.folders import default_data_dir
    from inferbus.local.lineup import Lineup
    from inferbus.runtime.processes import Children, is_listening
    from inferbus.runtime.supervisor import Supervisor
    from inferbus.telemetry.logs import set_up_logging

    watcher, lineup = ConfigWatcher(invocation.file, invocation.config), Lineup()
    config = watcher.snapshot.config
    set_up_logging(config.log, "up")
    services = lineup.follow(config)
    if not services:
        raise ConfigError(
            "there is nothing to run; list `models` or `pipelines` in inferbus.yaml, or name a file with --config"
        )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        watched, settings = [], invocation.as_arguments()
        if not config.kafka.bootstrap:
            settings.append(f"--bootstrap=127.0.0.1:{DEFAULT_PORT}")
            if is_listening(DEFAULT_PORT):
                click.echo(f"Using the Kafka that is already at port {DEFAULT_PORT}.", err=True)
            else:
                broker = stack.enter_context(EmbeddedKafka(default_data_dir(), DEFAULT_PORT))
                click.echo(f"Kafka is ready at {broker.bootstrap}, with its data in {broker.data_dir}.", err=True)
                watched.append(broker.check)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inferbus-up-")))
        children = stack.enter_context(Children(lineup.grace))
        files = [f"--set=batches.folder={config.batches.folder or default_data_dir().with_name('files')}"]
        own = {"gateway": files, "batch-worker": files}
        supervisor, hang_ups = Supervisor(children, folder), 0
        while True:
            supervisor.want({label: [*each, *settings, *own.get(label, ())] for label, each in services.items()})
            for check in (supervisor.check, *watched):
                check()
            time.sleep(INTERVAL)
            if hang_ups < (hang_ups := watcher.hang_ups.count):
                children.hang_up()
            if snapshot := watcher.poll():
                services, children.grace = lineup.follow(snapshot.config), lineup.grace
                before, config = config, snapshot.config
                if config.reloader != before.reloader:  # which does not watch the file itself
                    supervisor.restart("reloader")
                if config.kafka.bootstrap != before.kafka.bootstrap:
                    click.echo("A change of `kafka.bootstrap` needs a full stop.", err=True)

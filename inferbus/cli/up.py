"""`inferbus up`."""

from contextlib import ExitStack, suppress

import click

from inferbus.cli.options import Invocation, command
from inferbus.errors import ConfigError


@command()
def up(invocation: Invocation) -> None:
    """Run every service in a config file, until Ctrl-C.

    One that dies after a good start is started again. Models share up to four processes. With no
    bootstrap set, they use port 9092, where the other commands look too. Embedded Kafka is started
    there if nothing else is.
    """
    from inferbus.config.steps import all_steps, commands_for
    from inferbus.local.broker import DEFAULT_PORT, EmbeddedKafka
    from inferbus.local.folders import default_data_dir
    from inferbus.runtime.processes import Children, is_listening
    from inferbus.runtime.supervisor import supervise

    config = invocation.config()
    steps = list(all_steps(config))
    services = commands_for(steps)
    services |= {each: (each,) for each in ("reloader", "gateway") if each in config.model_fields_set}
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
        children = stack.enter_context(Children(grace=max((step.settings.stop_timeout for step in steps), default=15)))
        supervise(children, {label: [*arguments, *settings] for label, arguments in services.items()}, *watched)

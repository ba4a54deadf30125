"""`inferbus demo`."""

from contextlib import suppress

import click

from inferbus.cli.options import Invocation, command


@command()
@click.option("--console", is_flag=True, help="Keep running with traffic, and serve the console, until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), default=8700, show_default=True, help="The console's port.")
def demo(invocation: Invocation, console: bool, port: int) -> None:
    """Classify handwritten digits through Kafka.

    Starts embedded Kafka (unless --bootstrap is given), a model server and a forwarder, and stops
    them again.
    """
    from inferbus.local.console_demo import run_console_demo
    from inferbus.local.demo import run_demo

    given, _ = invocation.flags.get("bootstrap", (None, ""))
    if console:
        with suppress(KeyboardInterrupt):
            run_console_demo(given, port)
    else:
        run_demo(given)

"""`inferbus kafka`."""

from contextlib import suppress
from pathlib import Path

import click

from inferbus.cli.options import Invocation, command


@command()
@click.option("--port", type=click.IntRange(0, 65535), default=9092, show_default=True, help="0 picks a free port.")
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Where topics are kept.")
def kafka(invocation: Invocation, port: int, data_dir: Path | None) -> None:
    """Run Apache Kafka on this machine, until Ctrl-C.

    One node, on loopback. Its data is kept across restarts, by default in ~/.local/share/inferbus.
    """
    from inferbus.local.broker import EmbeddedKafka
    from inferbus.local.folders import default_data_dir

    with suppress(KeyboardInterrupt), EmbeddedKafka(data_dir or default_data_dir(), port) as broker:
        click.echo(f"Kafka is ready at {broker.bootstrap}, with its data in {broker.data_dir}. Ctrl-C stops it.")
        broker.wait()

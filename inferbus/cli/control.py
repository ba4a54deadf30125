"""What the commands that write to a control topic share."""

import click


def warn(words: str) -> None:
    click.echo(f"Warning: {words}", err=True)

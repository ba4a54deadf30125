"""`inferbus completion`, and the names that it offers."""

from contextlib import suppress

import click
from click.shell_completion import get_completion_class

from inferbus.errors import ConfigError


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes commands, flags and names.

    \b
    To load it, add one line to your shell's start-up file:
      eval "$(inferbus completion bash)"    in ~/.bashrc, for bash 4.4 or newer
      eval "$(inferbus completion zsh)"     in ~/.zshrc, after compinit
      inferbus completion fish | source     in ~/.config/fish/config.fish
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(click.get_current_context().find_root().command, {}, "inferbus", "_INFERBUS_COMPLETE").source())


def known_names(ctx: click.Context, _: click.Parameter, begun: str) -> list[str]:
    """Returns the config file's models and pipelines. Kafka is not asked, so that the shell never waits."""
    from inferbus.config.load import find_file
    from inferbus.config.source import read_file

    with suppress(ConfigError):
        if path := find_file(ctx.params.get("config")):
            sections = [read_file(path).get((section,)) for section in ("models", "pipelines")]
            names = [str(name) for section in sections if isinstance(section, dict) for name in section]
            return [name for name in names if name.startswith(begun)]
    return []

"""The `inferbus` program. Subcommands are entry points, so this package imports no service."""

import logging
import signal
from functools import cached_property
from importlib.metadata import EntryPoints, distribution

import click

from inferbus.errors import BadUsage, InferbusError


class _Program(click.Group):
    @cached_property
    def _entries(self) -> EntryPoints:
        return distribution("inferbus").entry_points.select(group="inferbus.commands")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._entries.names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((entry.load() for entry in self._entries.select(name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BadUsage as error:
            raise click.UsageError(str(error)) from None
        except InferbusError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(130)
        except Exception as error:
            if not type(error).__module__.startswith("aiokafka"):
                raise
            from inferbus.kafka.errors import explain

            raise click.ClickException(explain(error)) from None


@click.group(cls=_Program)
@click.version_option(package_name="inferbus", message="inferbus %(version)s")
def main() -> None:
    """Put model servers behind Kafka. Try `inferbus demo`."""
    # A command that started other processes must get to stop them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("aiokafka").addHandler(logging.NullHandler())

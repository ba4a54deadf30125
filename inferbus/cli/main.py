"""The `inferbus` program. Subcommands are entry points, so this package imports no service."""

import logging
import signal
from difflib import get_close_matches
from functools import cached_property
from importlib.metadata import EntryPoints, distribution

import click

from inferbus.cli.jobs import EXAMPLES, JOBS
from inferbus.errors import BadUsage, InferbusError


def summary(command: click.Command) -> str:
    return command.get_short_help_str(limit=200)


def _with_example(command: click.Command, path: str) -> click.Command:
    command.epilog = f"\b\nExample:\n  {EXAMPLES[path]}"
    for name, each in getattr(command, "commands", {}).items():
        _with_example(each, f"{path} {name}")
    return command


class _Program(click.Group):
    @cached_property
    def _entries(self) -> EntryPoints:
        return distribution("inferbus").entry_points.select(group="inferbus.commands")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._entries.names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((_with_example(entry.load(), cmd_name) for entry in self._entries.select(name=cmd_name)), None)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self._entries.names and not ctx.resilient_parsing:
            for close in get_close_matches(args[0], self._entries.names, 1):
                ctx.fail(f"there is no command {args[0]}; did you mean `{close}`?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._entries.names))
        for job, paths in JOBS.items():
            commands = {path: command for path in paths if (command := self.get_command(ctx, path))}
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), summary(command)) for name, command in commands.items()])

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


@click.group(cls=_Program, epilog="`inferbus COMMAND --help` gives a command's flags and an example.")
@click.version_option(package_name="inferbus", message="inferbus %(version)s")
def main() -> None:
    """Put model servers and Python functions behind Kafka. Try `inferbus demo`."""
    # A command that started other processes must get to stop them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("aiokafka").addHandler(logging.NullHandler())

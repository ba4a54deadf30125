"""`inferbus test`."""

from pathlib import Path

import click

from inferbus.cli.options import PATH, Invocation, command
from inferbus.errors import ConfigError

PATTERN = "*.test.yaml"


@command()
@click.argument("files", nargs=-1, type=PATH, metavar="[FILE]...")
def test(invocation: Invocation, files: tuple[str, ...]) -> None:
    """Try a config on example events and canned answers.

    Each case goes through the real expressions, prompts and emits, with no Kafka and no model. With no FILE,
    every *.test.yaml in this folder is run. The exit status is 1 if a case fails.
    """
    from inferbus.runtime.loop import run
    from inferbus.worker.cases import read_cases, run_case
    from inferbus.worker.sample import printable

    config, paths = invocation.config(), [*map(Path, files)] or sorted(Path().glob(PATTERN))
    if not paths:
        raise ConfigError(f"there is no {PATTERN} in this folder; write one, or name a FILE")
    cases, failed = [case for path in paths for case in read_cases(path)], 0
    for place, case in cases:
        try:
            lines = run(run_case(config, case))
        except ConfigError as error:
            lines = [str(error)]
        failed += bool(lines)
        mark = click.style("FAIL", fg="red", bold=True) if lines else click.style("ok  ", fg="green")
        click.echo("\n     ".join([f"{mark} {place} {printable(case.name)}".rstrip(), *map(printable, lines)]))
    click.echo(f"{len(cases) - failed:,} passed, {failed:,} failed")
    if failed:
        raise SystemExit(1)

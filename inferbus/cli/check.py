"""`inferbus check`."""

import click

from inferbus.cli.options import Invocation, command


@command()
@click.option("--offline", is_flag=True, help="Check only the config, and connect to nothing.")
def check(invocation: Invocation, offline: bool) -> None:
    """Try a config's broker, topics and models.

    Each line that starts with FIX says what is wrong and what to do. The exit status is 1 if
    there is one. No topic is created, and a model is sent nothing but its probe_file.
    """
    from inferbus.client.check import Caution, check_config, check_surroundings
    from inferbus.runtime.loop import run

    config = invocation.config()
    findings = check_config(config)
    if not offline:
        findings += run(check_surroundings(config))
    for finding in findings:
        mark = click.style("ok  ", fg="green") if finding.ok else click.style("FIX ", fg="red", bold=True)
        if isinstance(finding, Caution):
            mark = click.style("note", fg="yellow")
        click.echo(f"{mark} {finding.subject}: {finding.message}")
    if not all(finding.ok for finding in findings):
        raise SystemExit(1)

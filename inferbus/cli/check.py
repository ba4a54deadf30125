"""`inferbus check`."""

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import FORWARDER_FLAGS, Invocation, command


@command(model_flags=FORWARDER_FLAGS)
@click.argument("name", required=False, shell_complete=known_names)
@click.option("--offline", is_flag=True, help="Check only the config, and connect to nothing.")
@click.option(
    "--sample",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Only show NAME's newest N events, each with the body that its model would get.",
)
def check(invocation: Invocation, name: str | None, offline: bool, sample: int | None) -> None:
    """Try a config's broker, topics and models.

    With NAME, only that model or pipeline is tried. Each pipeline is drawn. Each line that starts
    with FIX says what is wrong and what to do, and the exit status is 1 if there is one. No topic
    is created, and a model is sent nothing but its probe_file.
    """
    from inferbus.cli.graph import graph
    from inferbus.config.steps import all_steps
    from inferbus.ops.check import LOAD_PATIENCE, Caution, check_config, check_surroundings
    from inferbus.runtime.loop import run

    if sample and (offline or not name):
        raise click.UsageError("--sample reads NAME's topic, so give a NAME, and leave out --offline")
    config = invocation.config_for_only(name, calls_model=not sample) if name else invocation.config()
    if name and sample:
        from inferbus.worker.sample import show_sample

        raise SystemExit(0 if run(show_sample(config, name, sample, click.echo)) else 1)
    for pipeline in config.pipelines:
        click.echo(f"{graph(config, pipeline)}\n")
    findings = check_config(config)
    if not offline:
        if any(model.has_workers for step in all_steps(config) for model in step.models.values()):
            click.echo(f"Loading the functions, for up to {LOAD_PATIENCE:g}s.", err=True)
        findings += run(check_surroundings(config))
    for finding in findings:
        mark = click.style("ok  ", fg="green") if finding.ok else click.style("FIX ", fg="red", bold=True)
        if isinstance(finding, Caution):
            mark = click.style("note", fg="yellow")
        click.echo(f"{mark} {finding.subject}: {finding.message}")
    if not all(finding.ok for finding in findings):
        raise SystemExit(1)

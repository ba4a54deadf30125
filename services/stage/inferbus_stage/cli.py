"""`inferbus stage`."""

import sys

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command


@command(model_flags=("delivery", "processes", "http_port", "http_host"))
@click.argument("pipeline", shell_complete=known_names)
@click.argument("stage")
@click.option("--process", hidden=True, help="Which of several processes this is, for the log.")
def stage(invocation: Invocation, pipeline: str, stage: str, process: str | None) -> None:
    """Run one stage of a pipeline.

    The pipeline is described under `pipelines` in the config file. --set reaches this stage's keys.
    """
    from inferbus.config.steps import stage_step
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging

    config, index = invocation.config_for_stage(pipeline, stage)
    set_up_logging(config.log, f"stage {pipeline}/{stage}{f' #{process}' if process else ''}")
    if (step := stage_step(config, pipeline, index)).processes > 1:
        from inferbus.worker.processes import run_processes

        run(run_processes(step, sys.argv[1:]))
    else:
        from inferbus_stage.service import run_stage

        run(run_stage(config, pipeline, index))

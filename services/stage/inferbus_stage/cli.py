"""`inferbus stage`."""

import click

from inferbus.cli.options import Invocation, command


@command(model_flags=("delivery", "http_port", "http_host"))
@click.argument("pipeline")
@click.argument("stage")
def stage(invocation: Invocation, pipeline: str, stage: str) -> None:
    """Run one stage of a pipeline.

    The pipeline is described under `pipelines` in the config file. --set reaches this stage's keys.
    """
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging
    from inferbus_stage.service import run_stage

    config, index = invocation.config_for_stage(pipeline, stage)
    set_up_logging(config.log, f"stage {pipeline}/{stage}")
    run(run_stage(config, pipeline, index))

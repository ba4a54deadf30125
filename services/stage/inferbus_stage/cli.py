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
    from inferbus.config.watch import ConfigWatcher
    from inferbus.runtime.loop import run
    from inferbus.telemetry.logs import set_up_logging

    watcher = ConfigWatcher(invocation.file, invocation.loader_for_stage(pipeline, stage))
    config, label = watcher.snapshot.config, f"stage {pipeline}/{stage}{f' #{process}' if process else ''}"
    set_up_logging(config.log, label)
    if (step := stage_step(config, pipeline, config.pipelines[pipeline].index_of(stage))).processes > 1:
        from inferbus.worker.processes import run_processes

        run(run_processes(step, sys.argv[1:], watcher))
        return
    from inferbus.config import Config
    from inferbus.worker.host import Host, Tenant
    from inferbus.worker.run import Surroundings
    from inferbus_stage.service import run_stage

    async def serve(config: Config, name: str, tenant: Tenant) -> None:
        await run_stage(config, name, config.pipelines[name].index_of(stage), Surroundings(tenant))

    run(Host(label, watcher, [pipeline], serve).run(step.settings))

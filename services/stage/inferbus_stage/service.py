"""Puts a stage together from the shared engine."""

import asyncio
import logging

from inferbus.config import Config
from inferbus.config.steps import stage_step
from inferbus.engine.route import Route
from inferbus.flow.flow import Flow
from inferbus.kafka.connect import open_admin, open_producer
from inferbus.kafka.reader import open_reader
from inferbus.kafka.writer import Writer
from inferbus.protocols import make_protocol
from inferbus.service.run import open_engine, serve
from inferbus_stage import reports
from inferbus_stage.clocks import ClockWatch
from inferbus_stage.policy import POLICIES
from inferbus_stage.records import StageIntake, StageOutlet

log = logging.getLogger(__name__)


async def run_stage(config: Config, name: str, index: int) -> None:
    pipeline, topics, kafka = config.pipelines[name], config.topics(name), config.kafka
    stage, later = pipeline.stages[index], pipeline.stages[index + 1 :]
    flow, protocol = Flow(name, pipeline), make_protocol(stage.name, stage)
    policy = POLICIES[stage.drop or pipeline.drop]([each.name for each in later if not each.when])
    clocks = ClockWatch(name, stage.name, pipeline.max_clock_skew)
    route = Route(
        StageIntake(protocol, topics, pipeline, index, flow, clocks),
        StageOutlet(name, topics, pipeline, index, flow, policy),
        policy,
    )
    step = stage_step(config, name, index)

    log.info("stage %d of %d: %s → %s (%s)", index + 1, len(pipeline.stages), step.reads, stage.url, stage.protocol)
    async with (
        open_engine(config, step, protocol, route) as engine,
        open_admin(kafka) as admin,
        open_producer(kafka) as producer,
        open_reader(admin, kafka, topics.latency) as reader,
        asyncio.TaskGroup() as tasks,
    ):
        heard = await reader.stream(from_beginning=False, follow=True)
        exchange = (
            reports.tell(Writer(producer), topics.latency, pipeline, index, policy),
            reports.listen(heard, policy, clocks),
        )
        running = [tasks.create_task(part) for part in exchange]
        await serve(stage, engine)
        for task in running:
            task.cancel()

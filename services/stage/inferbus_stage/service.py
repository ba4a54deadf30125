"""Puts a stage together: an engine, and its exchange of reports with the other stages."""

import logging

from inferbus.config import Config
from inferbus.config.steps import stage_step
from inferbus.kafka.connect import open_admin
from inferbus.kafka.reader import open_reader
from inferbus.protocols import make_protocol
from inferbus.protocols.base import ModelProtocol
from inferbus.service.handlers import native_format
from inferbus.service.steps import serving
from inferbus.service.wiring import Parts, step_parts
from inferbus_stage import reports
from inferbus_stage.clocks import ClockWatch
from inferbus_stage.policy import POLICIES, Late
from inferbus_stage.waste import WasteMeter

log = logging.getLogger(__name__)


def stage_parts(config: Config, name: str, index: int, protocol: ModelProtocol) -> tuple[Parts, Late, ClockWatch]:
    """Also gives the two parts that the other stages' reports are for."""
    pipeline, step = config.pipelines[name], stage_step(config, name, index)
    stage, *later = pipeline.stages[index:]
    policy = POLICIES[stage.drop or pipeline.drop]([each.name for each in later if not each.when])
    native, clocks = native_format(config, step), ClockWatch(name, stage.name, pipeline.max_clock_skew)
    observers = clocks, WasteMeter(native)
    return step_parts(config, step, protocol, observers=observers, deadlines=policy), policy, clocks


async def run_stage(config: Config, name: str, index: int) -> None:
    pipeline, latency_topic = config.pipelines[name], config.topics(name).latency
    step, count = stage_step(config, name, index), len(pipeline.stages)
    protocol = make_protocol(step.stage, step.settings)
    parts, policy, clocks = stage_parts(config, name, index, protocol)

    log.info("stage %d of %d: %s → %s", index + 1, count, ", ".join(parts.topics), step.settings.answerer)
    async with serving(config, step, protocol, parts, calls_hooks=index == count - 1) as (service, writer):
        admin = await service.enter(open_admin(config.kafka))
        reader = await service.enter(open_reader(admin, config.kafka, latency_topic))
        service.add_task(reports.listen(await reader.stream(from_beginning=False, follow=True), policy, clocks))
        service.add_task(reports.tell(writer, latency_topic, pipeline, index, policy))

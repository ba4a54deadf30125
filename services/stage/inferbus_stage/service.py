"""Puts a stage together: an engine, and its exchange of reports with the other stages."""

import logging
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from inferbus.client.backlog import count_lag
from inferbus.config import Config
from inferbus.config.steps import stage_step
from inferbus.kafka.connect import at_start, open_admin
from inferbus.kafka.reader import Reader, open_reader
from inferbus.protocols import protocols_of
from inferbus.protocols.base import ModelProtocol
from inferbus.service.handlers import native_format
from inferbus.service.steps import serving
from inferbus.service.wiring import Parts, step_parts
from inferbus_stage import reports
from inferbus_stage.clocks import ClockWatch
from inferbus_stage.lag import LagLimit
from inferbus_stage.pace import Pace
from inferbus_stage.waste import WasteMeter

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    parts: Parts
    pace: Pace
    clocks: ClockWatch
    limit: LagLimit | None
    next_stages: dict[str, tuple[str, str]]  # by topic, each with its queue


def make_stage(config: Config, name: str, index: int, protocols: Mapping[str, ModelProtocol]) -> Stage:
    pipeline, step = config.pipelines[name], stage_step(config, name, index)
    pace, clocks = Pace(pipeline, index, secrets.token_hex(4)), ClockWatch(name, step.stage, pipeline.max_clock_skew)
    topics = config.topics(name)
    next_stages = {
        topic: (each.name, queue)
        for each in pipeline.next_after(index)
        for topic, queue in topics.of_queues(topics.stage(each.name)).items()
    }
    most = pipeline.stages[index].max_lag or pipeline.max_lag
    limit = LagLimit(name, step.stage, most, next_stages) if most and next_stages else None
    observers = clocks, WasteMeter(native_format(config, step)), *([limit] if limit else [])
    parts = step_parts(config, step, protocols, observers=observers, policy=pace)
    return Stage(parts, pace, clocks, limit, next_stages)


async def run_stage(config: Config, name: str, index: int) -> None:
    topics, step, count = config.topics(name), stage_step(config, name, index), len(config.pipelines[name].stages)
    protocols = protocols_of(step)
    parts, pace, clocks, limit, next_stages = make_stage(config, name, index, protocols)

    log.info("stage %d of %d: %s → %s", index + 1, count, ", ".join(step.inputs), step.settings.answerer)
    async with serving(config, step, parts, protocols, calls_hooks=index == count - 1) as (service, writer):
        admin = await service.enter(open_admin(config.kafka))

        async def reader_of(topic: str) -> Reader:
            return await at_start(config.kafka, lambda: service.enter(open_reader(admin, config.kafka, topic)))

        reader = await reader_of(topics.latency)
        heard = await at_start(config.kafka, lambda: reader.stream(from_beginning=False, follow=True))
        service.add_task(reports.listen(heard, pace, clocks))
        service.add_task(reports.tell(writer, topics.latency, pace, service.main.count_unread))
        if limit:
            readers = {topic: await reader_of(topic) for topic in next_stages}

            async def lag_of(topic: str) -> int:
                return await count_lag(admin, readers[topic], topics.of_stage(next_stages[topic][0])[1])

            service.main.engine.hold_back(topics.queues)  # until it has looked
            service.main.remarks.append(limit.remark)
            service.add_task(limit.run(lag_of, service.main.engine.hold_back))

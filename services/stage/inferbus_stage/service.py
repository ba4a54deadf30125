"""Puts a stage together: an engine, and its exchange of reports with the other stages."""

import logging
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from inferbus.config import Config
from inferbus.config.steps import stage_step
from inferbus.protocols.base import ModelProtocol
from inferbus.worker.assembly import Parts
from inferbus.worker.handlers import native_format
from inferbus.worker.run import Surroundings, serving
from inferbus.worker.wiring import step_parts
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


async def run_stage(config: Config, name: str, index: int, surroundings: Surroundings) -> None:
    topics, step, count = config.topics(name), stage_step(config, name, index), len(config.pipelines[name].stages)
    protocols = surroundings.protocols_of(step)
    parts, pace, clocks, limit, next_stages = make_stage(config, name, index, protocols)

    log.info("stage %d of %d: %s → %s", index + 1, count, ", ".join(step.inputs), step.settings.answerer)
    async with serving(config, step, parts, protocols, surroundings, calls_hooks=index == count - 1) as service:
        main, cluster, add_task = service.main, service.cluster, service.lifetime.add_task
        add_task(reports.listen(await cluster.follow(topics.latency), pace, clocks))
        add_task(reports.tell(main.writer, topics.latency, pace, main.count_unread))
        if limit:
            groups = {topic: topics.of_stage(stage)[1] for topic, (stage, _) in next_stages.items()}
            lags = {topic: await cluster.lag_meter(topic, group) for topic, group in groups.items()}
            main.engine.hold_back(topics.queues)  # until it has looked
            main.remarks.append(limit.remark)
            add_task(limit.run(lambda topic: lags[topic](), main.engine.hold_back))

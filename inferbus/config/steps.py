"""A step is a forwarder or a stage: one engine's settings, with its place in Kafka."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from inferbus.config import Config, StepSettings
from inferbus.config.pipeline import StageSettings

ROOM_FOR_BOTH_BODIES = {"max.message.bytes": str(16 * 2**20)}
# inferbus reads `partitions` itself, and does not pass it on to Kafka.
CONTROL_CONFIG = {"partitions": "1", "cleanup.policy": "compact", "segment.ms": "3600000"}
_SHORT_LIVED = {"retention.ms": "3600000", "segment.ms": "3600000"}


class Step(NamedTuple):
    model: str  # or pipeline
    stage: str  # a forwarder's is its model's name
    settings: StepSettings
    reads: str
    group: str
    writes: tuple[str, ...] = ()
    topic_configs: Mapping[str, Mapping[str, str]] = {}  # for those that are not created with the broker's defaults

    @property
    def command(self) -> tuple[str, ...]:
        is_stage = isinstance(self.settings, StageSettings)
        return ("stage", self.model, self.stage) if is_stage else ("forwarder", self.model)

    @property
    def label(self) -> str:
        return "/".join(self.command[1:])


def forwarder_step(config: Config, name: str) -> Step:
    settings, topics = config.models[name], config.topics(name)
    hooks = {topic: ROOM_FOR_BOTH_BODIES for topic, _ in topics.hooks}
    writes = *topics.all, *hooks, *[topics.started] * settings.track_started
    return Step(name, name, settings, topics.requests, topics.group, writes, hooks)


def stage_step(config: Config, name: str, index: int) -> Step:
    stage, *later = config.pipelines[name].stages[index:]
    topics = config.topics(name)
    reads, group = topics.of_stage(stage.name if index else None)
    writes = *topics.all, topics.latency, *(topics.stage(each.name) for each in later)
    return Step(name, stage.name, stage, reads, group, writes, {topics.latency: _SHORT_LIVED})


def all_steps(config: Config) -> Iterator[Step]:
    for name in config.models:
        yield forwarder_step(config, name)
    for name, pipeline in config.pipelines.items():
        for index in range(len(pipeline.stages)):
            yield stage_step(config, name, index)

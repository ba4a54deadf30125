"""A step is a forwarder or a stage: one engine's settings, with its place in Kafka."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from inferbus.config import Config, ModelSettings, StepSettings, Topics
from inferbus.config.events import SourceSettings
from inferbus.config.own import OWN_TOPICS
from inferbus.config.protocols import BUILT_IN
from inferbus.config.stage import StageSettings, branches_of, variants_of
from inferbus.config.variants import WithVariants
from inferbus_schemas.result import label_of

SHARED_PROCESSES = 4
ROOM_FOR_BOTH_BODIES = OWN_TOPICS["hook"].config
CONTROL_CONFIG = OWN_TOPICS["control"].config
CHECKPOINTS_CONFIG = OWN_TOPICS["checkpoints"].config


class Step(NamedTuple):
    model: str  # or pipeline
    stage: str  # a forwarder's is its model's name
    settings: WithVariants
    reads: str  # the topic of its default queue
    group: str
    writes: tuple[str, ...] = ()
    topic_configs: Mapping[str, Mapping[str, str]] = {}  # for those that are not created with the broker's defaults
    source: SourceSettings | None = None  # which it reads too
    processes: int = 1
    inputs: Mapping[str, str] = {}  # all that it reads, each with its queue's name

    @property
    def command(self) -> tuple[str, ...]:
        is_stage = isinstance(self.settings, StageSettings)
        return ("stage", self.model, self.stage) if is_stage else ("forwarder", self.model)

    @property
    def label(self) -> str:
        return "/".join(self.command[1:])

    @property
    def may_share_process(self) -> bool:
        """A forwarder may, unless it has a port or processes of its own, or runs its owner's code in its process."""
        settings = self.settings
        return (
            isinstance(settings, ModelSettings)
            and not (settings.http_port is not None or self.processes > 1 or settings.hooks.custom)
            and all(each.protocol in BUILT_IN for each in self.models.values())
        )

    @property
    def models(self) -> Mapping[str, StepSettings]:
        """What it calls, by the name of its stage or branch. A variant's is NAME/VARIANT."""
        return dict(_models_in(self.stage, self.settings))

    @property
    def own_topics(self) -> dict[str, Mapping[str, str]]:
        """Those that it creates, with the settings of each."""
        inputs = [topic for topic in self.inputs if not (self.source and topic == self.source.topic)]
        return {topic: self.topic_configs.get(topic, {}) for topic in (*inputs, *self.writes)}


def _models_in(name: str, settings: StepSettings) -> Iterator[tuple[str, StepSettings]]:
    for variant, own in [(None, settings), *variants_of(settings).items()]:
        models = [model for branch in branches_of(own) for model in _models_in(branch.name, branch)]
        yield from ((label_of(key, variant), each) for key, each in models or [(name, own)])


def forwarder_step(config: Config, name: str) -> Step:
    settings, topics = config.models[name], config.topics(name)
    writes = _outcome_topics(config, name)
    reads, group, inputs = _place(topics, None)
    return Step(name, name, settings, reads, group, tuple(writes), writes, settings.source, settings.processes, inputs)


def stage_step(config: Config, name: str, index: int) -> Step:
    pipeline, topics = config.pipelines[name], config.topics(name)
    stage, *later = pipeline.stages[index:]
    reads, group, inputs = _place(topics, stage.name if index else None)
    writes = _outcome_topics(config, name) | {topics.latency: OWN_TOPICS["latency"].config}
    writes |= {topic: {} for each in later for topic in topics.of_queues(topics.stage(each.name))}
    source = None if index else pipeline.source
    return Step(
        name,
        stage.name,
        stage,
        reads,
        group,
        tuple(writes),
        writes,
        source,
        stage.processes or pipeline.processes,
        inputs,
    )


def _place(topics: Topics, later_stage: str | None) -> tuple[str, str, dict[str, str]]:
    reads, group = topics.of_stage(later_stage)
    source = {topics.source: topics.source_queue} if topics.source and not later_stage else {}
    return reads, group, topics.of_queues(reads) | source


def _outcome_topics(config: Config, name: str) -> dict[str, Mapping[str, str]]:
    """Returns what any step may write to, with the settings that each is created with."""
    topics = config.topics(name)
    plain = *topics.all, *topics.emits, *([topics.started] if config.owner(name).track_started else [])
    return {topic: {} for topic in plain} | {topic: ROOM_FOR_BOTH_BODIES for topic, _ in topics.hooks}


def all_steps(config: Config, only: str | None = None) -> Iterator[Step]:
    """Yields the steps of every name, or of that one."""
    for name in [only] if only else [*config.models, *config.pipelines]:
        if name in config.models:
            yield forwarder_step(config, name)
        else:
            yield from (stage_step(config, name, index) for index in range(len(config.pipelines[name].stages)))


def commands_for(steps: Iterable[Step]) -> dict[str, tuple[str, ...]]:
    """Returns the processes that serve those steps: what to call each, and its arguments."""
    commands, sharing = {}, []
    for step in steps:
        if step.may_share_process:
            sharing.append(step.model)
        else:
            commands[f"{step.command[0]} {step.label}"] = step.command
    for names in filter(None, (sharing[at::SHARED_PROCESSES] for at in range(SHARED_PROCESSES))):
        commands[f"forwarder {' '.join(names)}"] = "forwarder", *names
    return commands

"""The names that a model or a pipeline has in Kafka."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferbus.config.forwarder import CALLBACK, REQUEST_LOG, ModelSettings, QueueSettings
from inferbus.config.own import OWN_TOPICS
from inferbus.config.pipeline import PipelineSettings
from inferbus.config.stage import branches_of, variants_of
from inferbus.config.step import StepSettings
from inferbus_schemas.control import DEFAULT_QUEUE, Layout, Variant, Versioned

_TENSOR_PROTOCOLS = "v1", "v2", "tfserving", "seldon"


@dataclass(frozen=True)
class Topics:
    stem: str  # PREFIX.NAME
    requests: str
    results: str
    dead_letter: str
    group: str
    replies: tuple[str, ...]  # patterns
    rows: str | None = None
    errors: str | None = None  # where a dialect has failures go
    hooks: tuple[tuple[str, str], ...] = ()  # each topic that a hook is owed records on, with the hook's name
    source: str | None = None  # someone else's
    emits: tuple[str, ...] = ()
    has_all_results: bool = True
    queues: tuple[str, ...] = (DEFAULT_QUEUE,)
    source_queue: str = DEFAULT_QUEUE
    variants: tuple[Variant, ...] = ()
    dialect: str = "native"
    later_stages: tuple[str, ...] | None = None  # a pipeline's, after its first; None if that is not known
    may_take_prompts: bool = True  # false if it surely cannot serve a request in OpenAI's form
    queues_from_lowest: tuple[str, ...] = ()  # empty if that is not known
    versioned: tuple[Versioned, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return *self.of_queues(self.requests), self.results, self.dead_letter, *filter(None, [self.rows, self.errors])

    def own(self, kind: str) -> str:
        """Returns the topic of a kind in `OWN_TOPICS`, which is how `remove` and `retention` come to know it."""
        assert kind in OWN_TOPICS
        return f"{self.stem}.{kind}"

    @property
    def chunks(self) -> str:
        return self.own("chunks")

    @property
    def started(self) -> str:
        return self.own("started")

    @property
    def activity(self) -> str:
        return self.own("activity")

    @property
    def budget(self) -> str:
        return self.own("budget")

    @property
    def latency(self) -> str:
        return self.own("latency")

    @property
    def control(self) -> str:
        return self.own("control")

    @property
    def checkpoints(self) -> str:
        return self.own("checkpoints")

    @property
    def shadow(self) -> str:
        return self.own("shadow")

    @property
    def usage(self) -> str:
        return self.own("usage")

    @property
    def replayed(self) -> str:
        return self.own("replayed")

    @property
    def hook_names(self) -> list[str]:
        """Of the hooks that inferbus itself calls."""
        return [name for _, name in self.hooks if name != REQUEST_LOG]

    @property
    def layout(self) -> Layout:
        """What a service tells the commands that have no config."""
        kept = "all" if self.has_all_results else "failures"
        return Layout(
            self.requests, self.results, self.dead_letter, self.group, self.hook_names, source=self.source,
            results_kept=kept, queues=[*self.queues[1:]], source_queue=self.source_queue, variants=[*self.variants],
            dialect=self.dialect, later_stages=[*(self.later_stages or ())], replies=[*self.replies],
            may_take_prompts=self.may_take_prompts, emits=[*self.emits], queues_from_lowest=[*self.queues_from_lowest],
            versioned=[*self.versioned],
        )  # fmt: skip

    def of_queues(self, topic: str) -> dict[str, str]:
        """Returns the topics that stand beside a step's plain one, itself first, each with its queue's name."""
        return {in_queue(topic, queue): queue for queue in self.queues}

    def stage(self, name: str, queue: str | None = None) -> str:
        return in_queue(f"{self.stem}.stage.{name}", queue)

    def of_stage(self, name: str | None) -> tuple[str, str]:
        """Returns the topic and group of a pipeline's later stage, or with None, of its first."""
        return (self.stage(name), f"{self.group}.stage.{name}") if name else (self.requests, self.group)

    def shadow_group(self, variant: str) -> str:
        return f"{self.group}.shadow.{variant}"

    @property
    def replay_group(self) -> str:
        return f"{self.group}.replay"

    def rescore_group(self, token: str) -> str:
        return f"{self.group}.rescore.{token}"

    def hook(self, name: str) -> str:
        return f"{self.stem}.hook.{name}"

    def of_hook(self, name: str) -> tuple[str, str]:
        """Returns the topic and group of a hook."""
        return self.hook(name), f"{self.group}.hook.{name}"

    def hook_dead_letter(self, name: str) -> str:
        return f"{self.hook(name)}.dead-letter"


def in_queue(topic: str, queue: str | None) -> str:
    return topic if queue in (None, DEFAULT_QUEUE) else f"{topic}.{queue}"


def waiting_part(hook: str) -> str:
    """Returns the name, in topics and groups, of the part of a hook that serves stalled hosts."""
    return f"{hook}.waiting"


def topics_for(name: str, stem: str, owner: ModelSettings | PipelineSettings | None) -> Topics:
    usual = Topics(stem, f"{stem}.requests", f"{stem}.results", f"{stem}.dead-letter", stem, (f"{stem}.replies.*",))
    if owner is None:
        return usual
    if isinstance(owner, ModelSettings):
        usual = replace(_in_dialect(usual, name, owner), dialect=owner.dialect)
    replies = owner.allow.reply_topics
    return replace(
        usual,
        **owner.topics.model_dump(exclude_none=True),
        group=owner.group or stem,
        replies=usual.replies if replies is None else tuple(replies),
        rows=usual.own("rows") if owner.flat_rows else None,
        hooks=tuple(_hooks(usual, owner)),
        source=owner.source.topic if owner.source else None,
        emits=tuple(dict.fromkeys(emit.topic for emit in owner.emit)),
        has_all_results=owner.results == "all",
        queues=tuple(dict.fromkeys([DEFAULT_QUEUE, *owner.queues])),
        later_stages=() if isinstance(owner, ModelSettings) else tuple(stage.name for stage in owner.stages[1:]),
        source_queue=owner.source.queue if owner.source else DEFAULT_QUEUE,
        variants=tuple(_variants(name, owner)),
        may_take_prompts=_may_take_prompts(owner),
        queues_from_lowest=_from_lowest({DEFAULT_QUEUE: QueueSettings()} | owner.queues),
        versioned=tuple(_versioned(name, owner)),
    )


def as_laid_out(usual: Topics, layout: Layout) -> Topics:
    hooks = tuple((usual.hook(name), name) for name in layout.hooks)
    named = Topics(usual.stem, layout.requests, layout.results, layout.dead_letter, layout.group, usual.replies)
    named = replace(named, queues=(DEFAULT_QUEUE, *layout.queues), source_queue=layout.source_queue)
    named = replace(
        named, variants=tuple(layout.variants), dialect=layout.dialect, may_take_prompts=layout.may_take_prompts
    )
    if layout.later_stages is not None and layout.replies is not None:
        named = replace(named, later_stages=tuple(layout.later_stages), replies=tuple(layout.replies))
    named = replace(named, emits=tuple(layout.emits), queues_from_lowest=tuple(layout.queues_from_lowest))
    named = replace(named, versioned=tuple(layout.versioned))
    return replace(named, hooks=hooks, source=layout.source, has_all_results=layout.results_kept == "all")


def _from_lowest(queues: dict[str, QueueSettings]) -> tuple[str, ...]:
    return tuple(sorted(queues, key=lambda name: (queues[name].priority, queues[name].weight)))


def _may_take_prompts(owner: ModelSettings | PipelineSettings) -> bool:
    """Says whether a body in OpenAI's form could be served. A function or an expression may take anything."""
    if isinstance(owner, ModelSettings) and owner.dialect != "native":
        return False
    step = owner if isinstance(owner, ModelSettings) else owner.stages[0]
    return bool(step.has_workers or step.input) or step.protocol not in _TENSOR_PROTOCOLS


def _in_dialect(topics: Topics, name: str, model: ModelSettings) -> Topics:
    if model.dialect == "mlserver":
        return replace(topics, requests="mlserver-input", results="mlserver-output")
    if model.dialect == "seldon-v2":
        seldon = f"seldon.{model.seldon.namespace}"
        own = f"{seldon}.model.{name}"
        return replace(topics, requests=f"{own}.inputs", results=f"{own}.outputs", errors=f"{seldon}.errors.errors")
    return topics


def _variants(name: str, owner: ModelSettings | PipelineSettings) -> Iterator[Variant]:
    if isinstance(owner, ModelSettings):
        yield from (each.in_layout(label, name) for label, each in owner.variants.items())
        return
    for stage in owner.stages:
        yield from (each.in_layout(label, stage.name) for label, each in stage.variants.items())
        for branch in stage.parallel:
            yield from (each.in_layout(label, stage.name, branch.name) for label, each in branch.variants.items())


def models_of(name: str, owner: ModelSettings | PipelineSettings) -> Iterator[tuple[str, StepSettings]]:
    """Yields every model of a name, with its place: the stage or the branch, and then `/VARIANT` for a variant."""

    def within(own: str, variant: str, settings: StepSettings) -> Iterator[tuple[str, StepSettings]]:
        if settings.has_model:
            yield f"{own}{variant}", settings
        for branch in branches_of(settings):
            yield from within(branch.name, variant, branch)
        for label, each in variants_of(settings).items():
            yield from within(own, f"/{label}", each)

    if isinstance(owner, ModelSettings):
        yield from within(name, "", owner)
    else:
        for stage in owner.stages:
            yield from within(stage.name, "", stage)


def _versioned(name: str, owner: ModelSettings | PipelineSettings) -> Iterator[Versioned]:
    for place, each in models_of(name, owner):
        if each.fleet:
            yield Versioned(place, each.model or place.partition("/")[0], each.fleet, each.version or each.label)
        elif each.mlflow:
            yield Versioned(place, mlflow=re.sub(r"(?<=://)[^/]*@|\?.*", "", each.mlflow))  # with no login or token


def _hooks(topics: Topics, model: ModelSettings | PipelineSettings) -> Iterator[tuple[str, str]]:
    for name in model.hooks.custom:
        yield topics.hook(name), name
    if model.hooks.request_log:
        yield model.hooks.request_log, REQUEST_LOG
    if model.hooks.callback.url or model.allow.callbacks:
        yield topics.hook(CALLBACK), CALLBACK

"""The names that a model or a pipeline has in Kafka."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferbus.config.forwarder import CALLBACK, REQUEST_LOG, ModelSettings
from inferbus.config.pipeline import PipelineSettings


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

    @property
    def all(self) -> tuple[str, ...]:
        return self.requests, self.results, self.dead_letter, *filter(None, [self.rows, self.errors])

    @property
    def started(self) -> str:
        return f"{self.stem}.started"

    @property
    def latency(self) -> str:
        return f"{self.stem}.latency"

    def stage(self, name: str) -> str:
        return f"{self.stem}.stage.{name}"

    def of_stage(self, name: str | None) -> tuple[str, str]:
        """The topic and group of a pipeline's later stage, or with None, of its first."""
        return (self.stage(name), f"{self.group}.stage.{name}") if name else (self.requests, self.group)

    def hook(self, name: str) -> str:
        return f"{self.stem}.hook.{name}"


def topics_for(name: str, stem: str, owner: ModelSettings | PipelineSettings | None) -> Topics:
    usual = Topics(stem, f"{stem}.requests", f"{stem}.results", f"{stem}.dead-letter", stem, (f"{stem}.replies.*",))
    if owner is None:
        return usual
    if isinstance(owner, ModelSettings):
        usual = replace(_in_dialect(usual, name, owner), hooks=tuple(_hooks(usual, owner)))
    replies = owner.allow.reply_topics
    return replace(
        usual,
        **owner.topics.model_dump(exclude_none=True),
        group=owner.group or stem,
        replies=usual.replies if replies is None else tuple(replies),
        rows=f"{stem}.rows" if owner.flat_rows else None,
    )


def _in_dialect(topics: Topics, name: str, model: ModelSettings) -> Topics:
    if model.dialect == "mlserver":
        return replace(topics, requests="mlserver-input", results="mlserver-output")
    if model.dialect == "seldon-v2":
        seldon = f"seldon.{model.seldon.namespace}"
        own = f"{seldon}.model.{name}"
        return replace(topics, requests=f"{own}.inputs", results=f"{own}.outputs", errors=f"{seldon}.errors.errors")
    return topics


def _hooks(topics: Topics, model: ModelSettings) -> Iterator[tuple[str, str]]:
    for name in model.hooks.custom:
        yield topics.hook(name), name
    if model.hooks.request_log:
        yield model.hooks.request_log, REQUEST_LOG
    if model.hooks.callback.url or model.allow.callbacks:
        yield topics.hook(CALLBACK), CALLBACK

"""The settings of a pipeline: steps that hand each request on, under one deadline."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from inferbus.config.forwarder import AllowReplies, TopicSettings
from inferbus.config.step import StepSettings
from inferbus.config.values import Name, PositiveDuration, Section, key

Drop = Literal["predictive", "late", "never"]

RESERVED_NAMES = ("request", "previous")


class StageSettings(StepSettings):
    name: Name = key(..., "The stage's name, and by default its model's.")
    input: str | None = key(None, "A JMESPath expression for the model's input. Unset means the previous output.")
    when: str | None = key(None, "A JMESPath expression. The stage is skipped unless it is true.")
    output: str | None = key(None, "A JMESPath expression that reshapes this stage's output.")
    drop: Drop | None = key(None, "Unset means the pipeline's.")


class PipelineSettings(Section):
    stages: Annotated[list[StageSettings], Field(min_length=1)] = key(..., "The stages, in order.")
    deadline: PositiveDuration | None = key(None, "The time that a request with no deadline header has in all.")
    drop: Drop = key("predictive", "When a request with a deadline is given up.")
    output: str | None = key(None, "A JMESPath expression for the result's output. Unset means the last output.")
    max_clock_skew: PositiveDuration = key("50ms", "A clock that is further ahead of this host's is warned of.")
    allow: AllowReplies = AllowReplies()  # not a stage's own, since any stage may write the result
    topics: TopicSettings = TopicSettings()
    flat_rows: bool = key(False, "As for a model.")
    group: Name | None = key(None, "The first stage's consumer group, and the stem of the others'.")

    @model_validator(mode="after")
    def _names(self) -> Self:
        names = [stage.name for stage in self.stages]
        for stage in self.stages:
            if stage.name in RESERVED_NAMES or names.count(stage.name) > 1:
                raise ValueError(f"the stage name `{stage.name}` is taken; give each stage a name of its own")
        return self

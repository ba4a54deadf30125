"""The settings of a pipeline: steps that hand each request on, under one deadline."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from inferbus.config.forwarder import AllowReplies, NameSettings
from inferbus.config.step import StepSettings
from inferbus.config.values import Count, ExpressionText, Name, PositiveDuration, key

Drop = Literal["predictive", "late", "never"]

RESERVED_NAMES = ("request", "previous")


class StageSettings(StepSettings):
    name: Name = key(..., "The stage's name, and by default its model's.")
    when: ExpressionText | None = key(None, "A JMESPath expression. The stage is skipped unless it is true.")
    processes: Count | None = key(None, "Unset means the pipeline's.")
    drop: Drop | None = key(None, "Unset means the pipeline's.")


class PipelineSettings(NameSettings):
    stages: Annotated[list[StageSettings], Field(min_length=1)] = key(..., "The stages, in order.")
    drop: Drop = key("predictive", "When a request with a deadline is given up.")
    output: ExpressionText | None = key(
        None, "A JMESPath expression for the result's output. Unset means the last output."
    )
    max_clock_skew: PositiveDuration = key("50ms", "A clock that is further ahead of this host's is warned of.")
    allow: AllowReplies = AllowReplies()  # not a stage's own, since any stage may write the result

    @model_validator(mode="after")
    def _names(self) -> Self:
        names = [stage.name for stage in self.stages]
        for stage in self.stages:
            if stage.name in RESERVED_NAMES or names.count(stage.name) > 1:
                raise ValueError(f"the stage name `{stage.name}` is taken; give each stage a name of its own")
        return self

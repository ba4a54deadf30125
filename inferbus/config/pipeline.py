"""The settings of a pipeline: steps that hand each request on, under one deadline."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from inferbus.config.forwarder import AllowReplies, NameSettings
from inferbus.config.stage import Drop, StageSettings
from inferbus.config.step import Ordering
from inferbus.config.values import Count, ExpressionText, PositiveDuration, key

RESERVED_NAMES = ("request", "previous")
ITEM = "item"


class PipelineSettings(NameSettings):
    stages: Annotated[list[StageSettings], Field(min_length=1)] = key(..., "The stages, in order.")
    drop: Drop = key("predictive", "When a request with a deadline is given up.")
    ordering: Ordering | None = key(None, "That of each stage with none. Unset means `output` with a `source`.")
    max_lag: Count | None = key(
        None, "A stage stops fetching while more requests than this wait for the next. Unset means no limit."
    )
    output: ExpressionText | None = key(
        None, "A JMESPath expression for the result's output. Unset means the last output."
    )
    max_clock_skew: PositiveDuration = key("50ms", "A clock that is further ahead of this host's is warned of.")
    allow: AllowReplies = AllowReplies()  # not a stage's own, since any stage may write the result

    @property
    def keeps_order(self) -> bool:
        """Whether every record of a key visits every stage, so that a failed or skipping one overtakes no other."""
        orderings = {stage.ordering for stage in self.stages}
        return "none" not in orderings and bool(self.source or "output" in orderings)

    def index_of(self, stage: str) -> int:
        return [each.name for each in self.stages].index(stage)

    def next_after(self, index: int) -> list[StageSettings]:
        """Returns the stages that a request may go to straight from that one, since `when` may skip some."""
        later = self.stages[index + 1 :]
        return later[: next((count for count, stage in enumerate(later, start=1) if not stage.when), len(later))]

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(stages := given.get("stages"), list)):
            return given
        if not (ordering := given.get("ordering") or (given.get("source") and "output")):
            return given
        return given | {
            "stages": [{"ordering": ordering} | each if isinstance(each, dict) else each for each in stages]
        }

    @model_validator(mode="after")
    def _names(self) -> Self:
        names = [each.name for stage in self.stages for each in (stage, *stage.parallel)]
        has_items = any(each.each for stage in self.stages for each in (stage, *stage.parallel))
        for name in names:
            if name in RESERVED_NAMES or names.count(name) > 1 or (name == ITEM and has_items):
                raise ValueError(f"the stage name `{name}` is taken; give each stage and branch a name of its own")
        variants = [name for stage in self.stages for each in (stage, *stage.parallel) for name in each.variants]
        if repeated := [name for name in variants if variants.count(name) > 1]:
            raise ValueError(
                f"two variants are named `{repeated[0]}`; rename one, so that commands can tell them apart"
            )
        if self.stages[-1].max_lag:
            raise ValueError("`max_lag` on a stage limits the lag of the next one, so the last stage cannot have it")
        return self

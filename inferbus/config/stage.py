"""The settings of a pipeline's stage, and of the branches that it may call at once."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import model_validator

from inferbus.config.inheritance import inheritable
from inferbus.config.step import OF_CALLS, OF_THE_WHOLE_STEP, ServerSettings, StepSettings
from inferbus.config.values import Count, ExpressionText, Name, PositiveDuration, key
from inferbus.config.variants import WithVariants

Drop = Literal["predictive", "late", "never"]

_OF_ONE_MODEL = {"function", "workers", "model", "each"}


class LinkSettings(StepSettings):
    """What a stage and a branch both have."""

    name: Name = key(..., "Its name in expressions, and by default its model's.")
    when: ExpressionText | None = key(None, "A JMESPath expression. It is skipped unless this is true.")
    each: ExpressionText | None = key(None, "A JMESPath expression for a list. One request is made for each `item`.")
    max_items: Count = key(1000, "A request whose list is longer is `too_large`.")
    optional_items: bool = key(False, "An item that fails reads null, and does not fail its request.")

    @model_validator(mode="after")
    def _has_items(self) -> Self:
        if not self.each and (self.optional_items or self.max_items != LinkSettings.model_fields["max_items"].default):
            raise ValueError("`max_items` and `optional_items` go with `each`; add it, or leave them out")
        return self


class BranchSettings(LinkSettings):
    optional: bool = key(False, "It reads null if it fails, is down, or would make the request late.")
    wait: PositiveDuration | None = key(None, "An optional branch also reads null if it takes longer than this.")

    @model_validator(mode="after")
    def _is_a_branch(self) -> Self:
        if misplaced := self.model_fields_set & OF_THE_WHOLE_STEP:
            raise ValueError(f"`{min(misplaced)}` holds for all of a stage's branches; move it to the stage")
        if self.wait and not self.optional:
            raise ValueError("`wait` is for a branch with `optional: true`; a required one has `timeout`")
        return self


class StageSettings(LinkSettings, WithVariants):
    parallel: list[BranchSettings] = key([], "Branches to call at once, in place of one model.")
    join: Literal["all", "first"] = key("all", "Whether the output is every branch's answer, or the first good one.")
    processes: Count | None = key(None, "Unset means the pipeline's.")
    drop: Drop | None = key(None, "Unset means the pipeline's.")
    max_lag: Count | None = key(None, "Unset means the pipeline's.")

    @property
    def has_model(self) -> bool:
        return not self.parallel

    @property
    def answerer(self) -> str:
        return ", ".join(f"{branch.name} at {branch.answerer}" for branch in self.parallel) or super().answerer

    @property
    def pending_limit(self) -> int:
        return self.max_pending or max([super().pending_limit, *(branch.pending_limit for branch in self.parallel)])

    @cached_property
    def branches(self) -> list[BranchSettings]:
        """A stage with `each` is its own one branch. A plain stage has none."""
        own = {name: getattr(self, name) for name in LinkSettings.model_fields} | {"when": None, "output": None}
        return [BranchSettings.model_construct(**own)] if self.each else self.parallel

    @property
    def models(self) -> Sequence[LinkSettings]:
        """What it calls."""
        return self.branches or [self]

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        """What a parallel stage says of a server and of calls holds for each branch that does not say otherwise."""
        if isinstance(given, dict) and given.get("variants") and (given.get("parallel") or given.get("each")):
            raise ValueError("`variants` is for a stage with one call for each request, without `parallel` or `each`")
        if not (isinstance(given, dict) and isinstance(given.get("parallel"), list)):
            return given
        if not given["parallel"]:
            raise ValueError("`parallel` lists no branch; add some, or leave it out")
        if misplaced := {name for name in _OF_ONE_MODEL if given.get(name)}:
            raise ValueError(f"`{min(misplaced)}` cannot go with `parallel`; move it to a branch")
        for_servers = OF_CALLS | ServerSettings.model_fields.keys()

        def completed(branch: dict[str, Any]) -> dict[str, Any]:
            handed = OF_CALLS if branch.get("function") else for_servers
            # With no server of its own, a stage can only have been given credentials for its branches.
            offered = inheritable(given, branch) if given.get("url") else given
            return {name: value for name, value in offered.items() if name in handed} | branch

        return given | {"parallel": [completed(each) if isinstance(each, dict) else each for each in given["parallel"]]}

    @model_validator(mode="after")
    def _has_branches_to_join(self) -> Self:
        if self.join != "all" and not self.parallel:
            raise ValueError("`join` goes with `parallel`; add branches, or leave it out")
        return self

"""The settings of a pipeline's stage, of the branches that it may call at once, and of their variants."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from inferbus.config.inheritance import inheritable, names_server, names_workers, without_other_place
from inferbus.config.step import OF_CALLS, OF_THE_WHOLE_STEP, ServerSettings, StepSettings
from inferbus.config.values import Count, ExpressionText, Name, PositiveDuration, key
from inferbus.config.variants import VariantSettings, WithVariants, with_whole_variants

Drop = Literal["predictive", "late", "never"]

_OF_ONE_MODEL = {"function", "mlflow", "workers", "model", "each", "prompt"}
_OF_ITEMS = "each", "max_items", "optional_items"
_VARIANTS = WithVariants.model_fields["variants"].description or ""


class ItemSettings(StepSettings):
    each: ExpressionText | None = key(None, "A JMESPath expression for a list. One request is made for each `item`.")
    max_items: Count = key(1000, "A request whose list is longer is `too_large`.")
    optional_items: bool = key(False, "An item that fails reads null, and does not fail its request.")

    @model_validator(mode="after")
    def _has_items(self) -> Self:
        if not self.each and (self.optional_items or self.max_items != ItemSettings.model_fields["max_items"].default):
            raise ValueError("`max_items` and `optional_items` go with `each`; add it, or leave them out")
        return self


class LinkSettings(ItemSettings, WithVariants):
    """What a stage and a branch both have."""

    name: Name = key(..., "Its name in expressions, and by default its model's.")
    when: ExpressionText | None = key(None, "A JMESPath expression. It is skipped unless this is true.")


class BranchVariant(ItemSettings, VariantSettings):
    pass


class BranchSettings(LinkSettings):
    variants: Mapping[Name, BranchVariant] = key({}, _VARIANTS)
    optional: bool = key(False, "It reads null if it fails, is down, or would make the request late.")
    wait: PositiveDuration | None = key(None, "An optional branch also reads null if it takes longer than this.")

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        return with_whole_variants(given, _inherited_items)

    @model_validator(mode="after")
    def _is_a_branch(self) -> Self:
        if misplaced := self.model_fields_set & OF_THE_WHOLE_STEP:
            raise ValueError(f"`{min(misplaced)}` holds for all of a stage's branches; move it to the stage")
        if self.wait and not self.optional:
            raise ValueError("`wait` is for a branch with `optional: true`; a required one has `timeout`")
        return self


class ParallelSettings(ItemSettings):
    """What a stage and its variants both have."""

    parallel: list[BranchSettings] = key([], "Branches to call at once, in place of one model.")
    join: Literal["all", "first"] = key("all", "Whether the output is every branch's answer, or the first good one.")

    @property
    def has_model(self) -> bool:
        return not self.parallel

    @property
    def answerer(self) -> str:
        return ", ".join(f"{branch.name} at {branch.answerer}" for branch in self.parallel) or super().answerer

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        return _with_whole_branches(given)

    @model_validator(mode="after")
    def _has_branches_to_join(self) -> Self:
        if self.join != "all" and not self.parallel:
            raise ValueError("`join` goes with `parallel`; add branches, or leave it out")
        return self


class StageVariant(ParallelSettings, VariantSettings):
    @model_validator(mode="after")
    def _has_plain_branches(self) -> Self:
        if any(branch.variants for branch in self.parallel):
            raise ValueError("a variant's branches cannot have variants; give those to the stage's own branches")
        if len({branch.name for branch in self.parallel}) < len(self.parallel):
            raise ValueError("two branches have the same name; give each a name of its own")
        return self


class StageSettings(ParallelSettings, LinkSettings):
    variants: Mapping[Name, StageVariant] = key({}, _VARIANTS)
    processes: Count | None = key(None, "Unset means the pipeline's.")
    drop: Drop | None = key(None, "Unset means the pipeline's.")
    max_lag: Count | None = key(None, "Unset means the pipeline's.")

    @property
    def pending_limit(self) -> int:
        return self.max_pending or max([super().pending_limit, *(branch.pending_limit for branch in self.parallel)])

    @property
    def models(self) -> Sequence[LinkSettings]:
        """What it calls, leaving out variants."""
        return self.parallel or [self]

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        return _with_whole_branches(with_whole_variants(given, _inherited_by_a_stage_variant))


def each_of(settings: StepSettings) -> str | None:
    return settings.each if isinstance(settings, ItemSettings) else None


def branches_of(settings: StepSettings) -> Sequence[BranchSettings]:
    return settings.parallel if isinstance(settings, ParallelSettings) else ()


def variants_of(settings: StepSettings) -> Mapping[str, VariantSettings]:
    return settings.variants if isinstance(settings, WithVariants) else {}


def _with_whole_branches(given: Any) -> Any:
    """What a parallel stage says of a server and of calls holds for each branch that does not say otherwise."""
    if not (isinstance(given, dict) and isinstance(given.get("parallel"), list)):
        return given
    if not given["parallel"]:
        raise ValueError("`parallel` lists no branch; add some, or leave it out")
    if misplaced := {name for name in _OF_ONE_MODEL if given.get(name)}:
        raise ValueError(f"`{min(misplaced)}` cannot go with `parallel`; move it to a branch")
    for_servers = OF_CALLS | ServerSettings.model_fields.keys()

    def completed(branch: dict[str, Any]) -> dict[str, Any]:
        handed = OF_CALLS if names_workers(branch) else for_servers
        if names_workers(branch) or branch.get("protocol", given.get("protocol")) != "openai":
            handed = handed - {"tokens_per_minute"}
        # With no server of its own, a stage can only have been given credentials for its branches.
        offered = inheritable(given, branch) if names_server(given) else without_other_place(given, branch)
        return {name: value for name, value in offered.items() if name in handed} | branch

    return given | {"parallel": [completed(each) if isinstance(each, dict) else each for each in given["parallel"]]}


def _inherited_items(own: dict[str, Any], main: dict[str, Any]) -> dict[str, Any]:
    has_items = own.get("each", main.get("each")) and not own.get("parallel")
    return {name: main[name] for name in _OF_ITEMS if name in main} if has_items else {}


def _inherited_by_a_stage_variant(own: dict[str, Any], main: dict[str, Any]) -> dict[str, Any]:
    """A variant of a parallel stage has the stage's branches, unless it has its own or is one model."""
    branches = [each for each in main.get("parallel") or () if isinstance(each, dict)]
    on_stages_server = [each for each in branches if not (names_server(each) or names_workers(each))]
    join = {"join": main["join"]} if "join" in main else {}
    if own.get("parallel"):
        return join
    if not branches or own.keys() & _OF_ONE_MODEL or (names_server(own) and not on_stages_server):
        return _inherited_items(own, main)

    def inherited(branch: dict[str, Any]) -> dict[str, Any]:
        if branch not in on_stages_server:
            return {name: value for name, value in branch.items() if name != "variants"}
        kept = inheritable(branch | {"url": main.get("url"), "fleet": main.get("fleet")}, own)
        return {name: value for name, value in kept.items() if name not in ("variants", "url", "fleet")}

    return join | {"parallel": [inherited(branch) for branch in branches]}

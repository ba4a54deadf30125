"""The settings of a step's variants: other models that take some of its requests, or a copy of them."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import model_validator

from inferbus.config.inheritance import inheritable, names_server, names_workers
from inferbus.config.prompt import inherited_prompt
from inferbus.config.step import OF_CALLS, OF_THE_WHOLE_STEP, AllowSettings, ServerSettings, StepSettings
from inferbus.config.values import Name, Percent, key
from inferbus_schemas.control import Variant
from inferbus_schemas.result import MAIN

_ONLY_FOR_A_SERVER = {"url", "protocol", "version", "health", "routes", "concurrency"}
_ONLY_FOR_A_FUNCTION = {"function", "mlflow", "workers", "max_worker_memory", "options"}
_CANARY_RETRY = {"attempts": 1, "overloaded_attempts": 2}  # `main` is its retry


class VariantSettings(StepSettings):
    share: Percent | None = key(None, "Makes it a canary, which serves this share of the requests, such as `5%`.")
    shadow: Percent | None = key(None, "Makes it a shadow, which gets a copy of this share of them.")
    fallback: bool = key(False, "Makes it the fallback, which serves what `main` cannot.")

    def in_layout(self, name: str, stage: str, branch: str | None = None) -> Variant:
        if self.shadow is not None:
            return Variant(name, stage, "shadow", self.shadow, branch)
        return Variant(name, stage, "fallback" if self.fallback else "canary", self.share or 0.0, branch)

    @model_validator(mode="after")
    def _has_one_role(self) -> Self:
        roles = [role for role in ("share", "shadow") if getattr(self, role) is not None]
        if self.fallback:
            roles.append("fallback")
        if not roles:
            raise ValueError("give it a role: `share: 5%`, `shadow: 10%` or `fallback: true`")
        if len(roles) > 1:
            raise ValueError(
                f"`{roles[0]}` and `{roles[1]}` are two roles; keep one, or list the model under two names"
            )
        return self


class WithVariants(StepSettings):
    variants: Mapping[Name, VariantSettings] = key({}, "Canaries, shadows and a fallback, by name.")

    @property
    def serving_variants(self) -> dict[str, VariantSettings]:
        """Those whose answers become results."""
        return {name: each for name, each in self.variants.items() if each.shadow is None}

    @property
    def fallback_name(self) -> str | None:
        return next((name for name, each in self.variants.items() if each.fallback), None)

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        return with_whole_variants(given)

    @model_validator(mode="after")
    def _variants_fit(self) -> Self:
        if MAIN in self.variants:
            raise ValueError(f"`{MAIN}` is the model itself; give that variant another name")
        if (total := round(sum(each.share or 0 for each in self.variants.values()), 6)) > 100:
            raise ValueError(f"the variants' shares add up to {total:g}%; lower them to 100% or less")
        if sum(each.fallback for each in self.variants.values()) > 1:
            raise ValueError("only one variant can be the fallback; give the others a `share`, or leave them out")
        return self


Inherit = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]  # given a variant's own settings and `main`'s


def with_whole_variants(given: Any, more: Inherit = lambda own, main: {}) -> Any:
    """Returns the settings with each variant completed. `more` gives what one inherits beside a server and calls."""
    if not (isinstance(given, dict) and isinstance(variants := given.get("variants"), dict)):
        return given
    whole = {
        name: more(own, given) | _completed(name, own, given) if isinstance(own, dict) else own
        for name, own in variants.items()
    }
    return given | {"variants": whole}


def _completed(name: str, own: dict[str, Any], main: dict[str, Any]) -> dict[str, Any]:
    """A variant inherits what `main` says of a server and of calls, as far as that can apply to it."""
    if misplaced := own.keys() & OF_THE_WHOLE_STEP:
        raise ValueError(f"`{min(misplaced)}` holds for all variants; move it out of variants.{name}")
    handed = OF_CALLS | ServerSettings.model_fields.keys() | {"framing"}
    if names_workers(own) and not names_workers(main):
        handed -= _ONLY_FOR_A_SERVER
    if names_workers(own):
        handed -= {"function", "mlflow"}
    if bool(own.get("mlflow")) != bool(main.get("mlflow")) and names_workers(own):
        handed -= {"options"}
    if names_server(own) and names_workers(main):
        handed -= _ONLY_FOR_A_FUNCTION
    if names_server(own) and not str(main.get("health")).startswith("/"):
        handed -= {"health"}  # a whole URL would tell of the other server
    if names_workers(own) or own.get("protocol", "openai") != "openai":
        handed -= {"tokens_per_minute"}
    whole = {setting: value for setting, value in inheritable(main, own).items() if setting in handed}
    if isinstance(allow := main.get("allow"), dict):
        whole["allow"] = {setting: allow[setting] for setting in allow.keys() & AllowSettings.model_fields.keys()}
    if "share" in own and isinstance(retry := whole.get("retry", {}), dict):
        whole["retry"] = retry | _CANARY_RETRY
    sections = {
        setting: whole[setting] | value
        for setting, value in own.items()
        if isinstance(value, dict) and isinstance(whole.get(setting), dict) and setting not in ("headers", "options")
    }
    speaks_alike = own.get("protocol", main.get("protocol")) == main.get("protocol")
    if main.get("prompt") and speaks_alike and not own.keys() & {"input", "function", "mlflow", "parallel"}:
        sections["prompt"] = inherited_prompt(own.get("prompt", {}), main["prompt"])
    return whole | own | sections

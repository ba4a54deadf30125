"""A name's variants as its control topic has them, and changes to their shares."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from inferbus.config.values import nearest
from inferbus.errors import InferbusError
from inferbus_schemas.control import Share, Variant
from inferbus_schemas.result import MAIN


class VariantStatus(msgspec.Struct):
    name: str
    stage: str
    role: str
    percent: float
    configured: float
    taken_out: str = ""  # why
    branch: str | None = None


def in_force(variants: Iterable[Variant], shares: Iterable[Share]) -> list[VariantStatus]:
    changed, statuses = {share.variant: share for share in shares}, []
    for each in variants:
        status = VariantStatus(each.name, each.stage, each.role, each.percent, each.percent, branch=each.branch)
        if each.role != "fallback" and (share := changed.get(each.name)) and share.holds_for(each):
            status.percent, status.taken_out = share.percent, share.taken_out
        statuses.append(status)
    return statuses


def find_variant(name: str, variants: Sequence[VariantStatus], wanted: str) -> VariantStatus:
    if found := next((each for each in variants if each.name == wanted), None):
        return found
    hint = nearest(wanted, [each.name for each in variants]) if variants else "add it under `variants`, and restart"
    raise InferbusError(f"{name} has no variant {wanted!r}; {hint}")


def check_shares(name: str, variants: Sequence[VariantStatus], percents: Mapping[str, float]) -> None:
    if MAIN in percents:
        raise InferbusError(f"{MAIN} gets what the canaries leave; change their shares")
    for variant in (find_variant(name, variants, wanted) for wanted in percents):
        if variant.role == "fallback":
            raise InferbusError(f"{variant.name} is the fallback, and has no share; give it one in the config")
        canaries = {each.name: percents.get(each.name, each.percent) for each in canaries_of(variant, variants)}
        if variant.role == "canary" and (total := round(sum(canaries.values()), 6)) > 100:
            listed = ", ".join(f"{each}={percent:g}%" for each, percent in canaries.items())
            raise InferbusError(f"the shares would add up to {total:g}% ({listed}); lower them to 100% or less")


def canaries_of(one: VariantStatus, variants: Iterable[VariantStatus]) -> list[VariantStatus]:
    """Returns the canaries of the stage or the branch that has that variant."""
    return [each for each in variants if (each.stage, each.branch, each.role) == (one.stage, one.branch, "canary")]


def role_in_words(role: str, percent: float) -> str:
    return "the fallback" if role == "fallback" else f"a {role} at {percent:g}%"

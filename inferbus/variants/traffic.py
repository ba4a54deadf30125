"""Which requests a canary or a shadow gets. No I/O."""

import logging
from collections.abc import Iterable
from hashlib import blake2b

from inferbus.protocols.base import ModelProtocol, Query
from inferbus.variants.guard import Guard
from inferbus_schemas.control import Share, Variant

log = logging.getLogger(__name__)


class Traffic:
    """The shares of one step's variants, as the config and then the control topic have them."""

    def __init__(self, variants: Iterable[Variant]) -> None:
        self._configured = {each.name: each for each in variants if each.role != "fallback"}
        self._heard: dict[str, Share | None] = dict.fromkeys(self._configured)
        self._canaries = [name for name, each in self._configured.items() if each.role == "canary"]
        self.percents = {name: each.percent for name, each in self._configured.items()}
        self.taken_out: set[str] = set()
        self.unreported: list[Share] = []
        self.guard = Guard()

    @property
    def in_use(self) -> dict[str, float]:
        """The canaries that have a share."""
        return {name: self.percents[name] for name in self._canaries if self.percents[name]}

    def obey(self, shares: Iterable[Share]) -> list[str]:
        """Gives the variants whose entry is new. Only those change, so one that was just taken out stays out."""
        latest = {share.variant: share for share in shares if any(map(share.holds_for, self._configured.values()))}
        changed = [name for name, heard in self._heard.items() if latest.get(name) != heard]
        for name in changed:
            share = self._heard[name] = latest.get(name)
            self._set(name, share)
        return changed

    def take_out(self, name: str, why: str, now_ms: int) -> None:
        log.error("the canary %s is taken out, until `inferbus traffic` gives it a share: %s", name, why)
        self.unreported.append(share := Share(name, 0, now_ms, why, role="canary"))
        self._set(name, share)

    def canary_for(self, key: bytes) -> str | None:
        """A share that grows keeps the keys that it had, unless an earlier canary's changes too."""
        place = _place_of(key, b"canary") if self._canaries else 0.0
        for name in self._canaries:
            if (place := place - self.percents[name]) < 0:
                return name
        return None

    def copies(self, shadow: str, key: bytes) -> bool:
        return _place_of(key, b"shadow") < self.percents[shadow]

    def _set(self, name: str, share: Share | None) -> None:
        self.percents[name] = (share or self._configured[name]).percent
        self.taken_out = self.taken_out | {name} if share and share.taken_out else self.taken_out - {name}
        self.guard.forget(name)


def may_serve(variant: ModelProtocol, given: Query, main: ModelProtocol) -> bool:
    """A request that names a model or a version of its own is only for `main`."""
    is_usual = given.target[:2] == main.target[:2] and main.model_in(given.body) in (None, main.target.model)
    return is_usual and given.target.method in variant.methods


def prepared_for(variant: ModelProtocol, given: Query) -> Query:
    target = variant.target._replace(method=given.target.method)
    body = given.body if variant.model_in(given.body) in (None, target.model) else variant.without_model(given.body)
    return variant.prepare(target, body, given.content_type)


def _place_of(key: bytes, purpose: bytes) -> float:
    """From 0 to 100. Replicas and releases must agree on it."""
    return int.from_bytes(blake2b(key, digest_size=6, person=purpose).digest()) / 2**48 * 100

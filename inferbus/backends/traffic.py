"""Which requests a canary or a shadow gets. No I/O."""

import logging
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from inferbus.backends.decide.guard import Guard
from inferbus.telemetry.causes import one_line
from inferbus_schemas.control import Share, Variant

log = logging.getLogger(__name__)


class Traffic:
    """The shares of one step's variants, as the config and then the control topic have them."""

    def __init__(self, variants: Sequence[Variant], stage: str) -> None:
        """`variants` are those of the whole name."""
        self._configured = {each.name: each for each in variants if each.stage == stage and each.role != "fallback"}
        self._heard: dict[str, Share | None] = dict.fromkeys(self._configured)
        self._first_place = next((each.place for each in variants if each.role == "canary"), None)
        self._splits: list[Split] = []
        self.percents = {name: each.percent for name, each in self._configured.items()}
        self.taken_out: set[str] = set()
        self.unreported: list[Share] = []

    def split_at(self, place: str) -> "Split":
        """Returns the canaries of the step itself or of one of its branches."""
        canaries = [name for name, each in self._configured.items() if each.role == "canary" and each.place == place]
        # The name's first canaries go by the key alone. Others must not pick the same requests.
        self._splits.append(Split(self, canaries, b"" if place == self._first_place else place.encode()))
        return self._splits[-1]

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

    def copies(self, shadow: str, key: bytes) -> bool:
        return _place_of(key, b"shadow") < self.percents[shadow]

    def _set(self, name: str, share: Share | None) -> None:
        self.percents[name] = (share or self._configured[name]).percent
        self.taken_out = self.taken_out | {name} if share and share.taken_out else self.taken_out - {name}
        for split in self._splits:
            split.guard.forget(name)


class Split:
    """The canaries that share the requests of one `main`."""

    def __init__(self, traffic: Traffic, canaries: Sequence[str], salt: bytes) -> None:
        self._traffic = traffic
        self._canaries = canaries
        self._salt = salt
        self.guard = Guard()

    @property
    def in_use(self) -> dict[str, float]:
        """The canaries that have a share."""
        return {name: percent for name in self._canaries if (percent := self._traffic.percents[name])}

    @property
    def taken_out(self) -> set[str]:
        return self._traffic.taken_out

    def canary_for(self, key: bytes) -> str | None:
        """Returns the canary for a request, if it has one.

        A share that grows keeps the keys that it had, unless an earlier canary's changes too.
        """
        place = _place_of(self._salt + key, b"canary") if self._canaries else 0.0
        for name in self._canaries:
            if (place := place - self._traffic.percents[name]) < 0:
                return name
        return None

    def rescued(self, name: str, error: str, now_ms: int) -> None:
        """Notes that `main` has served a request which that canary failed, and takes it out if it is clearly worse."""
        if why := self.guard.rescued(name):
            self._traffic.take_out(name, f"{why}; the last error was: {one_line(error)}", now_ms)


def _place_of(key: bytes, purpose: bytes) -> float:
    """Returns a request's place among the shares, from 0 to 100. Replicas and releases must agree on it."""
    return int.from_bytes(blake2b(key, digest_size=6, person=purpose).digest()) / 2**48 * 100

"""Decides whether a canary's error rate is clearly worse than `main`'s. No I/O.

Bad requests fail on both, so the evidence must include requests that the canary failed and `main` then served.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import sqrt

from inferbus_schemas.result import MAIN

FEWEST_RESCUES = 10
LEAST_GAP = 0.02  # between the two rates, beyond what chance may give
STANDARD_ERRORS = 3
KEPT_REQUESTS = 2000  # at this many, the counts are halved, so that a change shows


@dataclass(slots=True)
class _Tally:
    tried: float = 0
    failed: float = 0
    rescued: float = 0  # of those that failed, the ones that `main` served


class Guard:
    def __init__(self) -> None:
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)

    def tried(self, name: str, *, failed: bool) -> None:
        """Counts how a request fared at the first variant that it was sent to."""
        tally = self._tallies[name]
        tally.tried += 1
        tally.failed += failed
        if tally.tried >= KEPT_REQUESTS:
            self._tallies[name] = _Tally(tally.tried / 2, tally.failed / 2, tally.rescued / 2)

    def rescued(self, name: str) -> str | None:
        """`main` has served a request that the canary failed. Says why, if the canary should now be taken out."""
        own, main = self._tallies[name], self._tallies[MAIN]
        own.rescued = min(own.rescued + 1, own.failed)
        if own.rescued < FEWEST_RESCUES:
            return None
        # With a share of 100%, main's rate shows only in the requests that it could not rescue.
        main_rate = max(main.failed / (main.tried or 1), (own.failed - own.rescued) / own.tried)
        rate, others = own.failed / own.tried, max(main.tried, own.tried)
        pooled = (own.failed + main_rate * others) / (own.tried + others)
        chance = sqrt(pooled * (1 - pooled) * (1 / own.tried + 1 / others))
        if rate - main_rate < LEAST_GAP + STANDARD_ERRORS * chance:
            return None
        rescues = f"{MAIN} served {own.rescued:,.0f} of those"
        return f"it failed {rate:.0%} of its last {own.tried:,.0f} requests, and {rescues}"

    def forget(self, name: str) -> None:
        self._tallies.pop(name, None)

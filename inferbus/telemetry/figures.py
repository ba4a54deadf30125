"""Counts and times that can be added up across replicas and minutes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from inferbus_schemas.activity import OK, Series
from inferbus_schemas.result import DROPPED

KEPT_BITS = 5  # of a time, which is then within about 3%

_DROPS = frozenset({*DROPPED, "late"})
_NO_FAILURES = _DROPS | {OK, "unneeded"}


@dataclass(slots=True)
class Figures:
    ends: Counter[str] = field(default_factory=Counter)
    ms: Counter[int] = field(default_factory=Counter)
    wait_ms: Counter[int] = field(default_factory=Counter)

    def add(self, other: "Figures | Series") -> None:
        self.ends.update(other.ends)
        self.ms.update(other.ms)
        self.wait_ms.update(other.wait_ms)

    @property
    def ok(self) -> int:
        return self.ends[OK]

    @property
    def dropped(self) -> int:
        return sum(count for end, count in self.ends.items() if end in _DROPS)

    @property
    def error(self) -> int:
        return sum(count for end, count in self.ends.items() if end not in _NO_FAILURES)


def rounded(times: Mapping[int, int]) -> dict[int, int]:
    """Puts times that are nearly the same together, so that a histogram stays small."""
    near = Counter[int]()
    for ms, count in times.items():
        step = 1 << max(0, ms.bit_length() - KEPT_BITS)
        near[max(0, (ms + step // 2) // step * step)] += count
    return near


def percentile(times: Mapping[int, int], share: float) -> int | None:
    ordered, wanted = sorted(times), share * sum(times.values())
    return next(
        (ms for ms, upto in zip(ordered, accumulate(times[ms] for ms in ordered), strict=True) if upto > wanted), None
    )

"""Sets a variant's outcomes beside those of `main`, or of another variant. No I/O."""

from bisect import bisect_right
from collections import Counter
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from inferbus.errors import InvalidRequest
from inferbus.step.expressions import Expression
from inferbus_schemas.result import MAIN, Result, Timing

MAX_EXAMPLES = 5
MAX_SHOWN = 200


class Side(msgspec.Struct):
    name: str
    requests: int = 0
    errors: int = 0
    p50_ms: int | None = None  # of its calls, since a shadow's wait says nothing of its model
    p99_ms: int | None = None


class Example(msgspec.Struct):
    id: str
    at: str  # where the outputs first differ
    main: str
    variant: str


class Comparison(msgspec.Struct):
    role: str
    main: Side  # or the first of two variants
    variant: Side
    # The rest is for a shadow.
    compared: int = 0  # requests that both answered, with their outputs at hand
    agreed: int = 0
    unmatched: int = 0  # its outcomes that have no real one on the result topic
    passed_on: int = 0  # requests that went on to a join or a later stage, so that main's output is not known
    unreadable: int = 0  # pairs in which the expression found nothing
    examples: list[Example] = []


class Contender(NamedTuple):
    """A variant, and where it stands."""

    name: str
    role: str
    stage: str
    branch: str | None = None

    def timings_in(self, result: Result) -> list[Timing]:
        return [
            timing
            for timing in result.timings
            if (timing.stage, timing.variant or MAIN) == (self.stage, self.name)
            and self.branch in (None, timing.branch)
        ]


class Comparer:
    def __init__(self, base: Contender, other: Contender, on: str | None, tolerance: float) -> None:
        self._base, self._other = base, other
        self._on = Expression(on, "--on", ["output"]) if on else None
        self._tolerance = tolerance
        self._found = Comparison("shadow" if base.role == "shadow" else other.role, Side(base.name), Side(other.name))
        self._times: dict[str, Counter[int]] = {base.name: Counter(), other.name: Counter()}

    def count(self, result: Result, of: Contender) -> None:
        """Notes what that variant did for the request, if it had it."""
        side = self._found.main if of is self._base else self._found.variant
        if not (own := of.timings_in(result)):
            return
        # A stage's variant with branches has a timing for each, and has served the request if one of them has.
        has_ended_it = not of.branch and own[-1] is result.timings[-1] and result.status == "error"
        served = [] if has_ended_it else [timing for timing in own if timing.batch_size and not timing.missing]
        if served:
            self._times[of.name][max(each.end_ms for each in served) - min(each.start_ms for each in served)] += 1
        has_failed = not served and (has_ended_it or any(timing.missing == "failed" for timing in own))
        side.requests += bool(served) or has_failed
        side.errors += has_failed

    def are_comparable(self, ours: Result, theirs: Result) -> bool:
        """Counts two outcomes of one request, and says whether their outputs can be compared."""
        pairs = (self._base, ours), (self._other, theirs)
        for of, result in pairs:
            self.count(result, of)
        if not all(result.ok and result.timings for _, result in pairs):
            return False
        is_passed_on = any(of.role != "shadow" and (of.branch or r.timings[-1].stage != of.stage) for of, r in pairs)
        self._found.passed_on += is_passed_on
        return not is_passed_on and all((result.timings[-1].variant or MAIN) == of.name for of, result in pairs)

    def compare(self, request_id: str, ours: Any, theirs: Any) -> None:
        found = self._found
        if on := self._on:
            ours, theirs = found_by(on, {"output": ours}), found_by(on, {"output": theirs})
            if ours is None and theirs is None:  # which must not pass for agreement
                found.unreadable += 1
                return
        found.compared += 1
        if not (difference := first_difference(ours, theirs, self._tolerance)):
            found.agreed += 1
        elif len(found.examples) < MAX_EXAMPLES:
            path, *values = difference
            shown = (msgspec.json.encode(each).decode()[:MAX_SHOWN] for each in values)
            found.examples.append(Example(request_id, f"{'' if on else 'output'}{path}", *shown))

    def result(self, unmatched: int = 0) -> Comparison:
        self._found.unmatched = unmatched
        for side in (self._found.main, self._found.variant):
            times = sorted((+self._times[side.name]).items())
            if totals := list(accumulate(count for _, count in times)):
                side.p50_ms, side.p99_ms = (times[bisect_right(totals, totals[-1] * p // 100)][0] for p in (50, 99))
        return self._found


def first_difference(ours: Any, theirs: Any, tolerance: float, path: str = "") -> tuple[str, Any, Any] | None:
    """Returns the path at which two outputs first differ, and their values there. Numbers may be `tolerance` apart."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        pairs = ((ours[key], theirs[key], f"{path}.{key}") for key in ours)
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = ((ours[index], theirs[index], f"{path}[{index}]") for index in range(len(ours)))
    elif {type(ours), type(theirs)} <= {int, float}:
        is_near = ours == theirs or (max(abs(ours), abs(theirs)) < 1e308 and abs(ours - theirs) <= tolerance)
        return None if is_near else (path, ours, theirs)
    else:
        return None if type(ours) is type(theirs) and ours == theirs else (path, ours, theirs)
    return next(filter(None, (first_difference(a, b, tolerance, at) for a, b, at in pairs)), None)


def found_by(expression: Expression, known: dict[str, Any]) -> Any:
    """Returns the expression's value, or None if it fails."""
    try:
        return expression.value(known)
    except InvalidRequest:
        return None

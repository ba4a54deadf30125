"""Guesses what a language model's call will cost, and learns from what earlier ones did."""

from collections import deque
from collections.abc import Hashable
from math import inf, sqrt
from statistics import fmean, pstdev
from typing import NamedTuple

from inferbus.protocols.limits import Size
from inferbus_schemas.result import Usage

USUAL_RATIO, CAUTIOUS_RATIO = 0.25, 0.5  # tokens for each byte of a prompt
BLIND_ANSWER = 1000
LEAST_SAMPLES, MOST_SAMPLES, MOST_KINDS = 5, 50, 200


class Estimate(NamedTuple):
    tokens: float
    is_blind: bool  # nothing bounds its answer, and none like it has been seen


class _Samples:
    def __init__(self) -> None:
        self._values: deque[float] = deque(maxlen=MOST_SAMPLES)
        self.usual = self._spread = 0.0

    def add(self, value: float) -> None:
        values = self._values
        values.append(value)
        self.usual = fmean(values)
        self._spread = pstdev(values) if len(values) >= LEAST_SAMPLES else 1.5 * max(values) - self.usual

    def high(self, in_flight: int) -> float:
        """Returns an estimate that is unlikely to be too low.

        The errors of many calls mostly cancel out, so each then needs less of a margin. An error of the mean does not.
        """
        return self.usual + self._spread * (1 / sqrt(1 + in_flight) + 0.5 / sqrt(len(self._values)))


class Estimator:
    """An estimate is on the high side, so that the errors of the calls in flight seldom add up to too much."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, tuple[_Samples, _Samples]] = {}  # tokens a byte of prompt, and tokens an answer

    def estimate(self, size: Size, kind: Hashable, in_flight: int) -> Estimate:
        if not (learnt := self._kinds.get((kind, size.most_output))):
            answer = BLIND_ANSWER if size.most_output is None else size.most_output
            return Estimate(size.prompt_bytes * CAUTIOUS_RATIO + answer, size.most_output is None)
        ratios, answers = learnt
        answer_tokens = min(answers.high(in_flight), inf if size.most_output is None else size.most_output)
        return Estimate(size.prompt_bytes * ratios.high(in_flight) + answer_tokens, is_blind=False)

    def needed(self, size: Size, kind: Hashable) -> float:
        """Returns what the call would cost if its answer were as long as it asks for."""
        learnt = self._kinds.get((kind, size.most_output))
        ratio = min(learnt[0].usual, CAUTIOUS_RATIO) if learnt else USUAL_RATIO
        return size.prompt_bytes * ratio + (size.most_output or 0)

    def learn(self, size: Size, kind: Hashable, usage: Usage) -> None:
        if len(self._kinds) > MOST_KINDS:  # callers choose `max_tokens`, so there may be no end of kinds
            self._kinds.clear()
        ratios, answers = self._kinds.setdefault((kind, size.most_output), (_Samples(), _Samples()))
        ratios.add(usage.prompt_tokens / max(1, size.prompt_bytes))
        answers.add(usage.total_tokens - usage.prompt_tokens)


def usage_by_length(size: Size, reply_bytes: int) -> Usage:
    """Estimates a call's usage from its length, for a server that does not say what it cost."""
    prompt, answer = round(size.prompt_bytes * USUAL_RATIO), round(reply_bytes * USUAL_RATIO)
    answer = answer if size.most_output is None else min(answer, size.most_output)
    return Usage(prompt, answer, prompt + answer)

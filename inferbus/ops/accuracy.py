"""Holds each variant's answers against labels. Both wait in a temporary file, so memory does not grow with them."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf, sqrt
from typing import Any, NamedTuple

import msgspec

from inferbus.errors import InferbusError
from inferbus.kafka.records import Record
from inferbus.ops.agreement import found_by
from inferbus.payload import exact, jsontext
from inferbus.step.expressions import Expression
from inferbus.step.hints import absence
from inferbus_schemas import headers as h
from inferbus_schemas.result import MAIN, Result

Z = 1.959964  # for 95%
FEWEST_FOR_AN_INTERVAL = 5  # of a mean

Class = str | float

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
_TRUTHS = {"true": 1.0, "false": 0.0}
_KEEP_NEWEST = (
    "insert into labels values (?, ?, ?) on conflict do update set truth = excluded.truth, at_ms = excluded.at_ms "
    "where excluded.at_ms >= at_ms"
)
# The last answer before the label, or else the first after it.
_PAIRS = """
    select variant, answer, truth from (
        select variant, answer, truth, row_number() over (
            partition by key, variant order by finished_ms > at_ms, abs(finished_ms - min(at_ms, 1e15))
        ) as place from answers join labels using (key)
    ) where place = 1
"""


class Question(NamedTuple):
    """What the flags of the same names say."""

    on: str | None = None
    tolerance: float = 0.0
    label: str | None = None
    label_key: str | None = None
    result_key: str | None = None


class Estimate(msgspec.Struct):
    value: float
    low: float | None = None
    high: float | None = None


class Score(msgspec.Struct):
    variant: str
    count: int
    accuracy: Estimate | None = None
    mean_absolute_error: Estimate | None = None


class Verdict(msgspec.Struct):
    scores: list[Score]
    labels: int
    unmatched: int  # labels that no answer was found for
    unreadable_labels: int
    unreadable_outputs: int
    words_for_numbers: int  # answers that are numbers, and whose labels are not


@dataclass
class _Tally:
    pairs: int = 0
    right: int = 0
    numbers: int = 0  # pairs of two numbers. The next two are Welford's running sums of their errors.
    mean: float = 0.0
    squares: float = 0.0

    def add(self, answer: Class | None, truth: Class, tolerance: float) -> None:
        self.pairs += 1
        if isinstance(answer, float) and isinstance(truth, float):
            self.numbers += 1
            step = (error := abs(answer - truth)) - self.mean
            self.mean += step / self.numbers
            self.squares += step * (error - self.mean)
            self.right += error <= tolerance
        else:
            self.right += answer == truth


class Judge:
    def __init__(self, question: Question) -> None:
        def parse(text: str | None, flag: str, *names: str) -> Expression | None:
            return Expression(text, flag, names) if text else None

        self._on = Expression(question.on or "output", "--on", ["output"])
        self._truth = Expression(question.label or "label", "--label", ["label", "key"])
        self._label_key = parse(question.label_key, "--label-key", "label", "key")
        self._result_key = parse(question.result_key, "--result-key", "key", "id", "headers")
        self._tolerance = question.tolerance
        self._unreadable_labels = 0
        self._why_no_label, self._why_no_answer = "there are none", ""
        self._file = sqlite3.connect("")
        self._file.execute("create table labels (key primary key, truth, at_ms)")
        self._file.execute("create table answers (key, variant, answer, finished_ms)")

    def close(self) -> None:
        self._file.close()

    def add_label(self, label: Any, record_key: bytes | None = None, at_ms: float = inf) -> None:
        """A label of None takes its key's earlier one back."""
        known = {"label": label, "key": None if record_key is None else h.as_text(record_key)}
        key = _as_key(found_by(self._label_key, known) if self._label_key else known["key"])
        if label is None:
            self._file.execute("delete from labels where key = ?", (key,))
        elif key is None or (truth := as_class(found_by(self._truth, known))) is None:
            self._unreadable_labels += 1
            if self._unreadable_labels == 1 and key is None:
                lacking = "they have no key; give --label-key"
                self._why_no_label = _why_nothing(self._label_key, known) if self._label_key else lacking
            elif self._unreadable_labels == 1:
                self._why_no_label = _why_nothing(self._truth, known)
        else:
            self._file.execute(_KEEP_NEWEST, (key, truth, at_ms))

    def labelled_key(self, record: Record, result: Result) -> bytes | None:
        """Returns the key of the result's label, if it has one."""
        keys: list[Any] = [None if record.key is None else h.as_text(record.key), result.id]
        if self._result_key:
            headers = {name: value and h.as_text(value) for name, value in record.headers}
            keys = [found_by(self._result_key, {"key": keys[0], "id": result.id, "headers": headers})]
        question = "select 1 from labels where key = ?"
        return next((key for key in map(_as_key, keys) if self._file.execute(question, (key,)).fetchone()), None)

    def add_answer(self, key: bytes, result: Result, output: Any, *, is_shadow: bool) -> None:
        """A pipeline's answer counts for each variant that had a part in it, and for `main` only if none had."""
        if (answer := as_class(found_by(self._on, {"output": output}))) is None and not self._why_no_answer:
            self._why_no_answer = _why_nothing(self._on, {"output": output})
        timings = result.timings[-1:] if is_shadow else result.timings
        for variant in {each.variant for each in timings if not each.missing} - {None, MAIN} or {MAIN}:
            self._file.execute("insert into answers values (?, ?, ?, ?)", (key, variant, answer, result.finished_ms))

    def has_answers_of(self, variant: str) -> bool:
        return bool(self._file.execute("select 1 from answers where variant = ?", (variant,)).fetchone())

    def verdict(self, variants: Sequence[str] = ()) -> Verdict:
        """Gives the scores of those variants, or else of all. Raises if there is nothing to give a score for."""
        (labels,) = self._file.execute("select count(*) from labels").fetchone()
        (matched,) = self._file.execute("select count(distinct key) from answers").fetchone()
        if not labels:
            raise InferbusError(f"no label can be used, since {self._why_no_label}")
        if not matched:
            raise InferbusError(
                f"none of the {labels:,} labels has the key or the id of an ok result; "
                "check --label-key, --result-key and --since"
            )
        if not self._file.execute("select 1 from answers where answer is not null").fetchone():
            raise InferbusError(f"no answer can be used, since {self._why_no_answer}")
        tallies, unreadable, has_fractions, has_amounts = defaultdict[str, _Tally](_Tally), 0, False, False
        words_for_numbers = 0
        for variant, answer, truth in self._file.execute(_PAIRS):
            if variants and variant not in variants:
                continue
            tallies[variant].add(answer, truth, self._tolerance)  # an answer with no class is a wrong one
            unreadable += answer is None
            words_for_numbers += isinstance(answer, float) and isinstance(truth, str)
            if isinstance(answer, float) and isinstance(truth, float):
                has_fractions |= not (answer.is_integer() and truth.is_integer())
                has_amounts |= not {answer, truth} <= {0, 1}
        scores = []
        for name in variants or sorted(tallies, key=lambda name: (name != MAIN, name)):
            tally = tallies[name]
            score = Score(name, tally.numbers if has_fractions and not self._tolerance else tally.pairs)
            if tally.pairs and (self._tolerance or not has_fractions):
                score.accuracy = share_of(tally.right, tally.pairs)
            if tally.numbers and has_amounts:
                score.mean_absolute_error = _mean_error(tally)
            scores.append(score)
        if has_fractions:
            unreadable = sum(tally.pairs - tally.numbers for tally in tallies.values()) - words_for_numbers
        return Verdict(scores, labels, labels - matched, self._unreadable_labels, unreadable, words_for_numbers)


def as_class(value: Any) -> Class | None:
    """Returns a label or an answer in one form for all its spellings, since a CSV file has only text."""
    if isinstance(value, str):
        text = value.strip().encode(errors="backslashreplace").decode()
        if not _NUMBER.fullmatch(text):
            return _TRUTHS.get(text.lower(), text) if text else None
        value = int(text) if text.lstrip("-").isdigit() and len(text) < 100 else float(text)
    if isinstance(value, int):
        return float(value) if abs(value) <= 2**53 else str(value)  # a larger one is a code, which a float would blur
    return float(value) if isinstance(value, float) and abs(value) < 1e150 else None


def share_of(right: int, count: int) -> Estimate:
    """Returns the share with Wilson's interval, which holds near 0 and 1 too."""
    share, spread = right / count, Z * Z / count
    middle = (share + spread / 2) / (1 + spread)
    margin = Z * sqrt(share * (1 - share) / count + spread / count / 4) / (1 + spread)
    return Estimate(share, max(0.0, middle - margin), min(1.0, middle + margin))


def _mean_error(tally: _Tally) -> Estimate:
    if tally.numbers < FEWEST_FOR_AN_INTERVAL:
        return Estimate(tally.mean)
    freedom = tally.numbers - 1
    student = Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)  # as a series
    margin = student * sqrt(tally.squares / freedom / tally.numbers)
    return Estimate(tally.mean, max(0.0, tally.mean - margin), tally.mean + margin)


def _as_key(value: Any) -> bytes | None:
    """Returns one form for a key, whether it came as text or as JSON, and however that was spaced."""
    if isinstance(value, str) and value.startswith(("{", '"')):
        with suppress(jsontext.NotJson, UnicodeError):
            jsontext.check_depth(text := value.encode())
            value = exact.loads(text)
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        value = value["payload"]
    if value is None:
        return None
    return value.encode(errors="backslashreplace") if isinstance(value, str) else exact.dumps(value)


def _why_nothing(expression: Expression, known: dict[str, Any]) -> str:
    if absent := next(filter(None, (absence(known, path) for path in sorted(expression.paths))), None):
        return f"{expression.place} finds nothing: {absent[0]}"
    kind = exact.kind_of(found_by(expression, known))
    return f"{expression.place} gives {kind}; have it pick one class or number"

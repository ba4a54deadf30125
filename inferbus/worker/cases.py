"""`inferbus test`: reads a file of cases, serves each in a trial, and says how it differs from what was expected."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import unified_diff
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from inferbus.config import Config, StepSettings
from inferbus.config.source import read_file
from inferbus.config.stage import each_of
from inferbus.config.steps import all_steps
from inferbus.config.values import Bare, Section, nearest, unmarked
from inferbus.engine.request import Failure, Write
from inferbus.errors import ConfigError
from inferbus.kafka.records import Record
from inferbus.payload import exact, jsontext, media
from inferbus.payload.framing import PREFIX_BYTES
from inferbus.payload.media import Body
from inferbus.protocols import model_of
from inferbus.registry.schemas import Subject, subjects_of
from inferbus.step.bodies import json_body, parsed, parsed_output
from inferbus.worker.trial import Outcome, Trial, open_trial, record_of
from inferbus_schemas import headers as h
from inferbus_schemas.result import MAIN, label_of


class Emitted(Section):
    topic: str
    key: Any = None
    value: Any = None
    headers: dict[str, str] = Field({})


class Expected(Section):
    """Only the keys that are given are compared."""

    input: Any = None
    inputs: dict[str, Any] = Field({})
    status: Literal["ok", "error", "dropped", "skipped"] | None = None
    error: str | None = None  # a part of its code or of its message
    output: Any = None
    emitted: list[Emitted] = Field([])


class Case(Section):
    name: str = ""
    model: str | None = None
    variant: str | None = None
    event: Any = None
    request: Any = None
    key: Any = None
    headers: dict[str, str] = Field({})
    answer: Any = None
    answers: dict[str, Any] = Field({})
    fails: dict[str, str] = Field({})
    expect: Expected

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.model_fields_set & {"event", "request"}) != 1:
            raise ValueError("give either an `event` of the source or a `request`")
        if not self.expect.model_fields_set:
            raise ValueError("`expect` is empty, so nothing would be tested")
        return self


class _File(Section):
    model: str | None = None
    cases: list[Case] = Field(min_length=1)


_SECTION_AT_DEPTH: dict[int, type[Section]] = {1: _File, 3: Case, 4: Expected}


def read_cases(path: Path) -> list[tuple[str, Case]]:
    """Returns each case with its file and line. Raises ConfigError."""
    given = read_file(path, is_data=True)
    try:
        file = _File.model_validate({key: _typed(each) for key, each in given.values.items() if key[:2] != "x-"})
    except ValidationError as error:
        lines = []
        for details in error.errors():
            at = tuple(map(str, details["loc"]))
            words = details["msg"].removeprefix("Value error, ")
            if details["type"] == "extra_forbidden":
                keys = _SECTION_AT_DEPTH.get(len(at), Emitted).model_fields
                words = f"unknown key; {nearest(at[-1], keys)}"
            lines.append(f"{given.place_of((*at, 'expect')) or path}: {'.'.join(at)}: {words}")
        raise ConfigError("\n".join(lines)) from None
    places = [
        next(place for at, place in given.places.items() if at[:2] == ("cases", str(number)))
        for number in range(len(file.cases))
    ]
    cases = [case.model_copy(update={"model": case.model or file.model}) for case in file.cases]
    return list(zip(places, cases, strict=True))


async def run_case(config: Config, case: Case) -> list[str]:
    """Returns the lines that say how the case failed, or none. Raises ConfigError if it does not fit the config."""
    name = _name_of(config, case)
    models = _Models(config, name, case)
    async with open_trial(config, name, case.variant, models.answer) as trial:
        outcome = await trial.serve(_record(trial.config, name, case))
    lines = list(_differences(case, outcome, models, _Reader(trial, name)))
    return lines and [*lines, *(f"note: {each.getMessage()}" for each in outcome.warnings)]


class _Models:
    """A case's answers and expected inputs, by the label of the model that each is for."""

    def __init__(self, config: Config, name: str, case: Case) -> None:
        steps = list(all_steps(config, name))
        self.settings: dict[str, StepSettings] = {label: each for step in steps for label, each in step.models.items()}
        self.unanswered: set[str] = set()
        self._case = case
        variants = [MAIN, *(each.name for each in config.topics(name).variants)]
        if case.variant and case.variant not in variants:
            raise ConfigError(f"{name} has no variant {case.variant}; {nearest(case.variant, variants)}")
        self._first = [label for label in steps[0].models if "/" not in label]
        self._answers = self.by_name(case.answers, case, "answer")
        self._fails = self.by_name(case.fails)

    def by_name(self, several: Mapping[str, Any], holder: Section | None = None, single: str = "") -> dict[str, Any]:
        """`single` is the holder's key for a value that is meant for the first model."""
        for label in several.keys() - self.settings.keys():
            raise ConfigError(f"no model is named {label}; {nearest(label, self.settings)}")
        if not holder or single not in holder.model_fields_set:
            return dict(several)
        if len(self._first) > 1:
            raise ConfigError(f"the first stage has branches, so give `{single}s` by name: {', '.join(self._first)}")
        return {self._first[0]: getattr(holder, single), **several}

    def answer(self, label: str, number: int) -> Body | str:
        """The case's variant has the answer of the model that it stands in for, unless it is given its own."""
        is_chosen = label == label_of(model_of(label), self._case.variant)
        named = next((each for each in (label, model_of(label)) if each in self._answers), None)
        if failure := self._fails.get(label if label in self._fails or not is_chosen else model_of(label)):
            return str(failure)
        if named is None:
            self.unanswered.add(label)
            return "the case has no answer for it"
        answer, settings = self._answers[named], self.settings[label]
        if each_of(settings):
            if not isinstance(answer, list) or number >= len(answer):
                self.unanswered.add(f"item {number} of {label}, which takes a list")
                return "the case has no answer for it"
            answer = answer[number]
        if settings.prompt and not (isinstance(answer, dict) and "choices" in answer):
            text = answer if isinstance(answer, str) else exact.dumps(answer).decode()
            answer = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
        return json_body(answer)

    def input_of(self, label: str, outcome: Outcome) -> Any:
        """Returns None for a model that was not called, and a list for one with `each`."""
        label = own if (own := label_of(label, self._case.variant)) in self.settings else label
        inputs = [parsed(sent.given, keep_digits=True) for sent in outcome.sent.get(label, ())]
        return inputs if each_of(self.settings[label]) else next(iter(inputs), None)


class _Reader:
    """Reads emitted records back into the values that a case gives."""

    def __init__(self, trial: Trial, name: str) -> None:
        self._schemas = trial.schemas
        self._emits = {emit.topic: emit for emit in trial.config.owner(name).emit}

    def as_expected(self, write: Write, expected: Emitted | None) -> dict[str, Any]:
        emit = self._emits[write.topic]
        values, keys = subjects_of(emit)
        is_text = emit.format == "raw" and write.value is not None
        whole = {
            "topic": write.topic,
            "key": self._read(write.key, keys),
            "value": h.as_text(write.value or b"") if is_text else self._read(write.value, values),
            "headers": {
                name: h.as_text(value or b"") for name, value in write.headers if not name.startswith("inferbus-")
            },
        }
        return {key: whole[key] for key in (expected.model_fields_set if expected else ("topic", "key", "value"))}

    def _read(self, data: bytes | None, subject: Subject | None) -> Any:
        if data and subject and data[0] == 0:
            return self._schemas.require(subject)[1].read(data[PREFIX_BYTES:])
        return None if data is None else _json_or_text(data)


def _differences(case: Case, outcome: Outcome, models: _Models, reader: _Reader) -> Iterator[str]:
    expect, request = case.expect, outcome.request
    assert request
    given, failure = expect.model_fields_set, request.answer if type(request.answer) is Failure else None
    for label, expected in models.by_name(expect.inputs, expect, "input").items():
        yield from _diff(f"the input of {label}", expected, models.input_of(label, outcome))
    if models.unanswered:
        if given - {"input", "inputs"}:
            yield f"there is no answer for {' or '.join(sorted(models.unanswered))}; add it to `answers`"
        return
    status = failure.status if failure else "ok" if request.answer else "skipped"
    words = f"{failure.code}: {failure.message}" if failure else ""
    allowed = [expect.status] if expect.status else ["error"] if expect.error else ["ok", "skipped"]
    if status not in allowed:
        yield f"its status is {status}, not {allowed[0]}{f'; {words}' if words else ''}"
    elif expect.error and expect.error not in words:
        yield f"its error does not hold {expect.error!r}; it is {words}"
    if case.variant in outcome.borne and not case.fails:  # or `main`'s answer would pass for the variant's
        yield f"the variant {case.variant} failed: {outcome.borne[case.variant or ''].message}"
    if "output" in given:
        output = parsed_output(request.answer) if type(request.answer) is Body else None
        yield from _diff("the output", expect.output, output)
    if "emitted" in given:
        expected = [each.model_dump(exclude_unset=True) for each in expect.emitted]
        for each in expected:
            if isinstance(each.get("key"), str):  # a key's bytes do not say whether 1 or "1" was meant
                each["key"] = _json_or_text(each["key"].encode())
        pairs = zip(outcome.emitted, [*expect.emitted, *[None] * len(outcome.emitted)], strict=False)
        yield from _diff("the emitted records", expected, [reader.as_expected(*pair) for pair in pairs])


def _diff(subject: str, expected: Any, actual: Any) -> list[str]:
    def lines(value: Any) -> list[str]:
        plain = json.loads(
            exact.dumps(value), parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n
        )
        return json.dumps(plain, indent=2, sort_keys=True, ensure_ascii=False).splitlines()

    changes = list(unified_diff(lines(expected), lines(actual), lineterm="", n=5))[3:]
    return changes and [f"{subject} (- expected, + actual):", *(f"  {line}" for line in changes)]


def _name_of(config: Config, case: Case) -> str:
    names = [*config.models, *config.pipelines]
    if not names:
        raise ConfigError("the config has no model and no pipeline; give --config, or run this beside inferbus.yaml")
    if case.model is None and len(names) == 1:
        return names[0]
    if case.model not in names:
        raise ConfigError(f"set `model` to the name that it tests; {nearest(case.model or '', names)}")
    return case.model or ""


def _record(config: Config, name: str, case: Case) -> Record:
    source, headers = config.owner(name).source, [(key, text.encode()) for key, text in case.headers.items()]
    if "request" in case.model_fields_set:
        is_text = media.kind_of(case.headers.get(h.CONTENT_TYPE, media.JSON)) != "json"
        return record_of(config.topics(name).requests, _bytes(case.key), _bytes(case.request, is_text=is_text), headers)
    if not source:
        raise ConfigError(f"{name} has no `source`, so give a `request` in place of `event`")
    key = _bytes(case.key, is_text=source.key_format != "json")
    return record_of(source.topic, key, _bytes(case.event, is_text=source.format == "raw"), headers)


def _bytes(value: Any, *, is_text: bool = True) -> bytes | None:
    if value is None:
        return None
    return value.encode(errors="surrogatepass") if is_text and isinstance(value, str) else exact.dumps(value)


def _json_or_text(data: bytes) -> Any:
    with suppress(jsontext.NotJson):
        return exact.loads(data)
    return h.as_text(data)


def _typed(value: Any) -> Any:
    """Returns what YAML holds as JSON would have it. A number keeps every digit, and a date or `no` stays text."""
    if isinstance(value, dict):
        return {name: _typed(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_typed(each) for each in value]
    if isinstance(value, Bare):
        with suppress(jsontext.NotJson):
            return exact.loads(value.encode())
    return unmarked(value, typed=True)

"""Where a request goes after a stage, and with what body. No I/O.

The stage that has just answered does the mapping, so what travels is an ordinary request for the
next model, and a skipped stage costs no trip through Kafka. A model is a pipeline of one stage.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from inferbus.config import ModelSettings
from inferbus.config.events import EmitSettings
from inferbus.config.pipeline import RESERVED_NAMES, PipelineSettings
from inferbus.errors import InvalidRequest
from inferbus.flow.expressions import Expression, Path, prune
from inferbus.formats.format import LOGGED, OUTPUT, Known
from inferbus.payload import exact, jsontext, media
from inferbus.payload.media import Body

OF_THE_RECORD = "id", "key", "headers"
OF_THE_OUTCOME = "output", "error"

_RENAMED = {"predictions": "instances", "outputs": "inputs", "data": "data"}


class Hop(NamedTuple):
    stage: int | None  # None for the result
    body: Body
    carried: Known


class Rule(NamedTuple):
    """An entry of `emit`."""

    place: str
    settings: EmitSettings
    when: Expression | None
    value: Expression | None
    key: Expression | None


class _Step(NamedTuple):
    name: str
    when: Expression | None
    input: Expression | None
    output: Expression | None


class Flow:
    def __init__(self, name: str, owner: ModelSettings | PipelineSettings) -> None:
        """Raises ConfigError for an expression that is wrong."""
        pipeline = owner if isinstance(owner, PipelineSettings) else None
        self.place = f"{'pipelines' if pipeline else 'models'}.{name}"
        self.names = [stage.name for stage in pipeline.stages] if pipeline else [name]
        # A stage's name wins a clash, even before that stage has answered.
        self._taken = self.names if pipeline else []
        seen = [*RESERVED_NAMES, *self._unless_taken(OF_THE_RECORD)]

        self.expressions: list[Expression] = []

        def parse(text: str | None, key: str, names: Iterable[str] = seen) -> Expression | None:
            if text is None:
                return None
            self.expressions.append(Expression(text, f"{self.place}.{key}", list(names)))
            return self.expressions[-1]

        self.when = parse(owner.source.when if owner.source else None, "source.when", set(seen) - {"previous"})
        self._steps = []
        for stage in pipeline.stages if pipeline else ():
            when, body = parse(stage.when, f"{stage.name}.when"), parse(stage.input, f"{stage.name}.input")
            seen.append(stage.name)
            self._steps.append(_Step(stage.name, when, body, parse(stage.output, f"{stage.name}.output")))
        if isinstance(owner, ModelSettings):
            self._steps.append(_Step("previous", None, parse(owner.input, "input"), parse(owner.output, "output")))
        self._output = parse(pipeline.output if pipeline else None, "output")
        self._speaks_v2 = [stage.protocol == "v2" for stage in pipeline.stages] if pipeline else []

        at_the_end, self.rules = {*seen, *OF_THE_OUTCOME} - {"previous"}, []
        for number, emit in enumerate(owner.emit):
            is_as_it_came = emit.key_format in (None, "raw")
            texts = {"when": emit.when, "value": emit.value, "key": emit.key or (None if is_as_it_came else "key")}
            parsed = (parse(text, f"emit.{number}.{key}", at_the_end) for key, text in texts.items())
            self.rules.append(Rule(f"{self.place}.emit.{number}", emit, *parsed))
        emit_paths = _paths(expression for rule in self.rules for expression in rule[2:])
        of_all = {(name,) for name in OF_THE_OUTCOME if () in emit_paths}
        self.emit_reads = self._among((*OF_THE_RECORD, *OF_THE_OUTCOME), emit_paths | of_all)

        # A hook is told of the request as it came, which the last stage or a reader of raw Avro would not know.
        self.logs_request = bool((pipeline or owner.source) and (owner.hooks.custom or owner.hooks.request_log))
        self.keeps_digits = bool(owner.source or owner.emit)
        last = _paths([self._output]) | emit_paths | ({(LOGGED,)} if self.logs_request else set())
        # What is read once a stage has been given its input: by its `output`, and by everything after it.
        self._read_after = [
            last | _paths([step.output, *(each for later in self._steps[index + 1 :] for each in later[1:])])
            for index, step in enumerate(self._steps)
        ]
        self._parses_output = [
            any(path[:1] in ((), ("previous",), (step.name,)) for path in paths)
            for step, paths in zip(self._steps, self._read_after, strict=True)
        ]
        self.reads = self._among(OF_THE_RECORD, self._read_after[0] | _paths(self._steps[0][1:]))
        self.when_reads = self._among(OF_THE_RECORD, _paths([self.when]))

    @property
    def starts_as_is(self) -> bool:
        """Whether `enter` gives every request back unchanged, and carries nothing."""
        return not (self._steps[0].when or self._steps[0].input or self._read_after[0])

    def ends_as_is(self, index: int) -> bool:
        """Whether `leave` makes every output of that stage the result, unchanged."""
        return index == len(self._steps) - 1 and not (self._steps[index].output or self._output)

    def enter(self, known: Known, request: Body | None) -> tuple[Body, bool]:
        """The first stage's input, and whether that stage is skipped. With no body, the request is in `known` alone."""
        step = self._steps[0]
        is_skipped = bool(step.when and not step.when.holds(known))
        if step.input and not is_skipped:
            return _json(step.input.required(known)), False
        return request or _json(known["request"]), is_skipped

    def leave(self, index: int, carried: Known, output: Body, *, skipped: bool = False) -> Hop:
        """If the stage was skipped, `output` is the request itself."""
        step, known = self._steps[index], dict(carried)
        if self._parses_output[index] and not skipped:
            known["previous"] = known[step.name] = parsed_output(output)
        if step.output and not skipped:
            known["previous"] = known[step.name] = known[OUTPUT] = step.output.required(known)
            output = _json(known[OUTPUT])
        for following in range(index + 1, len(self._steps)):
            later = self._steps[following]
            if not later.when or later.when.holds(known):
                if later.input:
                    output = _json(later.input.required(known))
                elif not skipped:
                    output = _as_input(output, self._speaks_v2[index])
                return Hop(following, output, self.carry(known, following))
        if self._output:
            known[OUTPUT] = self._output.value(known)
            output = _json(known[OUTPUT])
        return Hop(None, output, known)

    def carry(self, known: Known, to: int) -> Known:
        """The part of what is known that is still read once that stage has its input."""
        paths = self._read_after[to]
        kept = prune(known, paths) if paths else {}
        return {name: value for name, value in kept.items() if name not in ("previous", OUTPUT)}

    def _unless_taken(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._taken]

    def _among(self, names: Iterable[str], paths: set[Path]) -> list[str]:
        """Those of the names that the paths start with."""
        return [name for name in self._unless_taken(names) if any(path[:1] == (name,) for path in paths)]


def parsed(body: Body, *, keep_digits: bool) -> Any:
    """A body as expressions see it: JSON, text, or else base64."""
    try:
        if body.content_type == media.JSON or media.kind_of(body.content_type) == "json":
            return exact.loads(body.body, keep_digits=keep_digits)
        return media.embed(body.body, body.content_type)
    except ValueError as error:
        raise InvalidRequest(f"the value is not valid {body.content_type}: {error}") from None


def parsed_output(output: Body) -> Any:
    if output.content_type != media.JSON:
        output = Body(output.body, media.type_in_result(output.body, output.content_type))
    return parsed(output, keep_digits=False)


def _paths(expressions: Iterable[Expression | None]) -> set[Path]:
    return {path for expression in expressions if expression for path in expression.paths}


def _as_input(output: Body, from_v2: bool) -> Body:
    if from_v2 and media.is_protobuf(output.content_type):
        from inferbus.protocols.v2 import codec  # numpy and protobuf are slow to import

        return Body(codec.response_as_request(codec.parse_response(output.body)), output.content_type)
    if media.kind_of(output.content_type) == "json" and output.body.lstrip().startswith(b"{"):
        fields = jsontext.decode(output.body, jsontext.OBJECT)
        for name, renamed in _RENAMED.items():
            # Seldon's `data` is an object. Any other `data` is just a field.
            if name in fields and (name != "data" or bytes(fields[name]).startswith(b"{")):
                return Body(jsontext.encode({renamed: fields[name]}), media.JSON)
    return output


def _json(value: Any) -> Body:
    return Body(exact.dumps(value), media.JSON)

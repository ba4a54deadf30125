"""Where a request goes after a stage, and with what body. No I/O.

The stage that has just answered does the mapping, so what travels is an ordinary request for the
next model, and a skipped stage costs no trip through Kafka.
"""

from typing import Any, NamedTuple

from inferbus.config.pipeline import PipelineSettings
from inferbus.errors import InvalidRequest
from inferbus.flow.expressions import Expression, prune
from inferbus.formats.format import Known
from inferbus.payload import jsontext, media
from inferbus.payload.media import Body

_RENAMED = {"predictions": "instances", "outputs": "inputs", "data": "data"}


class Hop(NamedTuple):
    stage: int | None  # None for the result
    body: Body
    carried: Known


class _Step(NamedTuple):
    name: str
    when: Expression | None
    input: Expression | None
    output: Expression | None


class Flow:
    def __init__(self, name: str, pipeline: PipelineSettings | None = None) -> None:
        """With no pipeline, it is a model's: one stage, which maps nothing."""
        stages = pipeline.stages if pipeline else []
        names = ["request", "previous"]

        def parse(text: str | None, key: str) -> Expression | None:
            return None if text is None else Expression(text, f"pipelines.{name}.{key}", names)

        self._steps = [] if pipeline else [_Step(name, None, None, None)]
        for stage in stages:
            when, body = parse(stage.when, f"{stage.name}.when"), parse(stage.input, f"{stage.name}.input")
            names.append(stage.name)
            self._steps.append(_Step(stage.name, when, body, parse(stage.output, f"{stage.name}.output")))
        self._output = parse(pipeline.output if pipeline else None, "output")
        self.names = [step.name for step in self._steps]
        self._speaks_v2 = [stage.protocol == "v2" for stage in stages]
        # What is read once a stage has been given its input: by its `output`, and by everything after it.
        self._read_after = [
            {
                path
                for expression in (
                    step.output,
                    self._output,
                    *(e for later in self._steps[index + 1 :] for e in later[1:]),
                )
                if expression
                for path in expression.paths
            }
            for index, step in enumerate(self._steps)
        ]

    @property
    def starts_as_is(self) -> bool:
        """Whether `enter` gives every request back unchanged, and carries nothing."""
        return not (self._steps[0].when or self._steps[0].input or self._read_after[0])

    def ends_as_is(self, index: int) -> bool:
        """Whether `leave` makes every output of that stage the result, unchanged."""
        return index == len(self._steps) - 1 and not (self._steps[index].output or self._output)

    def enter(self, request: Body) -> tuple[Body | None, Known]:
        """The first stage's input, or None if it is skipped."""
        step = self._steps[0]
        if self.starts_as_is:
            return request, {}
        known = dict.fromkeys(("request", "previous"), _parsed(request))
        if step.when and not step.when.holds(known):
            return None, known
        return (_json(step.input.required(known)) if step.input else request), self._carry(known, 0)

    def leave(self, index: int, carried: Known, output: Body, *, skipped: bool = False) -> Hop:
        """If the stage was skipped, `output` is the request itself."""
        step, known = self._steps[index], carried
        if self._read_after[index] and not skipped:
            as_in_result = Body(output.body, media.type_in_result(output.body, output.content_type))
            known = carried | dict.fromkeys(("previous", step.name), _parsed(as_in_result))
        if step.output and not skipped:
            known = known | dict.fromkeys(("previous", step.name), step.output.required(known))
            output = _json(known["previous"])
        for following, later in enumerate(self._steps[index + 1 :], start=index + 1):
            if not later.when or later.when.holds(known):
                if later.input:
                    output = _json(later.input.required(known))
                elif not skipped:
                    output = _as_input(output, self._speaks_v2[index])
                return Hop(following, output, self._carry(known, following))
        return Hop(None, _json(self._output.value(known)) if self._output else output, {})

    def _carry(self, known: Known, to: int) -> Known:
        paths = self._read_after[to]
        return {name: value for name, value in prune(known, paths).items() if name != "previous"} if paths else {}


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


def _parsed(body: Body) -> Any:
    try:
        if media.kind_of(body.content_type) == "json":
            return jsontext.loads(body.body)
        return media.embed(body.body, body.content_type)
    except ValueError as error:
        raise InvalidRequest(f"the value is not valid {body.content_type}: {error}") from None


def _json(value: Any) -> Body:
    return Body(jsontext.dumps(value), media.JSON)

"""Gives a branch or a variant its own input and output. No I/O."""

from collections.abc import Callable
from typing import NamedTuple

from inferbus.backends.wrapper import Wrapper
from inferbus.engine.ports import Backend
from inferbus.engine.request import Attempt, Failure
from inferbus.payload.media import Body
from inferbus.protocols.base import Query
from inferbus.step.bodies import json_body, parsed_output
from inferbus.step.expressions import Expression
from inferbus.step.formats.format import OUTPUT


class Input(NamedTuple):
    """Makes a model's query: from what the expression gives, or else from the query that came."""

    expression: Expression | None
    prepare: Callable[[Query], Query]

    def apply(self, attempt: Attempt) -> None:
        """Replaces the attempt's query, or gives it a failure."""
        try:
            query = attempt.query
            if self.expression:
                body = json_body(self.expression.required(attempt.known))
                query = Query(query.target, body.body, body.content_type)
            attempt.query = self.prepare(query)
        except Exception as error:
            attempt.answer = Failure.of_unread(error, attempt.request.record)


class Output(NamedTuple):
    """Reshapes an answer, which the expression sees as `previous` and under that name."""

    expression: Expression
    name: str

    def apply(self, attempt: Attempt, answer: Body) -> None:
        try:
            given = parsed_output(answer)
            value = self.expression.required(attempt.known | {"previous": given, self.name: given})
            attempt.answer, attempt.known = json_body(value), attempt.known | {OUTPUT: value}
        except Exception as error:
            attempt.failures += attempt.batch_size > 0  # the call that gave the answer still counts
            attempt.answer = Failure.of_unread(error, attempt.request.record)


class Mapped(Wrapper):
    def __init__(self, backend: Backend, input: Input | None, output: Output | None) -> None:
        super().__init__({"": backend})
        self._input = input
        self._output = output

    def _open(self, attempt: Attempt, now_ms: int) -> None:
        if self._input:
            self._input.apply(attempt)
        (self._done if attempt.answer else self._to_submit[""]).append(attempt)

    def _hear(self, name: str, attempt: Attempt, now_ms: int) -> None:
        if self._output and type(attempt.answer) is Body:
            self._output.apply(attempt, attempt.answer)
        self._done.append(attempt)

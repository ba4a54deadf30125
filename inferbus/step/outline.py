"""The parts of a flow, with their expressions parsed: its stages, what each calls, and its entries of `emit`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from inferbus.config import StepSettings
from inferbus.config.events import EmitSettings
from inferbus.config.stage import StageSettings
from inferbus.step.expressions import Expression
from inferbus.step.hints import Path


class Rule(NamedTuple):
    """An entry of `emit`."""

    place: str
    settings: EmitSettings
    when: Expression | None
    value: Expression | None
    key: Expression | None
    each: Expression | None
    headers: Mapping[str, Expression]

    @property
    def expressions(self) -> list[Expression | None]:
        return [self.when, self.value, self.key, self.each, *self.headers.values()]

    @property
    def derives_key(self) -> bool:
        """Whether it writes one record, whose key follows from the source's key alone."""
        # Rows may share a part of their keys, so such a part is deleted unseen only if the config asks for that.
        depth = 1 if self.settings.tombstones else None
        return not self.each and (not self.key or {path[:depth] for path in self.key.paths} == {("key",)})

    def recalls(self, *, on_table: bool) -> bool:
        """Says whether it must look up a key's records in order to delete them."""
        return not self.derives_key and self.settings.deletes(on_table=on_table)


class Callee(NamedTuple):
    """What a step calls: a model, a model for each item, or branches. Its variants stand in for it."""

    name: str  # its stage's or its branch's
    settings: StepSettings
    when: Expression | None = None
    each: Expression | None = None
    input: Expression | None = None
    output: Expression | None = None
    branches: Sequence["Callee"] = ()
    variants: Mapping[str, "Callee"] = {}

    def walk(self) -> Iterator["Callee"]:
        yield self
        for inner in (*self.branches, *self.variants.values()):
            yield from inner.walk()

    @property
    def takes_body(self) -> bool:
        """Whether some model in it is sent the body that came to its stage."""
        own = not (self.each or self.input) and (not self.branches or any(each.takes_body for each in self.branches))
        return own or any(each.takes_body for each in self.variants.values())


class Stage(NamedTuple):
    name: str
    when: Expression | None
    input: Expression | None
    output: Expression | None
    callee: Callee

    @property
    def reads_to_call(self) -> set[Path]:
        """What its callee reads of what was known before it."""
        callees = list(self.callee.walk())
        paths = paths_of(expression for each in callees for expression in (each.when, each.each, each.input))
        return paths | without_previous(paths_of(each.output for each in callees))

    @property
    def reads_of_answer(self) -> set[Path]:
        return paths_of([self.output, *(each.output for each in self.callee.variants.values())])

    @property
    def reads(self) -> set[Path]:
        return paths_of([self.when, self.input]) | self.reads_to_call | self.reads_of_answer

    @property
    def joins_all(self) -> bool:
        """Whether its answer is an object that we made, and no model's reply."""
        return (
            isinstance(self.callee.settings, StageSettings)
            and bool(self.callee.branches)
            and self.callee.settings.join == "all"
        )

    @property
    def speaks_v2(self) -> bool:
        return any(each.settings.protocol == "v2" for each in self.callee.walk())


def paths_of(expressions: Iterable[Expression | None]) -> set[Path]:
    return {path for expression in expressions if expression for path in expression.paths}


def without_previous(paths: set[Path]) -> set[Path]:
    """Returns the paths but those into `previous`, for expressions in which that is an answer still to come."""
    return {path for path in paths if path[:1] != ("previous",)}

"""Where a request goes after a stage, and with what body. No I/O.

The stage that has just answered does the mapping, so what travels is an ordinary request for the
next model, and a skipped stage costs no trip through Kafka. A model is a pipeline of one stage.
Only a stage's branches, items and variants map for themselves, from what was carried to them.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from inferbus.config import ModelSettings, StepSettings
from inferbus.config.pipeline import ITEM, RESERVED_NAMES, PipelineSettings
from inferbus.config.prompt import PromptSettings
from inferbus.config.stage import LinkSettings, StageSettings, branches_of, each_of, variants_of
from inferbus.engine.request import Known
from inferbus.errors import ConfigError
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.step.bodies import as_input, json_body, parsed_output
from inferbus.step.expressions import Expression, OutputOfItems, prune
from inferbus.step.formats.format import LOGGED, OUTPUT
from inferbus.step.hints import Path
from inferbus.step.outline import Callee, Rule, Stage, paths_of, without_previous
from inferbus.step.prompt import Prompt

OF_THE_RECORD = "id", "key", "headers"
OF_THE_OUTCOME = "output", "error"
CHANGE = "change"  # what a source's envelope says of the change
OF_THE_ANSWER = "variant", "version"
INDEX = "index"

_NO_BODY = Body(b"{}", media.JSON)  # for a stage whose branches all make their own


Mapper = str | PromptSettings  # what makes a model's input


class Exit(NamedTuple):
    stage: int | None  # None for the result
    body: Body
    carried: Known


class Flow:
    def __init__(self, name: str, owner: ModelSettings | PipelineSettings) -> None:
        """Raises ConfigError for an expression that is wrong."""
        pipeline = owner if isinstance(owner, PipelineSettings) else None
        self.place = f"{'pipelines' if pipeline else 'models'}.{name}"
        self.names = [stage.name for stage in pipeline.stages] if pipeline else [name]
        # A stage's name wins a clash, even before that stage has answered.
        self._taken = [each.name for stage in pipeline.stages for each in (stage, *stage.parallel)] if pipeline else []
        seen = [*RESERVED_NAMES, *self._unless_taken(OF_THE_RECORD)]
        if owner.source and owner.source.envelope:
            seen += self._unless_taken([CHANGE])

        self.expressions: list[Expression] = []

        def parse(
            text: Mapper | None, key: str, names: Iterable[str] = seen, items_of: str | None = None
        ) -> Expression | None:
            if text is None:
                return None
            if isinstance(text, PromptSettings):
                self.expressions.append(Prompt(text, f"{self.place}.{key.removesuffix('input')}prompt", list(names)))
            else:
                given = text, f"{self.place}.{key}", list(names)
                self.expressions.append(OutputOfItems(*given, items_of) if items_of else Expression(*given))
            return self.expressions[-1]

        def parse_callee(
            name: str,
            settings: StepSettings,
            key: str,
            input: Mapper | None,
            output: str | None,
            when: str | None = None,
        ) -> Callee:
            """A variant has the `input` and the `output` that are given here, unless it has its own."""
            each, branches = each_of(settings), branches_of(settings)
            return Callee(
                name,
                settings,
                parse(when, f"{key}when"),
                parse(each, f"{key}each"),
                parse(input, f"{key}input", [*seen, ITEM] if each else seen),
                parse(output, f"{key}output", [*seen, name, *(branch.name for branch in branches)], each and name),
                [parse_branch(branch, key if not isinstance(settings, LinkSettings) else "") for branch in branches],
                {
                    label: parse_callee(
                        name, own, f"{key}variants.{label}.", _mapper_of(own) or input, own.output or output
                    )
                    for label, own in variants_of(settings).items()
                },
            )

        def parse_branch(branch: LinkSettings, key: str) -> Callee:
            return parse_callee(
                branch.name, branch, f"{key}{branch.name}.", _mapper_of(branch), branch.output, branch.when
            )

        def parse_stage(stage: StageSettings) -> Stage:
            when = parse(stage.when, f"{stage.name}.when")
            body = parse(None if stage.each else _mapper_of(stage), f"{stage.name}.input")
            callee = parse_callee(stage.name, stage, f"{stage.name}.", _mapper_of(stage) if stage.each else None, None)
            if body and not callee.takes_body:
                raise ConfigError(f"{body.place}: no branch would get it, since each has its own; leave it out")
            seen.extend(each.name for each in (stage, *stage.parallel))
            output = parse(stage.output, f"{stage.name}.output", seen, stage.each and stage.name)
            return Stage(stage.name, when, body, output, callee)

        self.when = parse(owner.source.when if owner.source else None, "source.when", set(seen) - {"previous"})
        self._steps = [parse_stage(stage) for stage in pipeline.stages] if pipeline else []
        if isinstance(owner, ModelSettings):
            input, output = parse(_mapper_of(owner), "input"), parse(owner.output, "output")
            self._steps.append(Stage("previous", None, input, output, parse_callee(name, owner, "", None, None)))
        self._output = parse(pipeline.output if pipeline else None, "output")

        at_the_end, self.rules = {*seen, *OF_THE_OUTCOME, *OF_THE_ANSWER} - {"previous"}, []
        for number, emit in enumerate(owner.emit):
            is_as_it_came = emit.key_format in (None, "raw")
            texts = {"when": emit.when, "value": emit.value, "key": emit.key or (None if is_as_it_came else "key")}
            place, names = f"emit.{number}", {*at_the_end, ITEM, INDEX} if emit.each else at_the_end
            when, value, key = (parse(text, f"{place}.{key}", names) for key, text in texts.items())
            headers = {name: parse(text, f"{place}.headers.{name}", names) for name, text in emit.headers.items()}
            each, found = parse(emit.each, f"{place}.each", at_the_end), {n: e for n, e in headers.items() if e}
            self.rules.append(Rule(f"{self.place}.{place}", emit, when, value, key, each, found))
        emit_paths = paths_of(expression for rule in self.rules for expression in rule.expressions)
        of_all = {(name,) for name in OF_THE_OUTCOME if () in emit_paths}
        self.emit_reads = self._among((*OF_THE_RECORD, *OF_THE_OUTCOME, *OF_THE_ANSWER), emit_paths | of_all)
        self.item_names = self._unless_taken((ITEM, INDEX))

        # A hook is told of the request as it came, which the last stage or a reader of raw Avro would not know.
        self.logs_request = bool((pipeline or owner.source) and (owner.hooks.custom or owner.hooks.request_log))
        self.keeps_digits = bool(owner.source or owner.emit)
        last = paths_of([self._output]) | emit_paths | ({(LOGGED,)} if self.logs_request else set())
        self._read_at_end = emit_paths | ({(LOGGED,)} if self.logs_request else set())
        if ("output",) in {path[:1] for path in emit_paths | of_all}:
            self._read_at_end |= {(OUTPUT,)}
        # What is read once a stage has its answer: by its `output`, and by everything after it.
        self._read_after = [
            last.union(step.reads_of_answer, *(later.reads for later in self._steps[index + 1 :]))
            for index, step in enumerate(self._steps)
        ]
        self._parses_output = [
            self.is_read("previous", after=index) or self.is_read(step.name, after=index)
            for index, step in enumerate(self._steps)
        ]
        self._carried = [
            step.reads_to_call | without_previous(paths)
            for step, paths in zip(self._steps, self._read_after, strict=True)
        ]
        self._takes_body = [step.callee.takes_body for step in self._steps]
        self._reads_previous = [
            ("previous",) in {path[:1] or ("previous",) for path in step.reads_to_call} for step in self._steps
        ]
        self._joins_all = [step.joins_all for step in self._steps]
        self._speaks_v2 = [step.speaks_v2 for step in self._steps]
        self.reads = self._among(OF_THE_RECORD, self._read_after[0] | self._steps[0].reads)
        self.reads_change = bool(self._unless_taken([CHANGE])) and any(
            path[:1] in ((), (CHANGE,)) for path in paths_of(self.expressions)
        )
        self.when_reads = self._among(OF_THE_RECORD, paths_of([self.when]))

    @property
    def starts_as_is(self) -> bool:
        """Whether `enter` gives every request back unchanged, and carries nothing."""
        first = self._steps[0]
        return not (first.when or first.input or first.reads_to_call or self._read_after[0])

    def mappings(self, index: int) -> tuple[Expression | None, Expression | None]:
        """Returns that stage's `input` and `output`."""
        return self._steps[index].input, self._steps[index].output

    def callee(self, index: int) -> Callee:
        return self._steps[index].callee

    def is_read(self, name: str, *, after: int) -> bool:
        """Whether any expression reads that name once that stage has its answer."""
        return any(path[:1] in ((), (name,)) for path in self._read_after[after])

    def reads_of_request(self, shadow: str | None = None) -> set[Path]:
        """Returns the paths within a request that a model, an `ok` outcome or a choice between them depends on.

        It leaves out what only shadows read, but for that one, since a shadow must not fail a real request.
        """
        unread = {each for rule in self.rules if "ok" not in rule.settings.status for each in rule.expressions}
        for callee in (each for step in self._steps for each in step.callee.walk()):
            for name, settings in variants_of(callee.settings).items():
                if settings.shadow is not None and name != shadow:
                    own = callee.variants[name].walk()
                    unread.update(each for inner in own for each in (inner.when, inner.each, inner.input, inner.output))
        paths = paths_of(each for each in self.expressions if each not in unread)
        read = {path[1:] for path in paths if path[:1] in ((), ("request",))}
        for step in self._steps:  # until one has surely answered, `previous` and the body are the request too
            callees = list(step.callee.walk())
            before = [step.when, step.input, *(each for own in callees for each in (own.when, own.each, own.input))]
            read |= {path[1:] for path in paths_of(set(before) - unread) if path[:1] == ("previous",)}
            if step.callee.takes_body and not step.input:
                read.add(())
            if not step.when:
                return read
        return read | ({path[1:] for path in self._output.paths if path[:1] == ("previous",)} if self._output else {()})

    def ends_as_is(self, index: int) -> bool:
        """Whether `leave` makes every output of that stage the result, unchanged."""
        return index == len(self._steps) - 1 and not (self._steps[index].output or self._output)

    def enter(self, known: Known, request: Body | None) -> tuple[Body, bool]:
        """Returns the first stage's input, and whether that stage is skipped.

        With no body, the request is in `known` alone.
        """
        step = self._steps[0]
        is_skipped = bool(step.when and not step.when.holds(known))
        if step.input and not is_skipped:
            return json_body(step.input.required(known)), False
        if not (is_skipped or self._takes_body[0]):
            return _NO_BODY, False
        return request or json_body(known["request"]), is_skipped

    def reshape(self, index: int, carried: Known, output: Body, *, skipped: bool = False) -> tuple[Body, Known]:
        """Returns a stage's answer as its `output` makes it, and what is known from then on."""
        step, known = self._steps[index], dict(carried)
        if is_mapped := OUTPUT in known:  # by a variant's own `output`
            known["previous"] = known[step.name] = known[OUTPUT]
        elif self._parses_output[index] and not skipped:
            known["previous"] = known[step.name] = parsed_output(output)
        if step.callee.variants and self._joins_all[index] and not skipped:
            known = self._branches_in(known.get(OUTPUT) or parsed_output(output), step) | known
        if step.output and not (skipped or is_mapped):
            known["previous"] = known[step.name] = known[OUTPUT] = step.output.required(known)
            output = json_body(known[OUTPUT])
        return output, known

    def leave(self, index: int, carried: Known, output: Body, *, skipped: bool = False) -> Exit:
        """Returns where the request goes after that stage. If that was skipped, `output` is the request itself."""
        step, (output, known) = self._steps[index], self.reshape(index, carried, output, skipped=skipped)
        for following in range(index + 1, len(self._steps)):
            later = self._steps[following]
            if not later.when or later.when.holds(known):
                if later.input:
                    output = json_body(later.input.required(known))
                elif not self._takes_body[following]:
                    output = _NO_BODY
                elif not (skipped or (self._joins_all[index] and not step.output)):
                    output = as_input(output, self._speaks_v2[index])
                return Exit(following, output, self.carry(known, following))
        if self._output:
            known[OUTPUT] = self._output.value(known)
            output = json_body(known[OUTPUT])
        return Exit(None, output, known)

    def carry(self, known: Known, to: int) -> Known:
        """Returns the part of what is known that is still read once that stage has its input."""
        paths = self._carried[to]
        kept = prune(known, paths) if paths else {}
        unread = (OUTPUT,) if self._reads_previous[to] else (OUTPUT, "previous")
        return {name: value for name, value in kept.items() if name not in unread}

    def carry_to_end(self, known: Known) -> Known:
        """Returns the part of what is known that `emit` and the hooks read."""
        kept: Known = prune(known, self._read_at_end) if self._read_at_end else {}
        return {name: value for name, value in kept.items() if name != "previous"}

    def _branches_in(self, answer: Any, step: Stage) -> Known:
        """A variant that is one model stands in for branches by answering with a field for each."""
        names = [branch.name for branch in step.callee.branches]
        return {name: answer[name] for name in names if name in answer} if isinstance(answer, dict) else {}

    def _unless_taken(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._taken]

    def _among(self, names: Iterable[str], paths: set[Path]) -> list[str]:
        """Returns those of the names that the paths start with."""
        return [name for name in self._unless_taken(names) if any(path[:1] == (name,) for path in paths)]


def _mapper_of(settings: StepSettings) -> Mapper | None:
    return settings.prompt or settings.input

"""Builds the backend that answers a step's requests, nested as its config is.

    Choice(variants) ▶ Mapped(input, output) ▶ Parallel(branches) or Each(items) ▶ … ▶ Calls(model)

A layer is left out where the config has no use for it, so a plain forwarder has only `Calls`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf

from inferbus.backends.calls import Calls
from inferbus.backends.checkup import Checkups
from inferbus.backends.choice import Choice, Variant
from inferbus.backends.each import Each, Limits
from inferbus.backends.mapped import Input, Mapped, Output
from inferbus.backends.model import Model
from inferbus.backends.parallel import Branch, Parallel
from inferbus.backends.prompted import PromptedModel
from inferbus.backends.streaming import ChunkWriter, StreamingServer
from inferbus.backends.traffic import Traffic
from inferbus.config import Config
from inferbus.config.stage import BranchSettings, ItemSettings, ParallelSettings, variants_of
from inferbus.config.steps import Step
from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.delivery.rereading import Headroom
from inferbus.engine.observers.branches import BranchMeter, ItemMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import CallMeter, Meter
from inferbus.engine.ports import Backend, Observer
from inferbus.protocols.base import ModelProtocol, Query
from inferbus.protocols.function import Function
from inferbus.protocols.openai_stream import Streaming
from inferbus.protocols.unsent import Unsent
from inferbus.step.flow import Flow
from inferbus.step.outline import Callee
from inferbus.telemetry import metrics
from inferbus.telemetry.metrics import CallMetrics
from inferbus.worker.activity import CallRecorder, EndRecorder, Recorder
from inferbus.worker.budgets import Budgets
from inferbus_schemas.result import MAIN, Usage, label_of

ADVICE = (
    "If the server is well and these requests are bad, `inferbus resume {name}` lets them fail. "
    "So does setting probe_file to a request that it answers, or raising retry.errors_before_pause"
)


class StepPolicy:
    """When a step gives a request up. This one waits until the deadline has passed, and a stage's looks ahead."""

    headroom: Headroom | None = None  # of the later stages, for a rescore

    def of_model(self, name: str) -> Deadlines:
        return Deadlines()

    def later_needs(self, now_ms: int) -> tuple[float, float]:
        """Returns the ms that a request needs after this step: at least, and to be safely on time."""
        return 0, 0

    def admitting(self, backend: Backend) -> Backend:
        """Returns the backend, behind whatever decides which requests reach it."""
        return backend


def observers_of(config: Config, group: str, meter: CallMeter, about_calls: Mapping[str, str] = {}) -> list[Observer]:
    if not config.tracing.enabled:
        return [meter]
    from inferbus.engine.observers.spans import Spans
    from inferbus.telemetry.tracing import start_exporting

    start_exporting(config.tracing, group)
    return [meter, Spans(group, about_calls)]


def protocol_for_records(step: Step, protocols: Mapping[str, ModelProtocol]) -> ModelProtocol:
    """Returns the protocol that says what the step's records may ask for."""
    has_items = isinstance(step.settings, ItemSettings) and step.settings.each
    return protocols[step.stage] if step.settings.has_model and not has_items else Unsent(step.stage, step.settings)


@dataclass
class BackendBuilder:
    config: Config
    step: Step
    group: str
    flow: Flow
    protocols: Mapping[str, ModelProtocol]
    traffic: Traffic
    policy: StepPolicy
    meter: Meter
    failures: FailureLog
    budgets: Budgets
    recorder: Recorder
    call_observers: Sequence[Observer] = ()
    is_shadow: bool = False
    chunks: ChunkWriter | None = None  # it is made if the step may stream
    meters: dict[CallMeter, Backend] = field(default_factory=dict)  # of the branches and variants that it has built

    def __post_init__(self) -> None:
        self._index = self.flow.names.index(self.step.stage)
        self.root = self.flow.callee(self._index)
        self._for_records = protocol_for_records(self.step, self.protocols)
        # Then the decoder prepares each query, and the model needs nothing before it.
        self.is_plain = not (self.root.each or self.root.branches or self.step.settings.serving_variants)

    def for_step(self) -> Backend:
        return self.policy.admitting(self._with_variants(self.root, None, is_optional=False))

    def for_shadow(self, name: str, of: Callee) -> Backend:
        backend = self._without_variants(of.variants[name], name, is_optional=False)
        return backend if of is self.root else self._parallel([Branch(of.name, backend, of.when)], [], races=True)

    def may_serve(self, callee: Callee, variant: str) -> Callable[[Query], bool]:
        """A request that names a model or a version of its own is only for `main`."""
        main, models = self._for_records, [each for each in callee.walk() if not each.branches]
        methods = set.intersection(*({*self.protocols[label_of(each.name, variant)].methods} for each in models))

        def may_serve(query: Query) -> bool:
            is_usual = query.target[:2] == main.target[:2] and main.model_in(query.body) in (None, main.target.model)
            return is_usual and query.target.method in methods

        return may_serve

    def _with_variants(self, callee: Callee, variant: str | None, *, is_optional: bool) -> Backend:
        """`variant` is the stage's variant that the callee is a branch of."""
        roles = variants_of(callee.settings)
        serving = {name: each for name, each in callee.variants.items() if roles[name].shadow is None}
        fallback = next((name for name in serving if roles[name].fallback), None)
        main = self._without_variants(callee, variant, is_optional=is_optional or bool(fallback), is_main=bool(serving))
        if not serving:
            return main
        variants = {MAIN: Variant(main, callee.settings.max_batch, lambda _: True)}
        for name, each in serving.items():
            backend = self._without_variants(each, name, is_optional=True)
            variants[name] = Variant(backend, each.settings.max_batch, self.may_serve(each, name))
        counts = BranchMeter(self.step.model, self._label(callee, None), variants, metrics.VARIANTS)
        split, later = self.traffic.split_at(callee.name), self.policy.later_needs
        try_answer = partial(self.flow.leave, self._index) if callee is self.root else None
        observers = counts, self.failures, EndRecorder(self.recorder, "variant", self.branch_of(callee))
        return Choice(self.step.stage, variants, fallback, split, self.step.settings, later, observers, try_answer)

    def _without_variants(
        self, callee: Callee, variant: str | None, *, is_optional: bool, is_main: bool = False
    ) -> Backend:
        input, backend = None, None
        if callee.branches:
            backend = self._branches(callee, variant, is_optional=is_optional)
            input = Input(callee.input, lambda query: query) if callee.input else None
        else:
            backend = self._calls(callee, variant, is_optional=is_optional, is_main=is_main)
            protocol = self.protocols[label_of(callee.name, variant)]
            has_own_target = not variant and protocol is self._for_records
            prepare = partial(_prepared_as_asked, protocol) if has_own_target else partial(_prepared, protocol, variant)
            input = Input(callee.input, prepare)
            if callee.each:
                backend, input = self._each(callee, variant, backend, input), None
            elif has_own_target and self.is_plain:
                input = None
        output = Output(callee.output, callee.name) if callee.output else None
        return Mapped(backend, input, output) if input or output else backend

    def _branches(self, callee: Callee, variant: str | None, *, is_optional: bool) -> Backend:
        assert isinstance(callee.settings, ParallelSettings)
        branches = []
        for each in callee.branches:
            own = each.settings
            assert isinstance(own, BranchSettings)
            backend = self._with_variants(each, variant, is_optional=is_optional or own.optional)
            is_read = self.flow.is_read(each.name, after=self._index)
            branches.append(Branch(each.name, backend, each.when, own.optional, own.wait, is_read))
        names = [branch.name for branch in branches]
        counts = BranchMeter(self.meter.labels[0], self._label(callee, variant), names, metrics.BRANCHES)
        ends = [] if self.is_shadow else [EndRecorder(self.recorder, "branch")]
        return self._parallel(branches, [counts, self.failures, *ends], races=callee.settings.join == "first")

    def _parallel(self, branches: Sequence[Branch], observers: Sequence[Observer], *, races: bool) -> Backend:
        memory = self.step.settings.max_pending_bytes
        return Parallel(self.step.stage, branches, memory, self.policy.later_needs, observers, races=races)

    def _each(self, callee: Callee, variant: str | None, backend: Backend, input: Input) -> Backend:
        assert isinstance(callee.settings, ItemSettings) and callee.each
        step, memory = self.step, self.step.settings.max_pending_bytes
        limits = Limits(step.settings.pending_limit, memory // max(1, len(self.root.branches)), memory)
        observers = ItemMeter(self.meter.labels[0], self._label(callee, variant)), self.failures
        later = self.policy.later_needs
        return Each(backend, step.stage, callee.name, callee.settings, callee.each, input, limits, later, observers)

    def _calls(self, callee: Callee, variant: str | None, *, is_optional: bool, is_main: bool) -> Calls:
        protocol, label = self.protocols[label_of(callee.name, variant)], self._label(callee, variant)
        hides_echoes = self.config.owner(self.step.model).dead_letters == "reference" or bool(protocol.settings.mlflow)
        if isinstance(protocol, Function):
            protocol.pool.logs_only_places = hides_echoes
        settings = protocol.settings
        has_own_meter = label != self.step.stage and not self.is_shadow
        meter = CallMeter(CallMetrics(self.step.model, label)) if has_own_meter else self.meter
        recording = CallRecorder(self.recorder, self.branch_of(callee), variant, is_shadow=self.is_shadow)
        recording.counts_as_main = bool(callee.variants) and not (is_main or variant)

        def count_tokens(usage: Usage) -> None:
            meter.count_tokens(usage)
            self.recorder.count_tokens(usage)

        model = (PromptedModel if settings.prompt else Model)(protocol, count_tokens, hides_echoes=hides_echoes)
        about = {
            "branch": None if callee.name == self.step.stage else callee.name,
            "variant": MAIN if is_main else variant,
        }
        about_calls = {f"inferbus.{kind}": name for kind, name in about.items() if name}
        kinds = {"branch": "branch", "variant": "shadow" if self.is_shadow else "variant"}
        calls: Calls = Calls(
            " of ".join(f"the {kinds[kind]} {name}" for kind, name in reversed(about.items()) if name) or "the model",
            settings.model_copy(update={"timeout": inf}) if protocol.keeps_time else settings,
            self._streaming(model) if self._may_stream(callee, protocol) else model,
            [
                *observers_of(self.config, self.group, meter, about_calls),
                self.failures,
                recording,
                *self.call_observers,
            ],
            Checkups(model.readiness, meter.counting_probes(model.probe) if settings.probe_file else None),
            Deadlines() if variant else self.policy.of_model(callee.name),
            ADVICE.format(name=self.step.model),
            name=callee.name,
            loads=settings.has_workers,
            remark=lambda: protocol.remark,
            is_optional=is_optional,
            has_queues=bool(self.config.owner(self.step.model).queues),
            budget=self.budgets.for_model(protocol, lambda: calls.wake(), is_shadow=self.is_shadow),
            clients="its copies of requests" if self.is_shadow else "requests",
        )
        if has_own_meter:
            self.meters[meter] = calls
        return calls

    def _may_stream(self, callee: Callee, protocol: ModelProtocol) -> bool:
        """Only the one call whose answer becomes the result is streamed: not a branch's, an item's or a shadow's."""
        is_last = self.step.stage == callee.name == self.flow.names[-1]
        return isinstance(protocol, Streaming) and is_last and not (callee.each or self.is_shadow)

    def _streaming(self, model: Model) -> StreamingServer:
        self.chunks = self.chunks or ChunkWriter(self.config.topics(self.step.model).chunks)
        return StreamingServer(model, self.chunks)

    def branch_of(self, callee: Callee) -> str:
        return "" if callee.name == self.step.stage else callee.name

    def _label(self, callee: Callee, variant: str | None) -> str:
        """Returns the callee's `stage` label in metrics."""
        return label_of(label_of(self.step.stage, self.branch_of(callee)), variant)


def _prepared_as_asked(protocol: ModelProtocol, query: Query) -> Query:
    return protocol.prepare(query.target, query.body, query.content_type)


def _prepared(protocol: ModelProtocol, variant: str | None, query: Query) -> Query:
    """Prepares a body for one model. A body may name `main`'s model, and a variant has a name of its own."""
    target, body = protocol.target._replace(method=query.target.method), query.body
    if variant and protocol.model_in(body) not in (None, target.model):
        body = protocol.without_model(body)
    return protocol.prepare(target, body, query.content_type)

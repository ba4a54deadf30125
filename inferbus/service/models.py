"""Makes the backend that answers a step's requests: one model's, or that of its branches or variants together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from inferbus.branches.backend import Branches
from inferbus.branches.fork import Fork, WhileWanted
from inferbus.config import Config
from inferbus.config.stage import StageSettings
from inferbus.config.steps import Step
from inferbus.engine.backend import ServerBackend
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.decide.deadlines import Deadlines, StepDeadlines
from inferbus.engine.health import HealthCheck
from inferbus.engine.model import Model
from inferbus.engine.observers.branches import BranchMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import CallMeter, Meter
from inferbus.engine.ports import CallingBackend, Observer
from inferbus.engine.request import Call
from inferbus.flow.flow import Flow
from inferbus.protocols.base import ModelProtocol
from inferbus.telemetry import metrics
from inferbus.telemetry.metrics import CallMetrics
from inferbus.variants.backend import Variants
from inferbus.variants.router import Router
from inferbus.variants.traffic import Traffic
from inferbus_schemas.result import MAIN, label_of

ADVICE = (
    "If the server is well and these requests are bad, `inferbus resume {name}` lets them fail. "
    "So does setting probe_file to a request that it answers, or raising retry.errors_before_pause"
)


class Models(NamedTuple):
    backend: CallingBackend
    cancel: Callable[[Cancels | None], None] = lambda _: None
    others: Mapping[CallMeter, CallingBackend] = {}  # branches and variants
    remark: Callable[[], str | None] = lambda: None  # the trouble that it serves in spite of


def observers_of(config: Config, group: str, meter: CallMeter, about_calls: Mapping[str, str] = {}) -> list[Observer]:
    if not config.tracing.enabled:
        return [meter]
    from inferbus.engine.observers.spans import Spans
    from inferbus.telemetry.tracing import start_exporting

    start_exporting(config.tracing, group)
    return [meter, Spans(group, about_calls)]


class ModelMaker(NamedTuple):
    config: Config
    step: Step
    protocols: Mapping[str, ModelProtocol]
    deadlines: StepDeadlines
    meter: Meter
    failures: FailureLog
    observers: list[Observer]  # the step's, with `meter` and `failures` among them. It may add to them.

    def models(self, traffic: Traffic) -> Models:
        if stage := self.step.forks:
            return self._branches(stage)
        if self.step.settings.serving_variants:
            return self._variants(traffic)
        name = self.step.stage
        own = self.backend("the model", name, self.deadlines.of_model(name), self.meter, self.observers)
        self.deadlines.held = lambda queue: {name: own.scheduler.held(queue)}
        return Models(own, own.cancel)

    def backend(
        self,
        subject: str,
        name: str,
        deadlines: Deadlines,
        meter: CallMeter,
        observers: Sequence[Observer],
        **options: Any,
    ) -> ServerBackend:
        protocol = self.protocols[name]
        settings, model, advice = protocol.settings, Model(protocol), ADVICE.format(name=self.step.model)
        calls = settings.model_copy(update={"timeout": inf}) if protocol.keeps_time else settings
        health = HealthCheck(model.readiness, meter.counting_probes(model.probe) if settings.probe_file else None)
        has_queues = len(set(self.step.inputs.values())) > 1
        return ServerBackend(
            subject, calls, model, observers, health, deadlines, advice, has_queues=has_queues, **options
        )

    def _branches(self, stage: StageSettings) -> Models:
        config, step, deadlines = self.config, self.step, self.deadlines
        meters = self._meters_for(each.name for each in stage.parallel)
        optional = {each.name for each in stage.parallel if each.optional}

        def backend_for(name: str, branches: Observer) -> ServerBackend:
            subject, about = (f"the branch {name}", {"inferbus.branch": name}) if stage.parallel else ("the model", {})
            meter, policy = meters.get(name, self.meter), WhileWanted(deadlines.of_model(name))
            watching = [*observers_of(config, step.group, meter, about), self.failures, branches]
            return self.backend(subject, name, policy, meter, watching, is_optional=name in optional)

        self.observers.append(BranchMeter(step.model, stage.name, meters))
        fork = Fork(stage, Flow(step.model, config.owner(step.model)), self.protocols, deadlines, self.observers)
        deadlines.held = fork.owed
        branches = Branches(stage, fork, backend_for)
        others = {meter: branches.backends[name] for name, meter in meters.items()}
        return Models(branches, branches.cancel, others, lambda: branches.remark)

    def _variants(self, traffic: Traffic) -> Models:
        step, fallback = self.step, self.step.settings.fallback_name
        meters = self._meters_for(step.settings.serving_variants)
        labels = {MAIN: step.stage} | {name: label_of(step.stage, name) for name in meters}
        protocols = {name: self.protocols[label] for name, label in labels.items()}
        self.observers.append(BranchMeter(step.model, step.stage, labels, metrics.VARIANTS))
        router = Router(step.stage, protocols, fallback, traffic, self.deadlines, self.observers)
        self.deadlines.held = router.held

        def backend_for(name: str) -> ServerBackend:
            meter, policy = meters.get(name, self.meter), router.deadlines_of(name)
            watching = observers_of(self.config, step.group, meter, {"inferbus.variant": name})
            watching += [self.failures, _Begun(self.observers)]
            is_optional = name != MAIN or bool(fallback)
            return self.backend(f"the variant {name}", labels[name], policy, meter, watching, is_optional=is_optional)

        backends = {name: backend_for(name) for name in labels}
        variants = Variants(step.settings, router, traffic, backends)
        others = {meter: backends[name] for name, meter in meters.items()}
        return Models(variants, variants.cancel, others, lambda: variants.remark)

    def _meters_for(self, names: Iterable[str]) -> dict[str, CallMeter]:
        return {name: CallMeter(CallMetrics(self.step.model, label_of(self.step.stage, name))) for name in names}


class _Begun(Observer):
    """Tells a step's observers of a variant's first call for a request."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers

    def calling(self, call: Call) -> None:
        begun = [request for request in call.batch if not request.start_ms]
        for observer in self._observers:
            observer.begun(begun)

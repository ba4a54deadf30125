"""Makes the backend that answers a step's requests: one model's, or that of its branches together."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from inferbus.branches.backend import Branches
from inferbus.branches.fork import Fork, WhileWanted
from inferbus.config import Config
from inferbus.config.stage import BranchSettings
from inferbus.config.steps import Step
from inferbus.engine.backend import ServerBackend
from inferbus.engine.decide.deadlines import Deadlines, StepDeadlines
from inferbus.engine.health import HealthCheck
from inferbus.engine.model import Model
from inferbus.engine.observers.branches import BranchMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import CallMeter, Meter
from inferbus.engine.ports import CallingBackend, Observer
from inferbus.flow.flow import Flow
from inferbus.protocols.base import ModelProtocol
from inferbus.telemetry.metrics import CallMetrics
from inferbus_schemas.result import label_of

ADVICE = (
    "If the server is well and these requests are bad, `inferbus resume {name}` lets them fail. "
    "So does setting probe_file to a request that it answers, or raising retry.errors_before_pause"
)


class Models(NamedTuple):
    backend: CallingBackend
    branches: Mapping[CallMeter, CallingBackend] = {}
    remark: Callable[[], str | None] = lambda: None  # the trouble that it serves in spite of


def observers_of(config: Config, group: str, meter: CallMeter, branch: str | None = None) -> list[Observer]:
    if not config.tracing.enabled:
        return [meter]
    from inferbus.engine.observers.spans import Spans
    from inferbus.telemetry.tracing import start_exporting

    start_exporting(config.tracing, group)
    return [meter, Spans(group, branch)]


def models_of(
    config: Config,
    step: Step,
    protocols: Mapping[str, ModelProtocol],
    deadlines: StepDeadlines,
    meter: Meter,
    failures: FailureLog,
    observers: list[Observer],
) -> Models:
    """`observers` are the step's, with `meter` and `failures` among them. It may add to them."""
    if not (stage := step.forks):
        own = _backend(step, "the model", protocols[step.stage], deadlines.of_model(step.stage), meter, observers)
        deadlines.held = lambda: {step.stage: own.scheduler.held}
        return Models(own)

    meters = {each.name: CallMeter(CallMetrics(step.model, label_of(stage.name, each.name))) for each in stage.parallel}

    def backend_for(name: str, branches: Observer) -> ServerBackend:
        branch = name if stage.parallel else None
        subject, counts = f"the branch {branch}" if branch else "the model", meters.get(name, meter)
        watching = [*observers_of(config, step.group, counts, branch), failures, branches]
        return _backend(step, subject, protocols[name], WhileWanted(deadlines.of_model(name)), counts, watching)

    observers.append(BranchMeter(step.model, stage.name, meters))
    fork = Fork(stage, Flow(step.model, config.owner(step.model)), protocols, deadlines, observers)
    deadlines.held = lambda: fork.owed
    branches = Branches(stage, fork, backend_for)
    return Models(branches, {each: branches.backends[name] for name, each in meters.items()}, lambda: branches.remark)


def _backend(
    step: Step,
    subject: str,
    protocol: ModelProtocol,
    deadlines: Deadlines,
    meter: CallMeter,
    observers: Sequence[Observer],
) -> ServerBackend:
    settings, model = protocol.settings, Model(protocol)
    calls = settings.model_copy(update={"timeout": inf}) if protocol.keeps_time else settings
    health = HealthCheck(model.readiness, meter.counting_probes(model.probe) if settings.probe_file else None)
    is_optional, advice = isinstance(settings, BranchSettings) and settings.optional, ADVICE.format(name=step.model)
    return ServerBackend(subject, calls, model, observers, health, deadlines, advice, is_optional=is_optional)

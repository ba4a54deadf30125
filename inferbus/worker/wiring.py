"""Makes the parts of a step's engine, and those of its shadows'."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing

from inferbus.backends.table.repair import Repairs
from inferbus.backends.table.source import SourceTable
from inferbus.backends.traffic import Traffic
from inferbus.config import Config
from inferbus.config.forwarder import QueueSettings
from inferbus.config.steps import Step
from inferbus.config.topics import in_queue
from inferbus.engine.decide.queues import Queue
from inferbus.engine.observers.events import EventMeter
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import Meter
from inferbus.engine.ports import Observer, Task, Writer
from inferbus.engine.request import MODEL, Attempt
from inferbus.payload.store import open_store
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas
from inferbus.step.flow import Flow
from inferbus.step.shadow import Shadow
from inferbus.worker.activity import Recorder, ShadowRecorder
from inferbus.worker.announcer import Announcer
from inferbus.worker.assembly import Parts
from inferbus.worker.backends import BackendBuilder, StepPolicy, observers_of
from inferbus.worker.budgets import Budgets
from inferbus.worker.errands import Lookups, errand_backends, registry_lookups
from inferbus.worker.handlers import HandlerBuilder
from inferbus.worker.rescore import Rescorer


def step_parts(
    config: Config,
    step: Step,
    protocols: Mapping[str, ModelProtocol],
    *,
    observers: Sequence[Observer] = (),
    policy: StepPolicy | None = None,
    schemas: Schemas | None = None,
    failures: FailureLog | None = None,
) -> Parts:
    """Returns the parts of a forwarder or a stage, with whatever its service adds."""
    policy = policy or StepPolicy()
    settings, owner, topics = step.settings, config.owner(step.model), config.topics(step.model)
    store, inputs, schemas, flow = (
        open_store(config.payloads, step.model),
        _inputs(config, step),
        schemas or Schemas(),
        Flow(step.model, owner),
    )
    meter, failures, traffic = (
        Meter(step.model, step.stage),
        failures or FailureLog(),
        Traffic(topics.variants, step.stage),
    )
    recorder = Recorder(
        step.stage, topics.activity, has_queues=bool(owner.queues), is_last=step.stage == flow.names[-1]
    )
    watching = [*observers_of(config, step.group, meter), failures, recorder, *observers]
    lookups, table = registry_lookups(config, step.model, schemas), None
    announcers = [Announcer(step.model, topics.started)] if owner.track_started else []
    tasks = [*(announcer.run for announcer in announcers), *_closing(lookups)]
    if step.source or topics.emits:
        watching.append(EventMeter(step.model, step.stage, topics.emits, counts_skipped=bool(step.source)))
    if owner.source:
        pipeline = config.pipelines.get(step.model)
        emits = not (pipeline and pipeline.keeps_order) or step.stage == flow.names[-1]
        table = SourceTable(owner, topics, flow, is_first=bool(step.source), emits=emits)
        requests = in_queue(topics.requests, topics.source_queue)
        repairs = Repairs(table, requests, is_fenced=settings.delivery == "exactly-once")
        tasks.append(repairs.run)
        if topics.emits and settings.ordering != "none":
            watching.append(repairs)
    errands = errand_backends(settings, {*inputs.values()}, store, lookups, table)
    rescorer = Rescorer(step.model, topics, settings, table, policy.headroom) if table and step.source else None
    watching += [each for each in (*errands.values(), rescorer) if isinstance(each, Observer)]
    budgets = Budgets(step.model, step.stage)
    builder = BackendBuilder(
        config, step, step.group, flow, protocols, traffic, policy, meter, failures, budgets, recorder, announcers
    )
    handlers = HandlerBuilder(config, step, flow, protocols, schemas, store)
    return Parts(
        label=step.label,
        settings=settings,
        group=step.group,
        inputs=inputs,
        own_topics={topic: each for topic, each in step.own_topics.items() if not (table and topic in topics.emits)},
        handler=handlers.for_step(table.turns if table else None, prepares=builder.is_plain),
        backends={MODEL: builder.for_step(), **errands},
        observers=watching,
        meter=meter,
        inner_meters=builder.meters,
        tasks=tasks,
        table=table,
        rescorer=rescorer,
        budgets=budgets,
        recorder=recorder,
        forks=bool(topics.emits or not topics.has_all_results),
        loads_model=any(each.has_workers for name, each in step.models.items() if "/" not in name),
        traffic=traffic,
        chunks=builder.chunks,
        usage_log=handlers.usage_log,
    )


def shadows_parts(config: Config, step: Step, protocols: Mapping[str, ModelProtocol], main: Parts) -> list[Parts]:
    """Each shadow has an engine of its own, so that nothing that it does holds up the step."""
    variants = config.topics(step.model).variants
    names = [each.name for each in variants if each.stage == step.stage and each.role == "shadow"]
    return [_shadow_parts(config, step, protocols, name, main) for name in names]


def _shadow_parts(config: Config, step: Step, protocols: Mapping[str, ModelProtocol], name: str, main: Parts) -> Parts:
    traffic, budgets, recorder = main.traffic, main.budgets, main.recorder
    assert traffic and recorder and budgets is not None
    group, flow = config.topics(step.model).shadow_group(name), Flow(step.model, config.owner(step.model))
    store, inputs, schemas = open_store(config.payloads, step.model), _inputs(config, step), Schemas()
    meter, failures = Meter(f"{step.model}.shadow.{name}", step.stage), FailureLog(f"shadow {name} of")
    builder = BackendBuilder(
        config, step, group, flow, protocols, traffic, StepPolicy(), meter, failures, budgets, recorder, is_shadow=True
    )
    of = next(callee for callee in builder.root.walk() if name in callee.variants)
    backend, may_serve = builder.for_shadow(name, of), builder.may_serve(of.variants[name], name)

    def is_wanted(attempt: Attempt) -> bool:
        return may_serve(attempt.query) and bool(backend.cost(attempt))

    shadow = Shadow(name, lambda key: traffic.copies(name, key), is_wanted, of is not builder.root)
    ordering = "none" if step.settings.ordering == "output" else step.settings.ordering
    settings = step.settings.model_copy(update={"drain_timeout": 0.0, "ordering": ordering})
    lookups = registry_lookups(config, step.model, schemas)
    if lookups:
        lookups.by_subject.clear()  # it emits nothing
    return Parts(
        label=f"shadow {name}",
        settings=settings,
        group=group,
        inputs=inputs,
        own_topics={},
        handler=HandlerBuilder(config, step, flow, protocols, schemas, store).for_shadow(shadow),
        backends={MODEL: backend, **errand_backends(settings, {*inputs.values()}, store, lookups, None)},
        observers=[
            *observers_of(config, group, meter),
            failures,
            ShadowRecorder(recorder, name, builder.branch_of(of)),
        ],
        meter=meter,
        tasks=_closing(lookups),
        is_shadow=True,
    )


def _closing(lookups: Lookups | None) -> list[Callable[[Writer], Task]]:
    """Returns a task that closes the registry's connections when it is cancelled."""

    async def close_at_end(_: Writer) -> None:
        assert lookups
        async with aclosing(lookups.registry):
            await asyncio.Future()

    return [close_at_end] if lookups else []


def _inputs(config: Config, step: Step) -> dict[str, Queue]:
    ranks = {name: config.owner(step.model).queues.get(name, QueueSettings()) for name in step.inputs.values()}
    queues = {
        name: Queue(name, rank.priority, rank.weight, rank.max_count, rank.max_share) for name, rank in ranks.items()
    }
    return {topic: queues[name] for topic, name in step.inputs.items()}

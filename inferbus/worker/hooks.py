"""Runs a hook on an engine of its own, which gives it concurrency, retries, a breaker and safe commits."""

from collections.abc import Sequence

from inferbus.backends.calls import Calls
from inferbus.config import Config
from inferbus.config.forwarder import CALLBACK
from inferbus.config.step import EngineSettings
from inferbus.config.steps import ROOM_FOR_BOTH_BODIES
from inferbus.config.topics import waiting_part
from inferbus.engine.decide.queues import Queue
from inferbus.engine.observers.failures import FailureLog
from inferbus.engine.observers.meter import Meter
from inferbus.engine.ports import Failures, Observer
from inferbus.engine.request import MODEL, Call, Request
from inferbus.hooks.callback import CallbackHook
from inferbus.hooks.custom import CustomHook
from inferbus.hooks.handler import GiveUp, Hook, HookHandler
from inferbus.hooks.hosts import Hosts
from inferbus.payload.media import Body
from inferbus.telemetry import metrics
from inferbus.worker.assembly import Parts
from inferbus.worker.backends import observers_of
from inferbus.worker.cluster import Cluster


class HookMeter(Observer):
    """Counts a hook's calls and outcomes."""

    def __init__(self, model: str, name: str) -> None:
        self._attempts = metrics.HOOK_ATTEMPTS.labels(model, name)
        self._ok, self._failed = (metrics.HOOK_OUTCOMES.labels(model, name, status) for status in ("ok", "failed"))

    def calling(self, call: Call) -> None:
        self._attempts.inc()

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        self._ok.inc(sum(type(request.answer) is Body for request in requests))
        self._failed.inc(len(failures))


def load_hooks(config: Config, model: str) -> dict[str, Hook]:
    hooks: dict[str, Hook] = {name: CustomHook(config, model, name) for name in config.owner(model).hooks.custom}
    return hooks | ({CALLBACK: CallbackHook(config, model)} if CALLBACK in config.topics(model).hook_names else {})


async def hook_parts(cluster: Cluster, config: Config, model: str, name: str, hook: Hook) -> list[Parts]:
    """Returns the parts of the hook's engines, as far as the cluster allows their topics."""
    topics = config.topics(model)
    waiting, group = topics.of_hook(waiting_part(name))
    unkept, held_up = f"what the hook {name} gives up on is not kept", "a dead host may hold up others' callbacks"
    keeps = await cluster.offer(topics.hook_dead_letter(name), ROOM_FOR_BOTH_BODIES, unkept)
    sets_aside = (
        isinstance(hook, CallbackHook)
        and (hook.has_several_hosts or await cluster.has(waiting))  # as an earlier config may have had
        and await cluster.offer(waiting, ROOM_FOR_BOTH_BODIES, held_up)
        and await cluster.may_join(waiting, group, held_up)
    )
    return parts_of_hook(config, model, name, hook, keeps=keeps, sets_aside=sets_aside)


def parts_of_hook(config: Config, model: str, name: str, hook: Hook, *, keeps: bool, sets_aside: bool) -> list[Parts]:
    """With `keeps`, what the hook gives up on is kept. With `sets_aside`, a second engine serves stalled hosts."""
    topics, settings = config.topics(model), _settings_of(config, model)
    patience, by_reference = config.owner(model).hooks.give_up_after, config.owner(model).dead_letters == "reference"
    kept = topics.hook_dead_letter(name) if keeps else None

    def parts(part: str, waiting: str | None) -> Parts:
        reads, group = topics.of_hook(part)
        meter = Meter(f"{model}.hook.{name}", part)
        observers = [*observers_of(config, group, meter), HookMeter(model, name), FailureLog(f"hook {name} for")]

        def backend_for(host: str) -> Calls:
            subject = f"the hook {name}" if host == name else f"the hook {name} at {host}"
            giving_up = GiveUp(lambda: backend.health.problem is not None)
            backend: Calls = Calls(subject, settings, hook, observers, deadlines=giving_up, is_up=True)
            return backend

        return Parts(
            label=f"hook {part}",
            settings=settings,
            group=group,
            inputs={reads: Queue()},
            own_topics={},  # its topics are the step's
            handler=HookHandler(name, hook, patience, kept=kept, waiting=waiting, by_reference=by_reference),
            backends={MODEL: Hosts(backend_for, gives_back=waiting is not None)},
            observers=observers,
            meter=meter,
        )

    if not sets_aside:
        return [parts(name, None)]
    return [parts(name, topics.hook(waiting_part(name))), parts(waiting_part(name), None)]


def _settings_of(config: Config, name: str) -> EngineSettings:
    hooks, step = config.owner(name).hooks, config.models.get(name) or config.pipelines[name].stages[-1]
    retry = step.retry.model_copy(update={"attempts": hooks.attempts, "backoff": hooks.backoff, "max_backoff": 60})
    own = {"concurrency": hooks.concurrency, "timeout": hooks.timeout, "drain_timeout": step.drain_timeout}
    return EngineSettings().model_copy(update=own | {"retry": retry})

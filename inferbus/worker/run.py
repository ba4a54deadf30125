"""Runs a forwarder or a stage as a service, from connecting to a clean stop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from time import monotonic
from typing import NamedTuple

from inferbus.backends.streaming import UNSTREAMED
from inferbus.config import Config, Topics
from inferbus.config.own import OWN_TOPICS
from inferbus.config.steps import Step
from inferbus.engine.request import MODEL
from inferbus.kafka.connect import at_start
from inferbus.protocols import protocols_of
from inferbus.protocols.base import ModelProtocol
from inferbus.protocols.fleet.follower import FleetFollower
from inferbus.protocols.fleet.protocol import Fleet
from inferbus.worker.activity import NO_ACTIVITY, Recorder
from inferbus.worker.assembly import Assembly, Parts
from inferbus.worker.budgets import BUDGET_ALONE, Budgets
from inferbus.worker.cluster import Cluster, Lifetime, Needs
from inferbus.worker.control import Control
from inferbus.worker.functions import Functions
from inferbus.worker.hooks import hook_parts, load_hooks
from inferbus.worker.host import Tenant
from inferbus.worker.kafka_cluster import KafkaCluster
from inferbus.worker.wiring import shadows_parts

log = logging.getLogger(__name__)

CONTROL_PATIENCE, CONTROL_LOG_INTERVAL = 5.0, 60.0


class Surroundings(NamedTuple):
    """What a service is given of the world outside it."""

    tenant: Tenant  # its place in the process
    cluster: Callable[[Config, Lifetime, Topics | None], Cluster] = KafkaCluster
    protocols_of: Callable[[Step], Mapping[str, ModelProtocol]] = protocols_of


@asynccontextmanager
async def serving(
    config: Config,
    step: Step,
    parts: Parts,
    protocols: Mapping[str, ModelProtocol],
    surroundings: Surroundings,
    *,
    calls_hooks: bool,
    obeys: bool = True,
) -> AsyncIterator["Service"]:
    """Yields a service that is ready to run.

    The block may add to the service, which then runs until it is told to stop.
    """
    hooks = load_hooks(config, step.model) if calls_hooks else {}
    topics = config.topics(step.model) if obeys else None  # a private copy of a name has no control topic
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        lifetime = Lifetime(stack, tasks)
        service = Service(config, step, lifetime, cluster := surroundings.cluster(config, lifetime, topics))
        parts = parts._replace(starts=await cluster.source_starts(step))
        await service.add_engine(parts)
        if parts.chunks and topics:
            if not await cluster.offer(topics.chunks, OWN_TOPICS["chunks"].config, UNSTREAMED):
                parts.chunks.note_refusal()
            lifetime.add_task(parts.chunks.run(service.main.writer))
        if obeys and (usage := parts.usage_log):
            usage.has_topic = await cluster.offer(usage.topic, {}, "`usage` will count only the results' tokens")
        for protocol in protocols.values():
            lifetime.on_close(protocol.close)
            await protocol.start()
            lifetime.add_task(protocol.run())
        if fleets := [each for each in protocols.values() if isinstance(each, Fleet)]:
            lifetime.add_task(FleetFollower(config, step.model, fleets).run())
        for name, hook in hooks.items():
            lifetime.on_close(hook.close)
            for each in await hook_parts(cluster, config, step.model, name, hook):
                await service.add_engine(each)
        for shadow in shadows_parts(config, step, protocols, parts):
            await service.add_shadow(shadow, parts)
        if parts.budgets:
            await service.share(parts.budgets)
        yield service
        await service.serve(topics, surroundings.tenant, Functions(protocols, parts.backends[MODEL]))


class Service:
    """A step's own engine, and those of its hooks and shadows."""

    def __init__(self, config: Config, step: Step, lifetime: Lifetime, cluster: Cluster) -> None:
        self._config = config
        self._step = step
        self.lifetime = lifetime
        self.cluster = cluster
        self._assemblies: list[Assembly] = []

    @property
    def main(self) -> Assembly:
        """The step's own engine, which speaks for the service's readiness."""
        return self._assemblies[0]

    async def add_engine(self, parts: Parts) -> None:
        settings = parts.settings
        needs = Needs(
            parts.own_topics,
            in_order=settings.ordering != "none",
            has_queues=len(set(parts.inputs.values())) > 1,
            is_exact=settings.delivery == "exactly-once",
            memory=settings.max_pending_bytes,
        )
        self._assemblies.append(Assembly(self._config, parts, await self.cluster.connect(parts.group, needs)))
        await at_start(self._config.kafka, self._assemblies[-1].prepare)

    async def add_shadow(self, shadow: Parts, main: Parts) -> None:
        """Adds a shadow.

        Where it has no commit, it starts at its step's, and so copies no request that has been served already.
        """
        cluster, step, otherwise = self.cluster, self._step, f"running without the {shadow.label}"
        has_topic = await cluster.offer(self._config.topics(step.model).shadow, {}, otherwise)
        if has_topic and await cluster.may_join(step.reads, shadow.group, otherwise):
            await self.add_engine(shadow._replace(starts={**main.starts, **await cluster.offsets_reached(step)}))

    async def share(self, budgets: Budgets) -> None:
        """Keeps the budgets together with the name's other replicas."""
        topic, otherwise = self._config.topics(self._step.model).budget, BUDGET_ALONE
        if not await self.cluster.offer(topic, OWN_TOPICS["budget"].config, otherwise):
            budgets.go_alone()
        self.lifetime.add_task(budgets.listen(partial(self.cluster.follow, topic)))
        self.lifetime.add_task(budgets.tell(self.main.writer, topic))

    async def serve(self, topics: Topics | None, tenant: Tenant, functions: Functions) -> None:
        """Returns once it is told to stop and every engine has drained. With `topics`, it obeys their control topic."""
        async with AsyncExitStack() as stack:
            if control := Control(topics, self._assemblies) if topics else None:
                await stack.enter_async_context(self.cluster.upkeep(self._step, control, self._assemblies))
                self.lifetime.add_task(self.cluster.listen(control))
                self.lifetime.add_task(control.report())
            recorder, stop = await self._record(topics), tenant.stop
            tenant.started(self._assemblies)
            self.lifetime.add_task(functions.watch(tenant.loaded))
            if control:
                await self._wait_for(control, stop)
            async with asyncio.TaskGroup() as tasks:
                for assembly in self._assemblies:
                    tasks.create_task(assembly.run(stop))
            if recorder:
                await recorder.write_last(self.main.writer)
        log.info("stopped")

    async def _record(self, topics: Topics | None) -> Recorder | None:
        """Returns the recorder, if it has a topic to write to."""
        main = self.main
        assert main.recorder
        if topics and await self.cluster.offer(topics.activity, OWN_TOPICS["activity"].config, NO_ACTIVITY):
            self.lifetime.add_task(main.recorder.run(main.writer, main.measure_lag))
            return main.recorder
        self.lifetime.add_task(main.recorder.discard())
        return None

    async def _wait_for(self, control: Control, stop: asyncio.Event) -> None:
        """Returns once it is known whether the name is paused, or that this user has no right to know."""
        log_at = monotonic() + CONTROL_PATIENCE
        while control.is_awaited and not stop.is_set():
            words = f"waiting to read {control.topic}, which may hold a pause: {control.why_unread}"
            self.main.why_not_started = words
            if monotonic() >= log_at:
                log.warning("%s", words)
                log_at = monotonic() + CONTROL_LOG_INTERVAL
            await asyncio.sleep(0.01)
        self.main.why_not_started = None

"""Runs a process's names, each with its own engines and connections, and starts one again when its config changes."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from time import monotonic
from typing import Any

from inferbus.config import Config
from inferbus.config.changes import Snapshot, check_name_may_change
from inferbus.config.step import EndpointSettings
from inferbus.config.watch import ConfigWatcher
from inferbus.errors import ConfigError, InferbusError, NoKafka
from inferbus.kafka.errors import NO_BROKER, NO_COORDINATOR, KafkaError, explain
from inferbus.runtime.loop import collect_garbage_rarely, first_of, stop_on_signal
from inferbus.runtime.supervisor import next_wait, say_started
from inferbus.runtime.waits import until
from inferbus.telemetry.logs import SERVICE, set_up_logging
from inferbus.telemetry.metrics import CONFIG_REFUSED, RESTARTS, forget_gauges
from inferbus.worker.assembly import Assembly
from inferbus.worker.check import check_files, check_name

log = logging.getLogger(__name__)

REFUSED = "it goes on with its old config, since the changed one is refused; its log says why"


class Tenant:
    """One run of a name's service, with one config."""

    def __init__(self, stop: asyncio.Event, remark: Callable[[], str | None] = lambda: None) -> None:
        self.stop = stop
        self.assemblies: Sequence[Assembly] = ()  # while it runs
        self.has_run = False
        self.failure: str | None = None
        self._remark = remark

    def started(self, assemblies: Sequence[Assembly]) -> None:
        self.assemblies = assemblies
        assemblies[0].remarks.append(self._remark)

    def loaded(self) -> None:
        self.has_run, self.failure = True, None

    @property
    def problem(self) -> str | None:
        return self.assemblies[0].why_not_ready() if self.assemblies else self.failure or "starting"


Serve = Callable[[Config, str, Tenant], Coroutine[Any, Any, None]]


class _Place:
    """One name's place in the process, which outlasts its tenants."""

    def __init__(self, name: str, watcher: ConfigWatcher, serve: Serve, *, is_alone: bool) -> None:
        """A name that `is_alone` ends the process when it fails, for whatever runs that to start it again."""
        self.name = name
        self._watcher, self._serve, self._is_alone = watcher, serve, is_alone
        self.wanted = (
            watcher.snapshot if name in watcher.snapshot.names() else None
        )  # None while it is not in the config
        self._proven: Snapshot | None = None  # the last that it has run with
        self._is_refused = False
        self.tenant = Tenant(asyncio.Event(), self.remark)

    def remark(self) -> str | None:
        return REFUSED if self._is_refused or self._watcher.refusal else None

    @property
    def problem(self) -> str | None:
        return self.tenant.problem if self.wanted else "it is no longer in the config"

    def offer(self, new: Snapshot) -> None:
        """Drains the name if that config differs for it, unless it is one to refuse."""
        name, old, self._is_refused = self.name, self.wanted, False
        if name not in new.names():
            if old:
                log.info("%s has left the config, so it is drained and stopped", name)
                self.wanted = None
                self.tenant.stop.set()
        elif not old or old.settings_of(name) != new.settings_of(name):
            try:
                if old:
                    check_name_may_change(old.config, new.config, name)
                check_name(new.config, name)
                check_files(new.config, name)
            except Exception as error:
                self._refuse(error)
            else:
                log.info("the config of %s has changed, so it is drained and started again", name)
                self.wanted = new
                self.tenant.stop.set()

    async def keep(self, stop: asyncio.Event) -> None:
        if not self._is_alone:
            SERVICE.set(f"forwarder {self.name}")
        restarts, wait, is_first = RESTARTS.labels(self.name), 0.0, True
        while not stop.is_set():
            tenant, snapshot, began = self.tenant, self.wanted, monotonic()
            try:
                await (self._run(snapshot.config, tenant) if snapshot else tenant.stop.wait())
            except Exception as group:
                error, tenant.assemblies = first_of(group), ()
                is_outage = not tenant.has_run and self._is_outage(error, snapshot)
                if self._proven and not (tenant.has_run or is_outage) and snapshot is not self._proven:
                    self._refuse(error)
                    self.wanted = self._proven if self.wanted is snapshot else self.wanted
                    tenant.stop.set()
                elif self._is_alone and (tenant.has_run or not (is_outage or self._is_refused)):
                    raise
                elif isinstance(error, ConfigError) and is_first and not tenant.has_run:
                    raise ConfigError(f"{self.name}: {error}") from None
                else:
                    tenant.failure, wait = _words(error), next_wait(wait, monotonic() - began)
                    log.error("%s; starting it again in %gs", tenant.failure, wait, exc_info=_if_unforeseen(error))
                    restarts.inc()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(tenant.stop.wait(), wait)
            self._proven, is_first = snapshot if tenant.has_run else self._proven, False
            if tenant.stop.is_set() and not stop.is_set():
                forget_gauges(self.name)
                self.tenant = Tenant(asyncio.Event(), self.remark)

    async def _run(self, config: Config, tenant: Tenant) -> None:
        """A service that is told to stop before it has started has nothing to drain, so it is cancelled."""
        # A task of its own, or a TaskGroup that fails could leave this one cancelled.
        service = asyncio.create_task(self._serve(config, self.name, tenant))
        stopping = asyncio.create_task(tenant.stop.wait())
        try:
            await asyncio.wait([service, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not tenant.assemblies:
                service.cancel()
            await asyncio.wait([service])
        finally:
            stopping.cancel()
            service.cancel()
        if not service.cancelled():
            service.result()

    def _is_outage(self, error: Exception, snapshot: Snapshot | None) -> bool:
        """Says whether a start has failed only because a Kafka that it has used before is away."""
        has_worked = self._proven and snapshot and self._proven.config.kafka == snapshot.config.kafka
        return bool(has_worked) and isinstance(error, (NoKafka, *NO_BROKER, *NO_COORDINATOR))

    def _refuse(self, error: Exception) -> None:
        words = "the changed config of %s is refused, and the old one goes on: %s"
        log.error(words, self.name, _words(error), exc_info=_if_unforeseen(error))
        self._is_refused = True


class Host:
    """It also answers for the process's HTTP endpoints."""

    def __init__(self, label: str, watcher: ConfigWatcher, names: Collection[str], serve: Serve) -> None:
        """`label` is what the log calls the process."""
        self._label, self._watcher = label, watcher
        self._places = [_Place(name, watcher, serve, is_alone=len(names) == 1) for name in names]

    async def metrics(self) -> bytes:
        from inferbus.worker.endpoints import OwnAnswers

        for place in self._places:
            CONFIG_REFUSED.labels(place.name).set(bool(place.remark()))
        return await OwnAnswers(*(each for place in self._places for each in place.tenant.assemblies)).metrics()

    async def problem(self, route: str) -> str | None:
        """One model's outage must not hold up the others' rollout, so it is ready while any of them is."""
        problems = {place.name: place.problem for place in self._places}
        if route != "/readyz" or not all(problems.values()):
            return None
        if len(problems) == 1:
            return self._places[0].problem
        return "; ".join(f"{name}: {problem}" for name, problem in problems.items())

    async def run(self, endpoints: EndpointSettings) -> None:
        """Returns once told to stop. With several names, it raises only for a wrong config, or if none can start."""
        stop = stop_on_signal()
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            for place in self._places:
                tasks.create_task(place.keep(stop))
            others = tasks.create_task(self._start(endpoints, stack)), tasks.create_task(self._follow_config())
            await stop.wait()
            for task in others:
                task.cancel()
            for place in self._places:
                place.tenant.stop.set()

    async def _start(self, endpoints: EndpointSettings, stack: AsyncExitStack) -> None:
        if len(self._places) == 1:
            await self._until_each(lambda tenant: tenant.assemblies)
        if endpoints.http_port is not None:
            from inferbus.worker.endpoints import serve_endpoints  # aiohttp's server is slow to import

            await stack.enter_async_context(serve_endpoints(self, endpoints.http_host, endpoints.http_port))
        await self._until_each(lambda tenant: tenant.has_run or tenant.failure)
        tenants = [place.tenant for place in self._places if place.wanted]
        if tenants and not any(tenant.has_run for tenant in tenants):
            raise InferbusError(f"no model could start: {tenants[0].failure}")
        collect_garbage_rarely()
        await self._until_each(lambda tenant: tenant.has_run)
        say_started()

    async def _until_each(self, condition: Callable[[Tenant], object]) -> None:
        await until(lambda: all(condition(each.tenant) for each in self._places if each.wanted), float("inf"), 0.02)

    async def _follow_config(self) -> None:
        async for snapshot in self._watcher.changes():
            set_up_logging(snapshot.config.log, self._label)
            log.info("read the config again")
            for place in self._places:
                place.offer(snapshot)


def _words(error: Exception) -> str:
    return explain(error) if isinstance(error, KafkaError) else str(error) or repr(error)


def _if_unforeseen(error: Exception) -> Exception | None:
    return None if isinstance(error, InferbusError | KafkaError) else error

"""Serves several models in one process. Each has its own engines and connections, and fails by itself."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from inferbus.errors import ConfigError, InferbusError
from inferbus.kafka.errors import KafkaError, explain
from inferbus.runtime.loop import collect_garbage_rarely, first_of
from inferbus.runtime.supervisor import next_wait, say_started
from inferbus.telemetry.logs import SERVICE
from inferbus.telemetry.metrics import RESTARTS
from inferbus.worker.assembly import Assembly
from inferbus.worker.endpoints import Answers, OwnAnswers

log = logging.getLogger(__name__)


class Tenant:
    """One model's place in the process."""

    def __init__(self, stop: asyncio.Event) -> None:
        self.stop = stop
        self.assemblies: Sequence[Assembly] = ()  # while it runs
        self.has_run = False
        self.failure: str | None = None

    def started(self, assemblies: Sequence[Assembly]) -> None:
        self.assemblies = assemblies

    def loaded(self) -> None:
        self.has_run, self.failure = True, None

    @property
    def problem(self) -> str | None:
        return self.assemblies[0].why_not_ready() if self.assemblies else self.failure or "starting"


Serve = Callable[[str, Tenant], Coroutine[Any, Any, None]]


class Host(Answers):
    def __init__(self, names: Collection[str], stop: asyncio.Event) -> None:
        self._stop = stop
        self._tenants = {name: Tenant(stop) for name in names}

    async def metrics(self) -> bytes:
        return await OwnAnswers(*(each for tenant in self._tenants.values() for each in tenant.assemblies)).metrics()

    async def problem(self, route: str) -> str | None:
        """One model's outage must not hold up the others' rollout, so it is ready while any of them is."""
        problems = [f"{name}: {problem}" for name, each in self._tenants.items() if (problem := each.problem)]
        return "; ".join(problems) if route == "/readyz" and len(problems) == len(self._tenants) else None

    async def run(self, serve: Serve) -> None:
        """Returns once told to stop. Raises only for a wrong config, or if no model can start."""
        tenants = self._tenants.values()
        async with asyncio.TaskGroup() as tasks:
            running = {each: tasks.create_task(self._keep(name, each, serve)) for name, each in self._tenants.items()}
            await self._until(lambda: all(each.has_run or each.failure for each in tenants))
            if not (self._stop.is_set() or any(each.has_run for each in tenants)):
                raise InferbusError(f"no model could start: {next(iter(tenants)).failure}")
            collect_garbage_rarely()
            await self._until(lambda: all(each.has_run for each in tenants))
            say_started()
            await self._stop.wait()
            for tenant, task in running.items():
                if not tenant.assemblies:
                    task.cancel()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (self._stop.is_set() or condition()):
            await asyncio.sleep(0.05)

    async def _keep(self, name: str, tenant: Tenant, serve: Serve) -> None:
        SERVICE.set(f"forwarder {name}")
        restarts, wait = RESTARTS.labels(name), 0.0
        while not self._stop.is_set():
            began = monotonic()
            try:
                await asyncio.create_task(
                    serve(name, tenant)
                )  # or a TaskGroup that fails could leave this task cancelled
                return
            except Exception as group:
                error = first_of(group)
                if isinstance(error, ConfigError) and not (tenant.has_run or tenant.failure):
                    raise ConfigError(f"{name}: {error}") from None
                is_foreseen = isinstance(error, InferbusError | KafkaError)
                tenant.failure = explain(error) if isinstance(error, KafkaError) else str(error) or repr(error)
                tenant.assemblies, wait = (), next_wait(wait, monotonic() - began)
                log.error("%s; starting it again in %gs", tenant.failure, wait, exc_info=None if is_foreseen else error)
            restarts.inc()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), wait)

"""Runs a forwarder or a stage as several processes, behind one set of endpoints."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack

import aiohttp
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from inferbus.config import Config
from inferbus.config.steps import Step, all_steps
from inferbus.config.watch import ConfigWatcher
from inferbus.runtime.loop import stop_on_signal
from inferbus.runtime.processes import Children, free_port
from inferbus.worker.endpoints import Answers, serve_endpoints

log = logging.getLogger(__name__)

TIMEOUT = aiohttp.ClientTimeout(4)


async def run_processes(step: Step, arguments: Sequence[str], watcher: ConfigWatcher) -> None:
    """Runs a step in several processes.

    They are ordinary replicas. If one ends, so do the rest, with a status that is not zero.
    """
    settings, stop, ports = step.settings, stop_on_signal(), [free_port() for _ in range(step.processes)]
    async with AsyncExitStack() as stack:
        if settings.http_port is not None:
            await stack.enter_async_context(serve_endpoints(_Gathered(ports), settings.http_host, settings.http_port))
        children, hang_ups = Children(grace=settings.stop_timeout), 0
        stack.push_async_callback(asyncio.to_thread, children.stop)
        stack.callback(asyncio.create_task(_follow_config(watcher, children)).cancel)
        for number, port in enumerate(ports):
            own = "--processes=1", "--http-host=127.0.0.1", f"--http-port={port}"  # the last of a flag counts
            children.start_inferbus(f"process {number}", *arguments, *own, f"--process={number}")
        while not stop.is_set():
            children.check()
            if hang_ups < (hang_ups := watcher.hang_ups.count):
                children.hang_up()
            await asyncio.sleep(0.1)


async def _follow_config(watcher: ConfigWatcher, children: Children) -> None:
    """Each process takes a change for itself. Their flags hide from them a change that is this one's to make."""

    def own_settings(config: Config) -> dict[tuple[str, ...], object]:
        steps = all_steps(config)
        return {step.command: (step.processes, step.settings.http_port, step.settings.http_host) for step in steps}

    first = own_settings(watcher.snapshot.config)
    async for snapshot in watcher.changes():
        children.grace = max([children.grace, *(step.settings.stop_timeout for step in all_steps(snapshot.config))])
        for command, own in own_settings(snapshot.config).items():
            if first.get(command, own) != own:
                log.error("a change of `processes`, `http_port` or `http_host` needs a full stop of %s", command[1])


class _Gathered(Answers):
    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = ports
        self._families: dict[str, Metric] = {}

    async def metrics(self) -> bytes:
        answers = await self._ask("/metrics")
        self._families = {}
        for number, (status, text) in enumerate(answers):
            for family in text_string_to_metric_families(text if status == 200 else ""):
                merged = self._families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                merged.samples += [
                    each._replace(labels=each.labels | {"process": str(number)}) for each in family.samples
                ]
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    async def problem(self, route: str) -> str | None:
        answers = enumerate(await self._ask(route))
        return next((f"process {number}: {text.strip()}" for number, (status, text) in answers if status != 200), None)

    async def _ask(self, route: str) -> list[tuple[int, str]]:
        async def ask(port: int) -> tuple[int, str]:
            try:
                async with aiohttp.request("GET", f"http://127.0.0.1:{port}{route}", timeout=TIMEOUT) as response:
                    return response.status, await response.text()
            except (aiohttp.ClientError, TimeoutError):
                return 503, "it does not answer"

        return await asyncio.gather(*map(ask, self._ports))

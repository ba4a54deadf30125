"""Runs a forwarder or a stage as several processes, behind one set of endpoints."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack

import aiohttp
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from inferbus.config.steps import Step
from inferbus.runtime.processes import Children, free_port
from inferbus.worker.endpoints import Answers, serve_endpoints
from inferbus.worker.run import stop_on_signal

TIMEOUT = aiohttp.ClientTimeout(4)


async def run_processes(step: Step, arguments: Sequence[str]) -> None:
    """They are ordinary replicas. If one ends, so do the rest, with a status that is not zero."""
    settings, stop, ports = step.settings, stop_on_signal(), [free_port() for _ in range(step.processes)]
    async with AsyncExitStack() as stack:
        if settings.http_port is not None:
            await stack.enter_async_context(serve_endpoints(_Gathered(ports), settings.http_host, settings.http_port))
        children = Children(grace=settings.stop_timeout)
        stack.push_async_callback(asyncio.to_thread, children.stop)
        for number, port in enumerate(ports):
            own = "--processes=1", "--http-host=127.0.0.1", f"--http-port={port}"  # the last of a flag counts
            children.start_inferbus(f"process {number}", *arguments, *own, f"--process={number}")
        while not stop.is_set():
            children.check()
            await asyncio.sleep(0.1)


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

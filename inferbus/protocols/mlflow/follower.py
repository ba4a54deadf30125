"""Serves the version that a model's URI names, and moves to a new one once that has loaded beside it."""

import asyncio
import logging
import shutil
import tempfile
from importlib.util import find_spec
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from inferbus.config import StepSettings
from inferbus.errors import ConfigError, InferbusError, missing_extra
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Readiness
from inferbus.protocols.function import Function
from inferbus.runtime.waits import until
from inferbus.transport.faults import STILL_LOADING, Fault
from inferbus.transport.function_pool import FunctionPool
from inferbus.transport.function_worker import Batch, Setup

log = logging.getLogger(__name__)

LOOK_INTERVAL = 3.0
RETRY_AFTER = 60.0  # a version that has failed to load
DOWNLOAD_TIMEOUT = 3600.0


class _Unknown(InferbusError):
    """The registry has no such model, alias or version."""


class Mlflow(Function):
    def __init__(self, name: str, settings: StepSettings) -> None:
        if not find_spec("mlflow"):
            raise missing_extra("`mlflow`", "mlflow")
        super().__init__(name, settings)
        self._uri = settings.mlflow or ""
        self._registry = FunctionPool(Setup(f"{__package__}.registry:answer", {}), 1, DOWNLOAD_TIMEOUT)
        self._loaded = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        self._failed: tuple[str | None, float] = None, -inf  # a version, and when to try it again

    @property
    def loaded(self) -> asyncio.Event:
        return self._loaded

    async def readiness(self) -> Readiness:
        if self._loaded.is_set():
            return await super().readiness()
        return Readiness(False, self.remark or f"{self._uri} {STILL_LOADING}")

    async def run(self) -> None:
        """Raises ConfigError if the first version does not exist or does not load."""
        with tempfile.TemporaryDirectory(prefix="inferbus-mlflow-") as folder:
            async with asyncio.TaskGroup() as tasks:
                asking = tasks.create_task(self._registry.run())
                await self._registry.loaded.wait()
                while await self._follow(Path(folder), tasks):
                    await asyncio.sleep(LOOK_INTERVAL)
                asking.cancel()

    async def _follow(self, folder: Path, tasks: asyncio.TaskGroup) -> bool:
        """Takes the version that the URI names now, and says whether that may ever be another."""
        try:
            version, may_move = await self._ask("version", self._uri)
        except InferbusError as error:
            if isinstance(error, _Unknown) and not self._serving:
                raise ConfigError(f"mlflow: {error}") from None
            self._say(f"cannot look up {self._uri}: {error}")
            return True
        if self._serving and version == self.version:
            self._say(None)
        elif version != self._failed[0] or monotonic() >= self._failed[1]:
            await self._try(version, Path(tempfile.mkdtemp(dir=folder)), tasks)
        return may_move or not self._serving

    async def _try(self, version: str | None, folder: Path, tasks: asyncio.TaskGroup) -> None:
        subject, path = f"version {version} of {self._uri}" if version else self._uri, None
        try:
            # To a folder, so that a worker can be replaced while the registry is down.
            path = await self._ask("download", self._uri, version, str(folder))
            await self._take_over(path, version, folder, tasks)
        except InferbusError as error:
            shutil.rmtree(folder, ignore_errors=True)
            if not self._serving and (path or isinstance(error, _Unknown)):
                raise ConfigError(f"mlflow: {subject} does not load: {error}") from None
            self._failed = version, monotonic() + (RETRY_AFTER if path else 0)
            self._say(f"{subject} does not load: {error}")
        else:
            log.info("serving %s", subject)
            self._say(None)

    async def _take_over(self, path: str, version: str | None, folder: Path, tasks: asyncio.TaskGroup) -> None:
        settings, outcome = self.settings, asyncio.get_running_loop().create_future()
        options = {"path": path, "params": settings.options}
        setup = Setup(f"{__package__}.rows:Predictor", options, settings.max_worker_memory)
        pool = FunctionPool(setup, settings.workers, settings.timeout)
        pool.logs_only_places = True  # MLflow's errors quote their input

        async def serve() -> None:
            try:
                await pool.run()
            except* ConfigError as group:
                outcome.set_result(group.exceptions[0])
            finally:
                shutil.rmtree(folder, ignore_errors=True)

        serving = tasks.create_task(serve())
        await until(lambda: pool.is_whole or outcome.done(), DOWNLOAD_TIMEOUT if self._serving else inf, 0.05)
        if not pool.is_whole:
            serving.cancel()
            raise outcome.result() if outcome.done() else InferbusError("its workers did not all start")
        old_pool, old_serving = self.pool, self._serving
        self.pool, self.version, self._serving = pool, version, serving
        self._loaded.set()
        if old_serving:
            await until(lambda: old_pool.is_idle, inf)
            old_serving.cancel()

    async def _ask(self, *question: str | None) -> Any:
        try:
            answer = await self._registry.call(Batch(media.JSON, [jsontext.dumps(question)]))
        except Fault as fault:
            raise InferbusError(fault.message) from None
        if answer.error:
            raise (_Unknown if answer.blames_request else InferbusError)(self.credentials.scrub(answer.error))
        return jsontext.loads(answer.outputs[0])

    def _say(self, trouble: str | None) -> None:
        remark = f"{trouble}; version {self.version} goes on serving" if trouble and self._serving else trouble
        if remark and remark != self.remark:
            log.warning("%s", remark)
        self.remark = remark

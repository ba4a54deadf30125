"""The registry as a backend, so that only the requests that need a schema wait for it."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from inferbus.engine.ports import Calls
from inferbus.engine.request import Batch
from inferbus.registry.client import Registry, RegistryProblem, load_file
from inferbus.registry.schemas import Schemas, Subject
from inferbus.runtime.waits import WakeUp

log = logging.getLogger(__name__)

RETRY_INTERVAL = 1.0
LOOKUPS_AT_ONCE = 4
REFUSAL_KEPT = 5.0  # a schema that is unknown may yet be registered


class RegistryBackend:
    is_down = is_busy = False  # other requests do not need it
    reply_bytes = 0

    def __init__(self, registry: Registry, schemas: Schemas, subjects: Iterable[Subject]) -> None:
        """The subjects are looked up at once. Raises ConfigError if the file of one is wrong."""
        self._registry = registry
        self._schemas = schemas
        self._waiting: dict[int | Subject, Batch] = {subject: [] for subject in subjects}
        self._files = {each: load_file(each) for each in self._waiting if isinstance(each, Subject) and each.file}
        self._unasked = list(self._waiting)
        self._problems: dict[int | Subject, str] = {}
        self._done: Batch = []
        self._has_work = WakeUp()
        self._turns = asyncio.Semaphore(LOOKUPS_AT_ONCE)

    @property
    def problem(self) -> str | None:
        return next(iter(self._problems.values()), None)

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    while self._unasked:
                        tasks.create_task(self._serve(self._unasked.pop(0), wake_engine))
                    await self._has_work.sleep()
        finally:
            await self._registry.aclose()

    def submit(self, requests: Batch) -> None:
        for request in requests:
            if request.needs not in self._waiting:
                self._unasked.append(request.needs)
            self._waiting.setdefault(request.needs, []).append(request)
        self._has_work.set()

    def take_done(self) -> Batch:
        done, self._done = self._done, []
        return [request for request in done if not request.partition.revoked]

    def wake(self) -> None:
        """Its work adds no reply, so it never waits to be allowed."""

    def go_on(self) -> None:
        """It has no breaker."""

    def forget_revoked(self) -> None:
        for requests in self._waiting.values():
            requests[:] = [request for request in requests if not request.partition.revoked]

    async def fetch(self, which: int | Subject) -> None:
        """Raises RegistryProblem."""
        if isinstance(which, int):
            self._schemas.add(which, codec := await self._registry.codec_for(which))
            if isinstance(codec, str):
                asyncio.get_running_loop().call_later(REFUSAL_KEPT, self._schemas.forget, which)
        elif which in self._files:
            definition, codec = self._files[which]
            self._schemas.add_subject(which, await self._registry.register(which.name, definition), codec)
        else:
            self._schemas.add_subject(which, *await self._registry.latest(which))

    async def _serve(self, which: int | Subject, wake_engine: Callable[[], None]) -> None:
        while True:
            try:
                async with self._turns:
                    await self.fetch(which)
                break
            except RegistryProblem as problem:
                if not self._problems:
                    log.warning("%s. The requests that need it wait until it works", problem)
                self._problems[which] = str(problem)
                await asyncio.sleep(RETRY_INTERVAL)
        if self._problems.pop(which, None) and not self._problems:
            log.info("%s works again", self._registry.name)
        self._done += self._waiting.pop(which)
        wake_engine()

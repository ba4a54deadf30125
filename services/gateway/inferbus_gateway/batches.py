"""What callers can do with files and jobs. Every answer follows a read of the topics, so any replica can give it."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from time import time

from msgspec.structs import replace

from inferbus.config import Config
from inferbus.errors import ConfigError, InferbusError
from inferbus.jobs.catalog import Catalog, JobState
from inferbus.jobs.files import FileStore, open_files, path_of
from inferbus.jobs.topics import BatchTopics, open_batch_topics
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.requester.requester import Requester
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import SingleFlight, from_store, in_background, in_time
from inferbus_schemas.batches import Cancellation, File, Order, State

log = logging.getLogger(__name__)

PATIENCE = 20.0  # the first read also creates the topics
READ_INTERVAL = 10.0
RETRY_WINDOW = 900.0  # OpenAI's clients wait 600 s for an answer


class Batches:
    """It touches its topics only once a caller needs them, so a gateway that serves no jobs needs no rights to them."""

    def __init__(self, config: Config, requester: Requester) -> None:
        self._config, self._requester = config, requester
        self._store: FileStore | None = None
        self._topics: BatchTopics | None = None
        self._stack = AsyncExitStack()
        self._reading = SingleFlight(self._read)
        self._creating = asyncio.Lock()
        self._has_complained = False

    def use(self, config: Config) -> None:
        if (config.payloads, config.batches.folder) != (self._config.payloads, self._config.batches.folder):
            self._store = None
        self._config = config

    def open_store(self) -> FileStore:
        try:
            self._store = self._store or open_files(self._config)
        except ConfigError as error:
            raise Refusal(501, str(error), is_final=True) from None
        return self._store

    async def catalog(self) -> Catalog:
        self.open_store()
        return (await in_time(self._reading.next(), PATIENCE)).catalog

    async def keep_reading(self) -> None:
        """Keeps up with the topics between calls, since Kafka forgets a deletion after a while."""
        async with self._stack:
            while True:
                await asyncio.sleep(READ_INTERVAL)
                if self._topics:
                    with suppress(KafkaError, InferbusError, TimeoutError):
                        await self._reading.next()

    async def write(self, entry: Order | State) -> None:
        assert self._topics
        await in_time(self._topics.write(entry), PATIENCE)

    async def file(self, owner: str, file_id: str) -> File:
        catalog = await self.catalog()
        if not ((file := catalog.files.get(file_id)) and catalog.is_visible(file, owner, time())):
            raise Refusal(404, f"this token has no file {file_id[:100]!r}; it may have expired")
        return file

    async def delete(self, file: File) -> None:
        """Hides the file. If a job still reads it, a worker deletes its bytes later."""
        await self.write(replace(file, expires_at=0))
        if file.id not in (await self.catalog()).files_in_use():
            await from_store(self.open_store().remove(path_of(file.id)))

    async def job(self, owner: str | None, job_id: str) -> JobState:
        """Returns one of the owner's jobs, or with None, anyone's."""
        if not (job := (await self.catalog()).job(job_id)) or owner not in (None, job.order.owner):
            raise Refusal(404, f"this token has no batch {job_id[:100]!r}")
        return job

    async def create(self, order: Order, *, is_retry: bool) -> JobState:
        """Returns the new job, or the one that an earlier try has made. The write goes on if its caller gives up."""

        async def create() -> JobState:
            async with self._creating:
                catalog = await self.catalog()
                if (same := catalog.job(order.id)) and same.order.digest != order.digest:
                    raise Refusal(422, "this Idempotency-Key was used for another request; give each its own")
                if same := same or (_first_try_of(order, catalog) if is_retry else None):
                    return same
                assert self._topics
                await self._topics.write(order)
            return await self.job(order.owner, order.id)

        return await in_time(asyncio.shield(in_background(create())), PATIENCE)

    async def cancel(self, job: JobState) -> JobState:
        if job.status in ("cancelling", "cancelled"):
            return job
        if job.progress.has_ended:
            raise Refusal(409, f"the batch cannot be cancelled, since its status is {job.status}", is_final=True)
        await self.write(Cancellation(job.order.id, int(time())))
        return await self.job(None, job.order.id)

    async def _read(self) -> BatchTopics:
        try:
            if not self._topics:
                self._topics = await self._stack.enter_async_context(
                    open_batch_topics(self._config.kafka, self._requester)
                )
            await self._topics.read()
        except (MAY_NOT_USE_TOPIC, InferbusError) as error:
            problem = explain(error) if isinstance(error, KafkaError) else str(error)
            if not self._has_complained:
                log.warning("files and batches are not served, though all else is: %s", problem)
            self._has_complained = True
            raise Refusal(503, problem) from None
        return self._topics


def _first_try_of(order: Order, catalog: Catalog) -> JobState | None:
    for job in catalog.jobs():
        if job.order.created_at < order.created_at - RETRY_WINDOW:
            break
        if job.order.digest == order.digest and not job.cancellation:
            return job
    return None

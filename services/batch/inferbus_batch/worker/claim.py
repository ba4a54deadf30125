"""One run's hold on a job. It reports the job's progress, until another run takes the job."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from secrets import token_hex
from time import time

from msgspec.structs import replace

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.jobs.files import FileStore
from inferbus.jobs.topics import BatchTopics
from inferbus.kafka.errors import KafkaError, explain
from inferbus.requester.requester import Requester
from inferbus.telemetry.metrics import JOBS_ENDED
from inferbus_batch.window import SharedWindows
from inferbus_batch.worker.parts import folder_of
from inferbus_schemas.batches import LineError, Order, Progress, Status, Stop

log = logging.getLogger(__name__)

GIVE_UP_AFTER = 86_400
LEASE = 2.0  # nothing is sent on older news of who has the job


class Replaced(Exception):
    """Another run has taken the job."""


@dataclass
class Workplace:
    """What a worker gives to all its runs."""

    config: Config
    requester: Requester
    topics: BatchTopics
    store: FileStore
    windows: SharedWindows
    settled: Callable[[], Awaitable[object]]  # returns once the group is not rebalancing


def words_for(error: Exception) -> str:
    if isinstance(error, KafkaError):
        return explain(error)
    return str(error) if isinstance(error, InferbusError) else repr(error)


class Claim:
    def __init__(self, place: Workplace, order: Order, before: Progress) -> None:
        self.place, self.order, self.store = place, order, place.store
        self.progress = replace(before, run=token_hex(6), epoch=before.epoch + 1, rate=0.0)

    async def asked_stop(self) -> Stop | None:
        """Returns why the job must stop, if it must. Raises Replaced if it is no longer this run's."""
        state = (await self.place.topics.read(fresh=LEASE)).job(self.order.id)
        if not state or state.progress.has_ended or state.progress.rank > self.progress.rank:
            raise Replaced
        if state.cancellation:
            return "cancelled"
        return "expired" if time() >= self.order.expires_at else None

    async def report(self, status: Status | None = None) -> None:
        """Tells the gateways how far the job has come."""
        await self.asked_stop()
        if status and status != self.progress.status:
            self.progress.status, self.progress.times = status, self.progress.times | {status: int(time())}
            log.info("the job %s is %s", self.order.id, status.replace("_", " "))
        if self.progress.has_ended:
            self.progress.checkpoint, self.progress.rate, self.progress.problem = None, 0.0, None
        self.progress.at = time()
        await self.place.topics.write(self.progress)

    async def note_failure(self, error: Exception) -> None:
        """Tells operators why the job waits. One that is past its time and has failed for a day is given up."""
        if (progress := self.progress).has_ended:
            return
        progress.output_file = progress.error_file = None
        progress.problem, progress.failing_since = words_for(error), progress.failing_since or time()
        if time() < max(self.order.expires_at, progress.failing_since + GIVE_UP_AFTER):
            await self.report()
        else:
            progress.errors = [LineError("server_error", "the job could not be run; the batch worker's log says why")]
            await self.end("failed")

    async def end(self, status: Status) -> None:
        await self.report(status)
        JOBS_ENDED.labels(status).inc()
        await self.store.remove(folder_of(self.order.id))

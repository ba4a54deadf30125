"""Runs the jobs of the partitions that the workers' group gives to this one, until it is told to stop."""

import asyncio
import logging
from collections import Counter
from contextlib import AsyncExitStack
from time import time

from inferbus.config.changes import check_batch_worker_may_change
from inferbus.config.watch import ConfigWatcher
from inferbus.errors import InferbusError
from inferbus.jobs.catalog import Catalog
from inferbus.jobs.files import open_files
from inferbus.jobs.topics import group_of, open_batch_topics
from inferbus.kafka.connect import at_start, open_consumer
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.member import GroupMember
from inferbus.kafka.records import TopicPartition
from inferbus.payload.store import open_store
from inferbus.requester.requester import open_requester
from inferbus.runtime.loop import collect_garbage_rarely, first_of, stop_on_signal
from inferbus.runtime.supervisor import say_started
from inferbus.telemetry.logs import set_up_logging
from inferbus.telemetry.metrics import JOBS
from inferbus.worker.endpoints import OwnAnswers, serve_endpoints
from inferbus_batch.window import SharedWindows
from inferbus_batch.worker.claim import Replaced, Workplace, words_for
from inferbus_batch.worker.run import run_job
from inferbus_batch.worker.sweep import sweep
from inferbus_schemas.batches import Order

log = logging.getLogger(__name__)

LOOK_INTERVAL, RETRY_INTERVAL, SWEEP_INTERVAL = 0.25, 2.0, 60.0
LONGEST_RETRY_INTERVAL = 30.0


class Worker:
    def __init__(self, place: Workplace, member: GroupMember, settled: asyncio.Event) -> None:
        self._place, self._member, self._settled = place, member, settled
        self._partitions: set[int] = set()
        self._running: dict[str, tuple[Order, asyncio.Task[None]]] = {}
        self._failing: dict[str, str] = {}  # by job, why its last run failed
        self._waiting = 0
        self._problem: str | None = "it has not yet read its topics"

    def why_not_ready(self) -> str | None:
        return self._problem

    async def refresh_gauges(self) -> None:
        JOBS.labels("running").set(len(self._running) - len(self._failing))
        JOBS.labels("failing").set(len(self._failing))
        JOBS.labels("waiting").set(self._waiting)

    async def work(self) -> None:
        self._member.join([self._place.topics.jobs], self._on_revoked, self._on_assigned)
        try:
            while True:
                try:
                    await self._member.fetch([], 1, LOOK_INTERVAL)  # which keeps it in its group
                    self._start_jobs(await self._place.topics.read())
                    self._problem = None
                except (KafkaError, InferbusError, TimeoutError) as error:
                    if self._problem != (problem := words_for(error)):
                        log.warning("%s", problem)
                    self._problem = problem
                    await asyncio.sleep(RETRY_INTERVAL)
        finally:
            for _, task in self._running.values():
                task.cancel()

    async def keep_sweeping(self) -> None:
        while True:
            await self._settled.wait()
            try:
                if 0 in self._partitions:
                    await sweep(self._place.topics, self._place.store, time())
            except (KafkaError, InferbusError, TimeoutError) as error:
                log.warning("expired files are not deleted yet: %s", words_for(error))
            await asyncio.sleep(SWEEP_INTERVAL)

    async def _on_revoked(self) -> None:
        """Holds back all sending. Most partitions come back, so no job is given up yet."""
        self._settled.clear()

    def _on_assigned(self, partitions: list[TopicPartition]) -> None:
        self._partitions = {at.partition for at in partitions}
        for job_id, (_, task) in self._running.items():
            job = self._place.topics.catalog.job(job_id)
            if not job or job.partition not in self._partitions:
                task.cancel()
        self._settled.set()

    def _start_jobs(self, catalog: Catalog) -> None:
        """Starts each job whose lane has room, oldest first. One that must stop does not wait for a turn."""
        lanes, self._waiting = Counter(_lane_of(order) for order, _ in self._running.values()), 0
        for job in reversed(catalog.jobs(only_unfinished=True)) if self._settled.is_set() else ():
            order = job.order
            if job.partition not in self._partitions or order.id in self._running:
                continue
            must_stop = job.cancellation or time() >= order.expires_at
            if lanes[_lane_of(order)] >= self._place.config.batches.max_jobs * (2 if must_stop else 1):
                self._waiting += 1
                continue
            lanes[_lane_of(order)] += 1
            self._running[order.id] = order, (task := asyncio.create_task(self._run(order.id), name=order.id))
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self._running[task.get_name()]
        self._failing.pop(task.get_name(), None)

    async def _run(self, job_id: str) -> None:
        """Runs the job again after each failure, since an outage of Kafka or the store is no fault of the job."""
        pause = RETRY_INTERVAL
        while True:
            run = asyncio.create_task(run_job(self._place, job_id))
            try:
                if not (await asyncio.wait([run], timeout=5 * RETRY_INTERVAL))[0]:
                    self._failing.pop(job_id, None)
                    pause = RETRY_INTERVAL
                return await run
            except Exception as failure:
                if isinstance(error := first_of(failure), Replaced):
                    log.info("another worker has taken the job %s", job_id)
                elif self._failing.get(job_id) != words_for(error):
                    self._failing[job_id] = words_for(error)
                    is_foreseen = isinstance(error, KafkaError | InferbusError | OSError)
                    log.warning("the job %s waits: %s", job_id, words_for(error), exc_info=not is_foreseen)
            finally:
                run.cancel()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_RETRY_INTERVAL)
            await self._settled.wait()


def _lane_of(order: Order) -> tuple[str, int]:
    """Returns what jobs have in common if they wait for each other: their token, and their size within ten times."""
    return order.owner, len(str(order.size))


async def run_worker(watcher: ConfigWatcher) -> None:
    config = watcher.snapshot.config
    kafka, settings, store = config.kafka, config.batches, open_files(config)
    group, settled = group_of(kafka), asyncio.Event()
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        enter = stack.enter_async_context
        requester = await enter(open_requester(config, "inferbus-batch-worker"))
        try:
            topics = await at_start(kafka, lambda: enter(open_batch_topics(kafka, requester)))
        except InferbusError as error:
            # `inferbus up` starts a worker unasked, and the services beside it must go on without one.
            log.warning("no job is run until this is mended and the worker is started again: %s", error)
            say_started()
            await stop_on_signal().wait()
            return
        member = GroupMember(await enter(open_consumer(kafka, group)), requester.admin, kafka, group)
        place = Workplace(config, requester, topics, store, SharedWindows(), settled.wait)
        worker = Worker(place, member, settled)
        for work in (worker.work(), worker.keep_sweeping(), _follow_config(watcher, place)):
            stack.callback(tasks.create_task(work).cancel)
        stop = stop_on_signal()
        if settings.http_port is not None:
            await enter(serve_endpoints(OwnAnswers(worker), settings.http_host, settings.http_port))
        log.info("serving the jobs on %s, with their files in %s", topics.jobs, store.url)
        say_started()
        collect_garbage_rarely()
        await stop.wait()
    log.info("stopped")


async def _follow_config(watcher: ConfigWatcher, place: Workplace) -> None:
    """Gives a changed config to the runs that start from now on."""
    async for snapshot in watcher.changes():
        old, new = place.config, snapshot.config
        try:
            check_batch_worker_may_change(old, new)
            if (new.payloads, new.batches.folder) != (old.payloads, old.batches.folder):
                place.store, place.requester.store = open_files(new), open_store(new.payloads)
        except InferbusError as error:
            log.error("the changed config is refused, and the old one goes on: %s", error)
        else:
            place.config = new
            set_up_logging(new.log, "batch-worker")
            log.info("read the config again")

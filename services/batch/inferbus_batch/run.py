"""Runs a job against Kafka: its topics, its progress, and when to give up."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from inferbus.config import Config, Topics
from inferbus.config.topics import in_queue
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.groups import count_members
from inferbus.kafka.reader import open_reader
from inferbus.requester.requester import open_requester
from inferbus.runtime import loop
from inferbus_batch.commands import Commands, listening
from inferbus_batch.job import Cancelled, Job, Stopped
from inferbus_batch.own_services import OwnServices, own_services
from inferbus_batch.progress import ProgressReport
from inferbus_batch.window import Window


@dataclass(frozen=True)
class Timeouts:
    stall: float
    consumer: float = 20.0
    # Asked after a few seconds with no result. It may raise Stopped.
    check_model: Callable[[], Awaitable[None]] | None = None


def window_for(config: Config, name: str, most: int) -> Window:
    model, pipeline = config.models.get(name), config.pipelines.get(name)
    owner = model or pipeline
    if model and model.deadline is None:
        size = min(most, 2 * model.pending_limit)
        return Window(size, size, 0)
    # A name that the config does not hold may have a deadline too.
    return Window(2, most, min(250, owner.deadline * 200) if owner and owner.deadline else 100)


def run_job(
    job: Job,
    total: int,
    config: Config,
    name: str,
    timeouts: Timeouts,
    own_model: dict[str, Any] | None,
    token: str,
    queue: str | None = None,
) -> None:
    with ExitStack() as stack:
        own = stack.enter_context(own_services(config, name, own_model, token)) if own_model else None
        report = stack.enter_context(ProgressReport(job.done))
        loop.run(_run(job, total, own.config if own else config, name, timeouts, own, report, queue))


async def _run(
    job: Job,
    total: int,
    config: Config,
    name: str,
    timeouts: Timeouts,
    own: OwnServices | None,
    report: ProgressReport,
    queue: str | None,
) -> None:
    kafka, topics = config.kafka, config.topics(name)
    requests, commands = in_queue(topics.requests, queue), Commands(name, job.batch_id, queue)

    async def watch(idle: float) -> None:
        report.update(job.done, job.failed, total, is_paused=commands.is_paused)
        if commands.is_cancelled:
            raise Cancelled
        if own:
            try:
                own.children.check()
            except InferbusError as error:
                raise Stopped(str(error)) from None
        elif idle > timeouts.consumer and await _unserved(admin, topics):
            raise Stopped(f"nothing consumes {requests}; start its forwarder or stages, or give --url or --function")
        if idle > timeouts.stall:
            fix = "end the pause with `inferbus resume`" if commands.is_paused else "check the model"
            raise Stopped(f"no result has come for {timeouts.stall:g}s; {fix}, or raise --stall-timeout")
        if idle > 5 and timeouts.check_model:
            await timeouts.check_model()

    loop.collect_garbage_rarely()
    async with open_requester(config, "inferbus-batch") as requester:
        admin = requester.admin
        await requester.prepare(name, queue, requests, topics.results)
        try:
            watching = nullcontext() if own else listening(admin, config, commands)
            async with watching, open_reader(admin, kafka, topics.results) as reader:
                await job.run(requests, requester, reader, watch)
        finally:
            if own:
                own.children.stop()
                await _delete_topics(admin, own.stem)


async def _unserved(admin: Admin, topics: Topics) -> bool:
    with suppress(KafkaError, TimeoutError):
        async with asyncio.timeout(5):
            return not await count_members(admin, topics.group)
    return False


async def _delete_topics(admin: Admin, stem: str) -> None:
    """Deletes the job's topics, and those of an earlier run that was killed.

    A job that may not delete them has still succeeded.
    """
    with suppress(KafkaError, TimeoutError):
        async with asyncio.timeout(5):
            await admin.delete_topics([topic for topic in await admin.list_topics() if topic.startswith(f"{stem}.")])

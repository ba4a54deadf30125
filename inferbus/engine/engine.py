"""fetch → admit → batch → call → publish → commit.

This file does the waiting. What to do is decided by `FetchBudget`, `Scheduler` and `PartitionOffsets`, which do
no I/O. All tasks share one TaskGroup, so the death of any ends the engine.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from random import Random
from time import monotonic

from inferbus.config import Config
from inferbus.config.steps import Step
from inferbus.engine.backend import Model
from inferbus.engine.decide.budget import FetchBudget
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.retry import Remedy
from inferbus.engine.decide.scheduler import Call, Scheduler
from inferbus.engine.delivery.sink import Parts, Publisher
from inferbus.engine.delivery.source import POLL_SECONDS, Source
from inferbus.engine.delivery.transactions import TransactionalPublisher
from inferbus.engine.loader import Loader
from inferbus.engine.request import Batch, Failure, Request
from inferbus.engine.route import Route
from inferbus.kafka.connect import Clients
from inferbus.kafka.records import Record, size_of
from inferbus.kafka.writer import Writer
from inferbus.payload.store import open_store
from inferbus.protocols.base import ModelProtocol, Reply, Unsplittable
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.telemetry.metrics import StepMetrics
from inferbus.transport.faults import Cause, Fault

log = logging.getLogger(__name__)

SWEEP_INTERVAL = 0.05
FLUSH_TIMEOUT = 3.0


class Engine:
    def __init__(self, clients: Clients, config: Config, step: Step, protocol: ModelProtocol, route: Route) -> None:
        settings, store, metrics = step.settings, open_store(config.payloads), StepMetrics(step.model, step.stage)
        ordered, max_bytes = settings.ordering != "none", settings.max_pending_bytes
        self._kafka = config.kafka
        self._settings = settings
        self._route = route
        self._metrics = metrics
        self._may_fetch, self._may_call = WakeUp(), WakeUp()
        self._source = Source(
            clients.consumer, clients.admin, step.reads, step.group,
            before_rebalance=self._flush, after_rebalance=self._forget_revoked, wake=self._wake,
        )  # fmt: skip
        self._backlog = FetchBudget(settings.pending_limit, max_bytes, per_partition=ordered)
        self._loader = store and Loader(store, route, max_bytes, self._admit_loaded, ordered=ordered)
        self._model = Model(protocol, self._wake)
        parts = Parts(Writer(clients.producer, in_order=ordered), self._source, route, store, metrics, max_bytes)
        self._publisher = (
            TransactionalPublisher(parts, self._wake, config.kafka)
            if settings.delivery == "exactly-once"
            else Publisher(parts, self._wake)
        )
        self._scheduler = Scheduler(settings, route.deadlines, self._publisher.add, Random())
        self._ask: Callable[[Batch], Awaitable[list[Reply]]] = self._model.call
        if config.tracing.enabled:
            from inferbus.engine.spans import trace_calls, trace_requests

            trace_requests(route, step.group)
            self._ask = trace_calls(self._ask)
        self._calls: dict[asyncio.Task[None], Call] = {}
        self._draining = False
        self._warned_of_split = False

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            loops = (
                self._fetch(),
                self._batch(tasks),
                self._publisher.run(),
                self._commit(),
                self._model.watch(),
                self._sweep(),
                *([self._loader.run()] if self._loader else []),
            )
            running = [tasks.create_task(loop) for loop in loops]
            await stop.wait()
            await self._drain()
            for task in running:
                task.cancel()

    async def _fetch(self) -> None:
        while True:
            wanted = not (self._draining or self._model.paused)
            ledgers, max_records = self._backlog.room(self._source.ledgers.values()) if wanted else ([], 0)
            for ledger, records in await self._source.poll(ledgers, max_records):
                self._admit(ledger, records)
            if ledgers and self._source.assigned:
                await asyncio.sleep(0)  # a poll that finds records buffered does not yield
            else:
                await self._may_fetch.sleep(POLL_SECONDS)

    def _admit(self, ledger: PartitionOffsets, records: Sequence[Record]) -> None:
        now, now_ms, largest, before = monotonic(), epoch_ms(), 0, ledger.pending
        for record in records:
            size = size_of(record)
            if ledger.open(record.offset, size, now) and not (self._loader and self._loader.takes(record, ledger)):
                request, answer = self._route.read(record, ledger)
                self._scheduler.admit(request, answer, now, now_ms)
            if size > largest:
                largest = size
        self._backlog.saw(largest)
        self._metrics.received.inc(ledger.pending - before)
        self._may_call.set()

    async def _batch(self, tasks: asyncio.TaskGroup) -> None:
        while True:
            now = monotonic()
            while call := self._next_call():
                self._calls[tasks.create_task(self._keep_calling(call))] = call
            due = self._scheduler.next_due(now)
            await self._may_call.sleep(None if due is None else max(due - monotonic(), 0.001))

    def _next_call(self) -> Call | None:
        if self._draining or self._model.paused or self._publisher.congested:
            return None
        return self._scheduler.start_call(monotonic(), epoch_ms())

    async def _keep_calling(self, first: Call) -> None:
        """Goes on to the next batch while there is one, which costs less than a task for each call."""
        task = asyncio.current_task()
        assert task
        call: Call | None = first
        while call:
            self._calls[task] = call
            await self._call(call)
            call = self._next_call()
        del self._calls[task]
        self._may_call.set()

    async def _call(self, call: Call) -> None:
        start_ms = epoch_ms()
        if announcements := self._route.announcements(call.batch, start_ms):
            self._publisher.announce(announcements)
        try:
            try:
                replies = await self._ask(call.batch)
            finally:
                self._record_timing(call, start_ms)
        except Unsplittable as why:
            self._unmerge(call, why)
        except Fault as fault:
            await self._fail(call, fault)
        except Exception:
            log.exception("merging or splitting failed in an unforeseen way")
            await self._fail(call, Fault(Cause.FAILED, "the call failed inside inferbus; the log says why"))
        else:
            self._scheduler.succeeded(call, replies, monotonic())

    async def _commit(self) -> None:
        while True:
            await asyncio.sleep(self._kafka.commit_interval)
            await self._publisher.commit()

    # Off the main path: stored payloads, failures, deadlines, rebalances and the end.

    def _admit_loaded(self, request: Request, answer: Reply | Failure | None) -> None:
        self._scheduler.admit(request, answer, monotonic(), epoch_ms())
        self._may_call.set()

    async def _fail(self, call: Call, fault: Fault) -> None:
        health = await self._model.diagnose(fault, call.started)
        remedy = self._scheduler.failed(call, fault, health, monotonic())
        log.debug("a call with %d requests failed (%s): %s", len(call.batch), remedy.name, fault.message)
        if remedy is not Remedy.GIVE_UP:
            self._metrics.count_retries(fault.cause.name.lower(), len(call.batch))
        self._may_call.set()

    def _unmerge(self, call: Call, why: Unsplittable) -> None:
        if not self._warned_of_split:
            log.warning(
                "a merged reply cannot be shared out (%s), so its requests go singly; lower max_batch to 1", why
            )
        self._warned_of_split = True
        self._scheduler.unmerge(call, monotonic())
        self._may_call.set()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_INTERVAL)
            self._scheduler.drop_late(monotonic(), epoch_ms())

    async def _flush(self) -> None:
        await self._publisher.hold(FLUSH_TIMEOUT)
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT):
                await self._publisher.commit()

    def _forget_revoked(self) -> None:
        self._scheduler.forget_revoked()
        for task, call in list(self._calls.items()):
            if all(request.ledger.revoked for request in call.batch):
                self._cancel(task)
        self._publisher.resume()
        self._wake()

    def _cancel(self, task: asyncio.Task[None]) -> None:
        task.cancel()
        self._scheduler.release(self._calls.pop(task))

    async def _drain(self) -> None:
        """Requests that were not started stay in Kafka for the next owner."""
        self._draining = True
        log.info("stopping; %d calls may finish within %gs", len(self._calls), self._settings.drain_timeout)
        if self._calls:
            await asyncio.wait(self._calls, timeout=self._settings.drain_timeout)
        for task in list(self._calls):
            self._cancel(task)
        give_up_at = monotonic() + FLUSH_TIMEOUT
        while not self._publisher.idle and monotonic() < give_up_at:
            await asyncio.sleep(0.01)
        await self._flush()

    def _wake(self) -> None:
        self._may_fetch.set()
        self._may_call.set()

    def _record_timing(self, call: Call, start_ms: int) -> None:
        end_ms, size = epoch_ms(), len(call.batch)
        for request in call.batch:
            request.start_ms, request.end_ms, request.batch_size = start_ms, end_ms, size
        self._metrics.batch_size.observe(size)
        self._metrics.queue_time.observe(
            max(0, start_ms - (call.batch[0].entered_ms or call.batch[0].arrival_ms)) / 1000
        )
        self._metrics.model_time.observe(monotonic() - call.started)

    # For the HTTP endpoints.

    def why_not_ready(self) -> str | None:
        if self._draining:
            return "stopping"
        if not self._source.assigned:
            return "joining the consumer group"
        return self._model.problem or self._publisher.problem or (self._loader.problem if self._loader else None)

    async def refresh_gauges(self) -> None:
        self._metrics.in_flight.set(len(self._calls))
        self._metrics.concurrency.set(int(self._scheduler.throttle.limit))
        ledgers, stuck_at = self._source.ledgers.values(), monotonic() - self._settings.stuck_after
        self._metrics.pending.set(sum(ledger.pending for ledger in ledgers))
        self._metrics.stuck.set(sum(ledger.pending_since(stuck_at) for ledger in ledgers))
        self._metrics.paused.set(self._model.problem is not None)
        if (lag := await self._source.lag()) is not None:
            self._metrics.lag.set(lag)

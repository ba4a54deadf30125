"""Source → Handler.admit → Backend → Handler.finish → Sink.

The engine moves requests between the parts that it is given. All their tasks share one TaskGroup, so the death
of any ends the engine.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from time import monotonic

from inferbus.config.step import EngineSettings
from inferbus.engine.decide.blockage import Blockage
from inferbus.engine.decide.breaker import NOT_ASKED
from inferbus.engine.decide.budget import SharedBudget
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.ordering import Lanes
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import POLL_SECONDS, Source
from inferbus.engine.ports import Backend, Calls, Handler, Observer
from inferbus.engine.request import Plan, Request
from inferbus.kafka.records import Record
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp, until

log = logging.getLogger(__name__)

WATCH_INTERVAL = 0.5
LOADING_INTERVAL = 0.02
REBALANCE_PATIENCE = 0.5  # for running calls, whose partitions may be about to move


class Engine:
    def __init__(
        self,
        settings: EngineSettings,
        source: Source,
        handler: Handler,
        backends: Mapping[str, Backend],
        sink: Sink,
        observers: Sequence[Observer],
        *,
        turn_ends_at_ack: bool = False,
        joins_when_ready: bool = False,
    ) -> None:
        """With `turn_ends_at_ack`, the next request of a key waits until the last one's outcome is written.

        With `joins_when_ready`, it takes no partition from other replicas until its own model has loaded.
        """
        self._is_loading = joins_when_ready
        self._turn_ends_at_ack = turn_ends_at_ack and settings.ordering != "none"
        self._acknowledged: list[Request] = []
        self._settings = settings
        self._source = source
        self._handler = handler
        self._backends = backends
        self._sink = sink
        self._observers = observers
        ordered = settings.ordering != "none"
        self._budget = SharedBudget(
            source.queues, settings.pending_limit, settings.max_pending_bytes, per_partition=ordered
        )
        self._lanes = Lanes(settings.ordering) if ordered else None
        self._blockage = Blockage(settings)
        self._may_fetch, self._may_finish = WakeUp(), WakeUp()
        self._stopping = self._rebalancing = self.is_paused = False
        self._sink_is_open = True

    async def run(self, stop: asyncio.Event) -> None:
        """Serves until `stop` is set, then waits for running calls, writes their outcomes and commits."""
        async with asyncio.TaskGroup() as tasks:
            backends = [backend.run(self._calls_allowed, self._may_finish.set) for backend in self._backends.values()]
            delivery = self._sink.run(self._after_delivery, lambda: self._source.is_idle)
            loops = delivery, self._fetch(), self._finish(), *backends
            loops += self._source.survey(), self._watch()
            running = [tasks.create_task(loop) for loop in loops]
            await stop.wait()
            self._stopping = True
            log.info("stopping; running calls may finish within %gs", self._settings.drain_timeout)
            await self._wind_down(self._settings.drain_timeout)
            for task in running:
                task.cancel()
        for observer in self._observers:
            observer.tick(monotonic(), is_last=True)

    async def _fetch(self) -> None:
        """Takes records from the source while there is room, and admits those whose turn it is."""
        while self._is_loading and any(backend.is_down for backend in self._backends.values()):
            await asyncio.sleep(LOADING_INTERVAL)
        self._is_loading = False
        self._source.join(self._before_rebalance, self._after_rebalance, self._may_fetch.set)
        while True:
            # A paused engine still fetches, so that requests past their deadline get their outcome.
            is_down = not self.is_paused and any(backend.is_down for backend in self._backends.values())
            offers = [] if self._stopping or is_down else self._budget.offers(self._source.partitions, monotonic())
            for partition, records in await self._source.poll(offers):
                self._budget.saw(partition)
                for observer in self._observers:
                    observer.received(records)
                self._follow(self._admit(partition, self._lanes.enter(partition, records) if self._lanes else records))
            if offers and self._source.is_assigned:
                await asyncio.sleep(0)  # a poll that finds records buffered does not yield
            else:
                await self._may_fetch.sleep(POLL_SECONDS)

    async def _finish(self) -> None:
        """Gives the handler the requests that backends are done with."""
        while True:
            await self._may_finish.sleep()
            for name, backend in self._backends.items():
                if self._sink_is_open and (requests := backend.take_done()):
                    self._follow(self._handler.finish(name, requests, epoch_ms()))
            if self._sink_is_open and self._acknowledged:
                ended, self._acknowledged = self._acknowledged, []
                self._follow(*self._admit_after(ended))

    def _follow(self, *first: Plan) -> None:
        """Sends calls to their backends and writes to the sink, and admits what waited behind an ended request."""
        plans = list(first)
        for plan in plans:
            for observer in self._observers:
                observer.planned(plan)
            for name, requests in plan.calls.items():
                self._backends[name].submit(requests)
            if plan.ended:
                self._sink.add(plan.ended, plan.writes)
            if plan.skipped:
                self._sink.skip(plan.skipped)
            if self._lanes and not self._turn_ends_at_ack:
                plans += self._admit_after([*plan.ended, *plan.skipped])

    def _admit_after(self, ended: Sequence[Request]) -> list[Plan]:
        return [self._admit(*following) for following in self._lanes.leave(ended).items()] if self._lanes else []

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            for observer in self._observers:
                observer.tick(monotonic())
            if self._lanes:
                before, offers = self._blockage.problem, self._budget.offers(self._source.partitions, monotonic())
                is_held = self.is_paused or any(backend.is_down for backend in self._backends.values())
                moving = {
                    each for each in self._source.partitions if not (each.queue.is_paused or each.queue.is_held_back)
                }
                full = () if is_held else moving.difference(*(partitions for partitions, _ in offers))
                self._blockage.look(self._lanes, full, monotonic())
                if self._blockage.problem not in (None, before):
                    log.warning("%s", self._blockage.problem)

    def _admit(self, partition: PartitionOffsets, records: Sequence[Record]) -> Plan:
        return self._handler.admit(partition, records, epoch_ms())

    def _calls_allowed(self) -> Calls:
        if self._stopping or self._rebalancing or self.is_paused:
            return Calls.NONE
        held = self._sink.held_bytes
        for backend in self._backends.values():
            held += backend.reply_bytes
        return Calls.ANY if held < self._settings.max_pending_bytes else Calls.OLDEST

    def _after_delivery(self, finished: Sequence[Request] = ()) -> None:
        if self._turn_ends_at_ack and finished:
            self._acknowledged += finished
            self._may_finish.set()
        self._may_fetch.set()
        for backend in self._backends.values():
            backend.wake()

    async def _wind_down(self, patience: float) -> None:
        """Waits that long for running calls, then writes and commits every outcome so far. Later ones wait."""
        await until(lambda: not any(backend.is_busy for backend in self._backends.values()), patience)
        self._may_finish.set()
        await asyncio.sleep(0)
        self._sink_is_open = False
        await self._sink.flush()

    async def _before_rebalance(self) -> None:
        self._rebalancing = True
        await self._wind_down(REBALANCE_PATIENCE)

    def _after_rebalance(self) -> None:
        self._rebalancing, self._sink_is_open = False, True
        for part in (*self._backends.values(), self._lanes):
            if part:
                part.forget_revoked()
        self._sink.commit_soon()
        self._may_finish.set()
        self._after_delivery()

    def pause(self, is_paused: bool) -> None:
        """While it is paused, running calls finish and no other starts."""
        self.is_paused = is_paused
        self._after_delivery()

    def hold_back(self, queues: Collection[str]) -> None:
        """It serves what it has of those queues, and fetches no more of them."""
        for queue in self._source.queues:
            queue.is_held_back = queue.name in queues
        self._may_fetch.set()

    def go_on(self) -> None:
        for backend in self._backends.values():
            backend.go_on()

    @property
    def problem(self) -> str | None:
        """What keeps it from serving, other than a start, a stop, a rebalance or the operator."""
        problems = [self._blockage.problem, *(each.problem for each in self._backends.values()), self._sink.problem]
        return ". Also, ".join(each for each in problems if each and each != NOT_ASKED) or None

    def why_not_ready(self) -> str | None:
        if self._stopping:
            return "stopping"
        if not (self._source.is_assigned or self._is_loading):
            return "joining the consumer group"
        return self.problem or next((each.problem for each in self._backends.values() if each.is_down), None)

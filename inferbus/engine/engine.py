"""Source → Handler.admit → Backend → Handler.finish → Sink.

The engine moves requests between the parts that it is given. All their tasks share one TaskGroup, so the death
of any ends the engine.
"""

import asyncio
import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from math import inf
from time import monotonic

from inferbus.config.step import EngineSettings
from inferbus.engine.decide.budget import SharedBudget
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.decide.head_of_line import HeadOfLine
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.ordering import Lanes
from inferbus.engine.delivery.retention import Retention
from inferbus.engine.delivery.sink import Sink
from inferbus.engine.delivery.source import POLL_SECONDS, Source
from inferbus.engine.dispatch import Dispatcher
from inferbus.engine.health import State, joined
from inferbus.engine.ports import Backend, Handler, Observer, Permit
from inferbus.engine.request import Plan, is_oldest
from inferbus.kafka.records import Record
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp, to_next_tick, until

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
        backends: Mapping[Hashable, Backend],
        sink: Sink,
        retention: Retention,
        observers: Sequence[Observer],
        *,
        joins_when_ready: bool = False,
    ) -> None:
        """With `joins_when_ready`, it takes no partition from other replicas until its own model has loaded."""
        self._is_loading = joins_when_ready
        self._settings = settings
        self._source = source
        self._handler = handler
        self._backends = Dispatcher(backends)
        self._sink = sink
        self._retention = retention
        self._observers = observers
        calls_in_turn = settings.ordering in ("key", "partition")
        self._budget = SharedBudget(
            source.queues, settings.pending_limit, settings.max_pending_bytes, per_partition=calls_in_turn
        )
        self._lanes = Lanes(settings.ordering) if calls_in_turn else None
        self._head_of_line = HeadOfLine(settings)
        self._may_fetch, self._may_finish = WakeUp(), WakeUp()
        self._stopping = self._rebalancing = self.is_paused = False
        self._sink_is_open = True
        self.blame_requests = self._backends.blame_requests

    async def run(self, stop: asyncio.Event) -> None:
        """Serves until `stop` is set, then waits for running calls, writes their outcomes and commits."""
        async with asyncio.TaskGroup() as tasks:
            delivery = self._sink.run(self._after_delivery, lambda: self._source.is_idle)
            loops = delivery, self._fetch(), self._finish(), *self._backends.connect(self._permit, self._may_finish.set)
            loops += self._source.survey(), self._retention.run(self._drop_expired), self._watch()
            running = [tasks.create_task(loop) for loop in loops]
            await stop.wait()
            self._stopping = True
            if self._settings.drain_timeout:  # a shadow has none
                log.info("stopping; running calls may finish within %gs", self._settings.drain_timeout)
            await self._wind_down(self._settings.drain_timeout)
            for task in running:
                task.cancel()
        for observer in self._observers:
            observer.tick(monotonic(), is_last=True)

    async def _fetch(self) -> None:
        """Takes records from the source while there is room, and admits those whose turn it is."""
        while self._is_loading and self.is_starting:
            await asyncio.sleep(LOADING_INTERVAL)
        self._is_loading = False
        self._source.join(self._before_rebalance, self._after_rebalance, self._may_fetch.set)
        while True:
            # It fetches during a pause or an outage too, since some records need no call to get their outcome.
            offers = [] if self._stopping else self._budget.offers(self._source.readings, monotonic())
            for partition, records in await self._source.poll(offers):
                self._budget.saw(partition)
                for observer in self._observers:
                    observer.received(records)
                if self._sink.order:
                    self._sink.order.expect(partition, records)
                self._follow(self._admit(partition, self._lanes.enter(partition, records) if self._lanes else records))
            if offers and self._source.is_assigned:
                await asyncio.sleep(0)  # a poll that finds records buffered does not yield
            else:
                await self._may_fetch.sleep(POLL_SECONDS)

    async def _finish(self) -> None:
        """Gives the handler the attempts that backends are done with."""
        while True:
            due_ms = self._backends.due_ms if self._sink_is_open else inf
            await self._may_finish.sleep(None if due_ms == inf else max(due_ms - epoch_ms(), 1) / 1000)
            now_ms = epoch_ms()
            for name, attempts in self._backends.take_done(now_ms) if self._sink_is_open else ():
                self._follow(self._handler.finish(name, attempts, now_ms))

    def _follow(self, first: Plan) -> None:
        """Sends attempts to their backends and writes to the sink, and admits what waited behind an ended request."""
        plans = [first]
        for plan in plans:
            for observer in self._observers:
                observer.planned(plan)
            for name, attempts in plan.attempts.items():
                self._backends.submit(name, attempts, epoch_ms())
            if plan.ended:
                self._sink.add(plan.ended, plan.writes)
                if self._lanes:
                    plans += [self._admit(*following) for following in self._lanes.leave(plan.ended).items()]

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(to_next_tick(WATCH_INTERVAL))
            for observer in self._observers:
                observer.tick(monotonic())
            if lanes := self._lanes or self._sink.order:
                before = self._head_of_line.problem
                self._head_of_line.look(lanes.longest(), self._full_partitions(), monotonic())
                if self._head_of_line.problem not in (None, before):
                    log.warning("%s", self._head_of_line.problem)

    def _full_partitions(self) -> set[PartitionOffsets]:
        """Returns those that are not being read for lack of memory alone."""
        if self.is_paused or self._backends.health.state <= State.DOWN or self._sink.problem:
            return set()
        moving = {each for each in self._source.partitions if not (each.queue.is_paused or each.queue.is_held_back)}
        offers = self._budget.offers(self._source.readings, monotonic())
        return moving.difference(*(partitions for partitions, _ in offers))

    def _admit(self, partition: PartitionOffsets, records: Sequence[Record]) -> Plan:
        return self._handler.admit(partition, records, epoch_ms())

    def _permit(self) -> Permit:
        """Returns which calls may start.

        While outcomes fill the memory, only the requests that they may be waiting for are called.
        """
        if self._stopping or self._rebalancing or self.is_paused:
            return False
        return self._sink.held_bytes + self._backends.answer_bytes < self._settings.max_pending_bytes or is_oldest

    def _after_delivery(self) -> None:
        self._may_fetch.set()
        self._backends.wake()

    def _drop_expired(self) -> None:
        self._backends.drop_expired(epoch_ms())
        self._may_fetch.set()

    async def _wind_down(self, patience: float) -> None:
        """Waits that long for running calls, then writes and commits every outcome so far. Later ones wait."""
        await until(lambda: not self._backends.is_busy, patience)
        self._may_finish.set()
        await asyncio.sleep(0)
        self._sink_is_open = False
        await self._sink.flush()

    async def _before_rebalance(self) -> None:
        self._rebalancing = True
        await self._wind_down(REBALANCE_PATIENCE)

    def _after_rebalance(self) -> None:
        self._rebalancing, self._sink_is_open = False, True
        self._backends.forget_revoked(epoch_ms())
        if self._lanes:
            self._lanes.forget_revoked()
        self._sink.forget_revoked()
        self._sink.commit_soon()
        self._may_finish.set()
        self._after_delivery()

    def pause(self, is_paused: bool) -> None:
        """Pauses or resumes the engine. While it is paused, running calls finish and no other starts."""
        self.is_paused = is_paused
        self._after_delivery()

    def cancel(self, cancels: Cancels | None) -> None:
        self._backends.cancel(cancels, epoch_ms())

    def hold_back(self, queues: Collection[str]) -> None:
        """Stops fetching those queues. What it holds of them is still served."""
        for queue in self._source.queues:
            queue.is_held_back = queue.name in queues
        self._may_fetch.set()

    @property
    def problem(self) -> str | None:
        """What keeps it from serving, other than a start, a stop, a rebalance or the operator."""
        return joined([self._head_of_line.problem, self._backends.health.problem, self._sink.problem])

    @property
    def is_starting(self) -> bool:
        return self._backends.health.state is State.STARTING

    @property
    def remark(self) -> str | None:
        """Trouble that it serves in spite of."""
        return self._backends.health.remark

    def why_not_ready(self) -> str | None:
        if self._stopping:
            return "stopping"
        if not (self._source.is_assigned or self._is_loading):
            return "joining the consumer group"
        return self.problem or ("it has not been asked yet" if self.is_starting else None)

"""A step's model and its variants as one backend. This file does the waiting, and its `Router` decides what to do."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from math import inf
from time import monotonic
from typing import cast

from inferbus.config.variants import WithVariants
from inferbus.engine.backend import TICK, ServerBackend
from inferbus.engine.decide.breaker import NOT_ASKED
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.ports import Calls
from inferbus.engine.request import Batch
from inferbus.formats.format import Inference
from inferbus.payload.media import Body
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.variants.router import Router
from inferbus.variants.traffic import Traffic
from inferbus_schemas.result import MAIN

SWEEP_INTERVAL = 0.01
LEAST_PATIENCE, PATIENT_CALLS = 2.0, 5  # a canary whose calls are all taken and end no sooner is as good as down
CROWDING = 0.25  # of the memory; a smaller canary that has this much waiting while `main` has room is too slow
CROWDED_SECONDS = 30.0


class Variants:
    reply_bytes = 0  # it hands them on at once

    def __init__(
        self, settings: WithVariants, router: Router, traffic: Traffic, backends: Mapping[str, ServerBackend]
    ) -> None:
        self._settings = settings
        self._router = router
        self._traffic = traffic
        self._backends = backends
        self._main, self._fallback = backends[MAIN], settings.fallback_name
        self._is_loading = bool(settings.function)  # its first loading is no outage for the fallback to cover
        self._has_news = WakeUp()
        self._swept_at = 0.0
        self._answered_at = dict.fromkeys(backends, 0.0)  # or last had a call to spare
        self._call_seconds = dict.fromkeys(backends, 0.0)
        self._crowded_at = dict.fromkeys(backends, -inf)

    @property
    def problem(self) -> str | None:
        well = [name for name, each in self._backends.items() if not (each.problem or self._router.is_broken(name))]
        return None if self._does_without_main(well) else self._main.problem

    @property
    def remark(self) -> str | None:
        """The trouble that it serves in spite of."""
        names = [*[MAIN] * (not self.problem), *self._traffic.in_use, *filter(None, [self._fallback])]
        problems = {name: self._backends[name].problem or self._why_stalled(name) for name in names}
        said = [f"the variant {name}: {words}" for name, words in problems.items() if words and words != NOT_ASKED]
        covers = self._fallback and problems.get(MAIN) not in (None, NOT_ASKED) and not problems[self._fallback]
        subject = f"the fallback {self._fallback} serves, and it" if covers else "it"
        return f"{subject} goes on without {'. Also, '.join(said)}" if said else None

    @property
    def is_down(self) -> bool:
        up = [name for name, backend in self._backends.items() if not backend.is_down]
        return MAIN not in up and not self._does_without_main(up)

    @property
    def is_busy(self) -> bool:
        return bool(self._router.done) or any(backend.is_busy for backend in self._backends.values())

    @property
    def calls(self) -> tuple[int, int]:
        return self._main.calls

    async def run(self, allowed: Callable[[], Calls], wake_engine: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for backend in self._backends.values():
                tasks.create_task(backend.run(allowed, self._has_news.set))
            while True:
                self._move([])
                if self._router.done:
                    wake_engine()
                await self._has_news.sleep(TICK)

    def submit(self, requests: Batch) -> None:
        self._move(requests)
        if self._router.done:
            self._has_news.set()

    def take_done(self) -> Batch:
        done, self._router.done = self._router.done, []
        return done

    def wake(self) -> None:
        for backend in self._backends.values():
            backend.wake()

    def go_on(self) -> None:
        for backend in self._backends.values():
            backend.go_on()

    def cancel(self, cancels: Cancels | None) -> None:
        for backend in self._backends.values():
            backend.cancel(cancels)

    def forget_revoked(self) -> None:
        self._router.forget_revoked()
        for backend in self._backends.values():
            backend.forget_revoked()

    def _move(self, new: Batch) -> None:
        """Takes back what variants are done with or cannot serve, and sends that and the new requests on."""
        router, now, now_ms = self._router, monotonic(), epoch_ms()
        self._is_loading &= self._main.is_down
        router.usable = [name for name in self._backends if self._is_usable(name, now)]
        if now >= self._swept_at + SWEEP_INTERVAL:
            self._swept_at = now
            self._crowded_at |= dict.fromkeys(filter(self._crowds_main_out, self._traffic.in_use), now)
            for name in self._backends.keys() - router.usable:
                self._backends[name].scheduler.give_back(router.has_another)
        for name, backend in self._backends.items():
            for request in backend.take_done():
                if type(request.answer) is Body:
                    self._answered_at[name], self._call_seconds[name] = now, (request.end_ms - request.start_ms) / 1000
                router.hear(cast(Inference, request), now_ms)
        for request in new:
            router.open(cast(Inference, request), now_ms)
        while router.sent:
            name, requests = router.sent.popitem()
            self._backends[name].submit(requests)

    def _is_usable(self, name: str, now: float) -> bool:
        backend = self._backends[name]
        if name == MAIN and self._is_starting:
            return True
        if has_room := _has_room(backend):
            self._answered_at[name] = now
        if backend.is_down or backend.scheduler.breaker.bars_calls(now):
            return False
        return name not in self._traffic.taken_out and (has_room or not self._why_stalled(name))

    def _why_stalled(self, name: str) -> str | None:
        """Why no request should wait for a call of that canary."""
        if name not in self._traffic.percents:
            return None
        usual, now = max(self._call_seconds[name], self._call_seconds[MAIN]), monotonic()
        if now - self._answered_at[name] > max(LEAST_PATIENCE, PATIENT_CALLS * usual):
            return "all its calls are taken, and none ends"
        is_crowded = now - self._crowded_at[name] < CROWDED_SECONDS
        return f"it cannot keep up with its share, so {MAIN} serves the excess" if is_crowded else None

    def _crowds_main_out(self, name: str) -> bool:
        """A canary with half the traffic or more sets the pace, as `main` would."""
        if self._traffic.percents[name] >= 50 or _has_room(canary := self._backends[name]) or not _has_room(self._main):
            return False
        sizes, limits = [len(request.query.body) for request in canary.scheduler.waiting], self._settings
        return max(len(sizes) / limits.pending_limit, sum(sizes) / limits.max_pending_bytes) >= CROWDING

    @property
    def _is_starting(self) -> bool:
        return self._is_loading or self._main.problem == NOT_ASKED

    def _does_without_main(self, others: Collection[str]) -> bool:
        shared = sum(percent for name, percent in self._traffic.in_use.items() if name in others)
        return not self._is_starting and (self._fallback in others or shared >= 100)


def _has_room(backend: ServerBackend) -> bool:
    running, limit = backend.calls
    return running < limit

"""A step's model and its variants as one backend. This file does the waiting, and its `Router` decides what to do."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from time import monotonic
from typing import cast

from inferbus.engine.backend import TICK, ServerBackend
from inferbus.engine.decide.breaker import NOT_ASKED
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.ports import Calls
from inferbus.engine.request import Batch
from inferbus.formats.format import Inference
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.variants.router import Router
from inferbus.variants.traffic import Traffic
from inferbus_schemas.result import MAIN

SWEEP_INTERVAL = 0.01
LEAST_PATIENCE, PATIENT_CALLS = 2.0, 5  # a canary whose calls are all taken and end no sooner is as good as down


class Variants:
    reply_bytes = 0  # it hands them on at once

    def __init__(
        self,
        router: Router,
        traffic: Traffic,
        backends: Mapping[str, ServerBackend],
        fallback: str | None,
        *,
        loads_main: bool,
    ) -> None:
        """With `loads_main`, main is a function, whose first loading is no outage for the fallback to cover."""
        self._router = router
        self._traffic = traffic
        self._backends = backends
        self._main, self._fallback = backends[MAIN], fallback
        self._is_loading = loads_main
        self._has_news = WakeUp()
        self._swept_at = 0.0
        self._answered_at = dict.fromkeys(backends, 0.0)  # or last had a call to spare
        self._call_seconds = dict.fromkeys(backends, 0.0)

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
        return f"it goes on without {'. Also, '.join(said)}" if said else None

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
        self._main.go_on()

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
            for name in self._backends.keys() - router.usable:
                self._backends[name].scheduler.give_back(router.has_another)
        for name, backend in self._backends.items():
            for request in backend.take_done():
                if request.answer and request.batch_size:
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
        running, limit = backend.calls
        if running < limit:
            self._answered_at[name] = now
        if backend.is_down or backend.scheduler.breaker.bars_calls(now):
            return False
        return name in (MAIN, self._fallback) or (name not in self._traffic.taken_out and not self._why_stalled(name))

    def _why_stalled(self, name: str) -> str | None:
        usual, silence = max(self._call_seconds[name], self._call_seconds[MAIN]), monotonic() - self._answered_at[name]
        is_stalled = name in self._traffic.percents and usual and silence > max(LEAST_PATIENCE, PATIENT_CALLS * usual)
        return "all its calls are taken, and none ends" if is_stalled else None

    @property
    def _is_starting(self) -> bool:
        return self._is_loading or self._main.problem == NOT_ASKED

    def _does_without_main(self, others: Collection[str]) -> bool:
        shared = sum(percent for name, percent in self._traffic.in_use.items() if name in others)
        return not self._is_starting and (self._fallback in others or shared >= 100)

"""Keeps one replica in step with its fleet: on every change, and at every audit."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic
from typing import Literal

from grpc import StatusCode

from inferbus.config.reloader import ReloaderSettings
from inferbus.runtime.waits import WakeUp
from inferbus.telemetry import metrics
from inferbus_reloader import planner
from inferbus_reloader.desired import Trial, on_trial
from inferbus_reloader.drivers import make_driver
from inferbus_reloader.drivers.base import Driver, LoadFailed, ServerFailed
from inferbus_reloader.drivers.triton import Configs
from inferbus_reloader.heartbeats import Heartbeats
from inferbus_reloader.paths import missing_folder
from inferbus_reloader.planner import Models, Observed
from inferbus_schemas.fleets import Fleet, Model, Replica, Serving

log = logging.getLogger(__name__)

POLL_INTERVAL = 0.2
QUIET_WAIT = 2.0  # for callers to leave a version, before the status names them


@dataclass
class Shared:
    """What the updaters of one fleet have in common."""

    fleet: Fleet
    settings: ReloaderSettings
    slots: asyncio.Semaphore
    publish: Callable[[Replica | Trial], Awaitable[None]]
    heartbeats: Heartbeats
    configs: Configs = field(default_factory=dict)
    trials: set[str] = field(default_factory=set)  # models that some replica is trying


class _Overtaken(Exception):
    """The fleet changed, so the plan starts again."""


class ReplicaUpdater:
    def __init__(self, address: str, shared: Shared) -> None:
        self._address = address
        self._shared = shared
        self._settings = shared.settings
        self._left_alone: set[str] = set()  # past models of the fleet, which this replica has unloaded
        self._forced_reloads = shared.fleet.forced_reloads
        self._observed: Observed = {}
        self.changed = WakeUp()
        self.status: Replica | None = None

    @cached_property
    def _server(self) -> Driver:
        return make_driver(self._shared.fleet.name, self._address, self._settings, self._shared.configs)

    async def run(self) -> None:
        failures = 0
        try:
            while True:
                fleet, wait = self._shared.fleet, self._settings.audit_interval
                try:
                    if fleet.revision:
                        await self._reconcile(fleet)
                    failures = 0
                except _Overtaken:
                    continue
                except ServerFailed as failure:
                    await self._report(fleet, "failed", str(failure))
                    failures += 1
                    # A load is costly to repeat. Anything else is tried again by the next audit at the latest.
                    longest = max(wait, 300) if isinstance(failure, LoadFailed) else wait
                    wait = min(longest, 0.1 * 2 ** min(failures, 20)) * random.uniform(0.5, 1)
                await self.changed.sleep(min(wait, 0.5) if on_trial(self._shared.fleet) and not failures else wait)
        finally:
            if "_server" in vars(self):
                await self._server.close()

    async def _reconcile(self, fleet: Fleet) -> None:
        waiting, forced = on_trial(fleet), fleet.forced_reloads != self._forced_reloads
        await self._observe(fleet)
        settled = planner.with_what_is_served(fleet.proven, fleet.desired, self._observed)
        if forced or not planner.is_right(settled, planner.apart_from_trials(settled, fleet.desired, self._observed)):
            await self._report(fleet, "updating")
            if forced:
                self._server.force_next_push()
            await self._converge(fleet, settled, force=forced)
            self._forced_reloads = fleet.forced_reloads
        if self._settings.server_of(fleet.name) != "tfserving":  # whose config replaces all that it serves
            self._left_alone = fleet.retired.keys() - fleet.desired
        await self._report(fleet, "updating" if waiting else "in_step", self._server.remark)
        if name := next((name for name in waiting if name not in self._shared.trials), None):
            self._shared.trials.add(name)
            try:
                await self._try(fleet, settled, name)
            finally:
                self._shared.trials.discard(name)

    async def _try(self, fleet: Fleet, settled: Models, name: str) -> None:
        """Loads a model's new versions here alone, and moves no label."""
        desired = fleet.desired[name]
        before = settled.get(name) or Model(desired.base_path, ())
        new = set(desired.versions) - set(before.versions)
        failure = await self._look_for_folders(desired, new) if desired.base_path else None
        if new and not failure:
            # A replica that is wedged already must fail here, and not be taken for a bad model.
            if desired.base_path:
                await self._push(fleet, self._plan(settled, None), min(2, self._settings.call_timeout))
            loaded = Model(desired.base_path, tuple(sorted({*before.versions, *new})), before.labels)
            try:
                await self._converge(fleet, settled | {name: loaded}, force=True)
            except LoadFailed as error:
                failure = f"{self._address}: {error}"
        await self._shared.publish(Trial(fleet.name, name, desired, failure, settled.get(name)))
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.call_timeout):
                while self._shared.fleet.revision == fleet.revision:
                    await self.changed.sleep()
        raise _Overtaken

    async def _look_for_folders(self, model: Model, versions: set[int]) -> str | None:
        must_see = self._settings.require_visible_paths
        try:
            async with asyncio.timeout(self._settings.call_timeout):
                return await asyncio.to_thread(missing_folder, model, versions, must_see=must_see)
        except TimeoutError:
            return f"listing {model.base_path} timed out" if must_see else None

    async def _converge(self, fleet: Fleet, target: Models, *, force: bool) -> None:
        settings, pushed = self._settings, None
        serving = any(seen.available for seen in self._observed.values())
        async with self._shared.slots if serving else nullcontext():  # an empty replica has nothing to lose
            await self._observe(fleet)
            if failed := planner.failures(target, self._observed):
                cleared = planner.without_failed(self._plan(target, None), failed)
                await self._wait_for_callers(fleet, cleared)
                await self._push(fleet, cleared, settings.call_timeout)
                await asyncio.sleep(1.5 * settings.disk_poll)
            started = pushed_at = monotonic()
            while (force and pushed is None) or not planner.is_right(target, self._observed):
                if (config := self._plan(target, pushed)) != pushed:
                    started += await self._wait_for_callers(fleet, config)
                    await self._push_and_blame(fleet, config)
                    pushed, pushed_at = config, monotonic()
                elif monotonic() - started > settings.load_timeout:
                    raise LoadFailed(
                        f"it has not loaded its versions after {settings.load_timeout:g}s; check their folders. "
                        "A server tells of a bad version at once only with --max_num_load_retries=0"
                    )
                else:
                    await asyncio.sleep(POLL_INTERVAL)
                await self._observe(fleet)
                # Until the server has polled its disk, a failure may be the record of an earlier try.
                if monotonic() - pushed_at > 2 * settings.disk_poll:
                    for (name, version), error in planner.failures(target, self._observed).items():
                        raise LoadFailed(f"version {version} of {name} did not load: {error}")

    async def _wait_for_callers(self, fleet: Fleet, config: Models) -> float:
        """Waits until no service calls a version that the config would unload. Returns the seconds that this took."""
        leaving = {
            (name, version)
            for name, seen in self._observed.items()
            for version in seen.available.difference(config[name].versions if name in config else ())
        }
        began, limit = monotonic(), self._settings.unload_wait
        while leaving and (callers := self._shared.heartbeats.callers(fleet.name, self._address, leaving)):
            names, waited = ", ".join(sorted(callers))[:500], monotonic() - began
            if waited >= limit:
                log.warning("%s unloads after %gs, though %s may still call it", self._address, limit, names)
                break
            reason = f"an unload waits up to {limit:g}s for {names}" if waited > QUIET_WAIT else None
            await self._report(fleet, "updating", reason)  # which tells services where its labels point now
            await asyncio.sleep(POLL_INTERVAL)
            if self._shared.fleet.revision != fleet.revision:
                raise _Overtaken
        return monotonic() - began

    async def _push_and_blame(self, fleet: Fleet, config: Models) -> None:
        """A reload returns at once, unless it names a new model. Then it waits for that to load."""
        new = [name for name in config if not (self._observed[name].available or self._observed[name].loading)]
        try:
            await self._push(fleet, config, self._settings.load_timeout if new else self._settings.call_timeout)
        except ServerFailed as failure:
            if new and failure.code not in (
                StatusCode.UNAVAILABLE,
                StatusCode.CANCELLED,
                StatusCode.FAILED_PRECONDITION,
            ):
                has_hung = failure.code is StatusCode.DEADLINE_EXCEEDED
                wedged = "; if its folder is missing, restart this replica" if has_hung else ""
                raise LoadFailed(f"{', '.join(new)} did not load: {failure}{wedged}") from None
            raise

    def _plan(self, target: Models, pushed: Models | None) -> Models:
        return planner.next_config(
            target, self._observed, pushed, labels_for_unavailable=self._settings.labels_for_unavailable
        )

    async def _push(self, fleet: Fleet, config: Models, timeout: float) -> None:
        metrics.RELOADS.labels(fleet.name).inc()
        await self._server.push(config, timeout)

    async def _observe(self, fleet: Fleet) -> None:
        self._left_alone -= fleet.desired.keys()
        labels = {name: set(retired) for name, retired in fleet.retired.items() if name not in self._left_alone}
        for name, model in (*fleet.desired.items(), *fleet.proven.items()):
            labels.setdefault(name, set()).update(model.labels)
        self._observed = await self._server.observe(labels)
        if self._shared.fleet.revision != fleet.revision:
            raise _Overtaken

    async def _report(
        self, fleet: Fleet, state: Literal["in_step", "updating", "failed"], reason: str | None = None
    ) -> None:
        models = {
            name: Serving(sorted(seen.available), {k: v for k, v in sorted(seen.labels.items()) if v is not None})
            for name, seen in sorted(self._observed.items())
            if seen.available
        }
        status = Replica(fleet.name, self._address, state, fleet.revision, models, reason)
        if status != self.status:
            if reason:
                log.warning("%s in %s: %s", self._address, fleet.name, reason)
            self.status = status
            await self._shared.publish(status)

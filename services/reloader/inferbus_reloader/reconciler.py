"""Runs an updater for every replica of the fleets that this reloader owns."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

from inferbus.config.reloader import ReloaderSettings
from inferbus.telemetry import metrics
from inferbus_reloader.desired import Trial
from inferbus_reloader.heartbeats import Heartbeats
from inferbus_reloader.updater import ReplicaUpdater, Shared
from inferbus_schemas.fleets import Fleet, Replica


class Reconciler:
    def __init__(
        self,
        settings: ReloaderSettings,
        tasks: asyncio.TaskGroup,
        publish: Callable[[Replica | Trial], Awaitable[None]],
        heartbeats: Heartbeats,
    ) -> None:
        self._heartbeats = heartbeats
        self._settings = settings
        self._tasks = tasks
        self._publish = publish
        self._recovered = False
        self._fleets: dict[str, Shared] = {}
        self._updaters: dict[str, dict[str, tuple[ReplicaUpdater, asyncio.Task[None]]]] = {}

    def resume(self, owned: Iterable[Fleet]) -> None:
        """Lets it push configs, which it does not until the state has been recovered."""
        self._recovered = True
        for fleet in owned:
            self.update(fleet)

    async def suspend(self) -> None:
        """Returns once no call to a replica is under way, so that a fleet never has two owners."""
        self._recovered = False
        running = [task for updaters in self._updaters.values() for _, task in updaters.values()]
        self._fleets, self._updaters = {}, {}
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def update(self, fleet: Fleet) -> None:
        if not self._recovered:
            return
        slots = asyncio.Semaphore(self._settings.concurrency)
        shared = self._fleets.setdefault(
            fleet.name, Shared(fleet, self._settings, slots, self._publish, self._heartbeats)
        )
        updaters, revised, shared.fleet = (
            self._updaters.setdefault(fleet.name, {}),
            shared.fleet.revision != fleet.revision,
            fleet,
        )
        for address in updaters.keys() - fleet.replicas:
            updaters.pop(address)[1].cancel()
        for updater, _ in updaters.values() if revised else ():
            updater.changed.set()
        for address in fleet.replicas:
            if address not in updaters:
                updater = ReplicaUpdater(address, shared)
                updaters[address] = updater, self._tasks.create_task(updater.run())

    def why_not_ready(self) -> str | None:
        return None if self._recovered else "recovering its state"

    async def refresh_gauges(self) -> None:
        metrics.REPLICAS.clear()
        metrics.HALTED.clear()
        for name, updaters in self._updaters.items():
            states = Counter(updater.status.state for updater, _ in updaters.values() if updater.status)
            for state in ("in_step", "updating", "failed"):
                metrics.REPLICAS.labels(name, state).set(states[state])
            metrics.HALTED.labels(name).set(len(self._fleets[name].fleet.halts))

"""One MLServer replica.

A load takes every version on disk, and nothing unloads a single one. So a version that the fleet does not want may
stay in memory. It is then left out of what is observed, and no service is sent to it.
"""

from collections.abc import Collection, Mapping

from inferbus.config.reloader import ReloaderSettings
from inferbus_reloader.drivers.base import LoadFailed
from inferbus_reloader.drivers.repository import Entry, Repository
from inferbus_reloader.planner import Observed, Seen


class MlServer(Repository):
    def __init__(self, address: str, settings: ReloaderSettings) -> None:
        super().__init__(address, settings)
        self._loaded: dict[str, set[int]] = {}  # by model, wanted or not

    async def observe(self, labels_by_model: Mapping[str, Collection[str]]) -> Observed:
        observed = await super().observe(labels_by_model)
        spare = [
            f"version {version} of {name}"
            for name, seen in sorted(observed.items())
            for version in sorted(self._loaded[name] - seen.available)
        ]
        self.remark = None
        if spare:
            self.remark = (
                f"MLServer cannot unload one version, so it keeps {', '.join(spare)} in memory, unused; "
                "delete the folder and run `inferbus fleet reload`"
            )
        return observed

    async def _versions(self, name: str, entries: list[Entry]) -> Seen:
        """Returns the versions that a replica serves.

        The index tells only what is on disk, since it gives every version the state of the default one.
        """
        wanted = set(self._pushed[name].versions) if name in self._pushed else None
        known = {*_on_disk(name, entries), *self._loaded.get(name, ()), *(wanted or ())}
        loaded = self._loaded[name] = await self._ready(name, known)
        return Seen(loaded if wanted is None else loaded & wanted)

    async def _serve(self, name: str, versions: set[int], *, force: bool) -> None:
        if versions <= self._loaded[name] and not force:
            return
        if absent := versions - _on_disk(name, await self._index()):  # a load would unload it, even if it serves
            raise LoadFailed(f"its repository has no model-settings.json for version {min(absent)} of {name}")
        failure = await self._load(name)
        if absent := versions - await self._ready(name, versions):
            raise LoadFailed(
                f"version {min(absent)} of {name} did not load: {failure or 'it is not ready'}. "
                "MLServer loads every version on disk and stops at a broken one, so delete any such folder"
            )

    async def _ready(self, name: str, versions: set[int]) -> set[int]:
        route = f"/v2/models/{name}/versions"
        return {each for each in versions if (await self._ask("GET", f"{route}/{each}/ready")).is_success}


def _on_disk(name: str, index: list[Entry]) -> set[int]:
    return {entry.number for entry in index if entry.name == name and entry.number is not None}

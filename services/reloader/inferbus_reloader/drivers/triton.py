"""One Triton replica. A load names its versions, in a copy of the model's config with another `version_policy`."""

from contextlib import suppress
from typing import Any

import msgspec

from inferbus.config.reloader import ReloaderSettings
from inferbus_reloader.drivers.base import LoadFailed, ServerFailed
from inferbus_reloader.drivers.repository import Entry, Repository
from inferbus_reloader.planner import Seen

Configs = dict[str, dict[str, Any]]  # by model, as any replica of the fleet last gave it


class Triton(Repository):
    def __init__(self, address: str, settings: ReloaderSettings, configs: Configs) -> None:
        super().__init__(address, settings)
        self._configs = configs

    async def _versions(self, name: str, entries: list[Entry]) -> Seen:
        seen = Seen(_in_state("READY", entries), _in_state("LOADING", entries))
        if seen.available and name not in self._configs:
            with suppress(ServerFailed):  # the model may be unloading
                await self._read_config(name)
        return seen

    async def _serve(self, name: str, versions: set[int], *, force: bool) -> None:
        # Triton gives out a config only once it has loaded it. That first load takes the newest version on disk,
        # which may be a broken one, and then another replica's config has to do.
        failure = None if self._observed[name].available else await self._load(name)
        config = self._configs.get(name) if failure else await self._read_config(name)
        if config:
            policy = {"version_policy": {"specific": {"versions": sorted(versions)}}}
            failure = await self._load(name, {"config": msgspec.json.encode(config | policy).decode()})
        if failure:
            raise LoadFailed(f"{name} did not load: {failure}")
        # Triton only logs a version that it does not find.
        if absent := versions - _in_state("READY", [entry for entry in await self._index() if entry.name == name]):
            raise LoadFailed(f"its repository has no version {min(absent)} of {name}")

    async def _read_config(self, name: str) -> dict[str, Any]:
        response = self._check(await self._ask("GET", f"/v2/models/{name}/config"))
        try:
            self._configs[name] = msgspec.json.decode(response.content, type=dict[str, Any])
        except (ValueError, RecursionError):
            raise ServerFailed(f"its config of {name} is not a JSON object") from None
        return self._configs[name]


def _in_state(state: str, entries: list[Entry]) -> set[int]:
    return {entry.number for entry in entries if entry.state == state and entry.number is not None}

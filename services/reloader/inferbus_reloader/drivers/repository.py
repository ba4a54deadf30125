"""What Triton and MLServer share: the model repository API over HTTP, and labels that only the reloader holds."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import partial

import httpx
import msgspec

from inferbus.config.reloader import ReloaderSettings
from inferbus.payload import redact
from inferbus.protocols.replies import server_words
from inferbus.transport.addresses import split_address
from inferbus.transport.credentials import tls_context
from inferbus.transport.http import in_plain_words
from inferbus_reloader.drivers.base import Driver, LoadFailed, ServerFailed
from inferbus_reloader.planner import Models, Observed, Seen


class Entry(msgspec.Struct):
    """A line of the repository's index."""

    name: str
    version: str | None = None
    state: str | None = None

    @property
    def number(self) -> int | None:
        text = self.version or ""
        return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


class Repository(Driver):
    def __init__(self, address: str, settings: ReloaderSettings) -> None:
        super().__init__(address, settings)
        # A kept connection that the server has just closed would read as a load that killed it.
        limits, tls = httpx.Limits(max_keepalive_connections=0), settings.use_tls and tls_context(settings.tls)
        self._client = httpx.AsyncClient(verify=tls, limits=limits, trust_env=False)
        self._observed: Observed = {}
        self._pushed: Models = {}
        self._is_forced = False

    @abstractmethod
    async def _versions(self, name: str, entries: list[Entry]) -> Seen:
        """Returns the model's versions, given its lines of the index."""

    @abstractmethod
    async def _serve(self, name: str, versions: set[int], *, force: bool) -> None:
        """Returns once the replica serves those versions. Raises LoadFailed if it cannot load one."""

    async def observe(self, labels_by_model: Mapping[str, Collection[str]]) -> Observed:
        index, observed = await self._index(), {}
        for name in labels_by_model:
            entries = [entry for entry in index if entry.name == name]
            seen = observed[name] = await self._versions(name, entries)
            labels = self._pushed[name].labels if name in self._pushed else {}
            seen.labels = {label: version for label, version in labels.items() if version in seen.available}
        self._observed = observed
        return observed

    async def push(self, config: Models, timeout: float) -> None:
        """A load blocks until it has ended, so it gets `load_timeout`. One that fails does not hold up the others."""
        self._pushed, force, self._is_forced = config, self._is_forced, False
        failures = []
        for name, model in config.items():
            if force or set(model.versions) != self._observed[name].available:
                try:
                    await self._serve(name, set(model.versions), force=force)
                except LoadFailed as failure:
                    failures.append(str(failure))
        for name in self._observed.keys() - config:
            if self._observed[name].available:
                self._check(await self._ask("POST", f"/v2/repository/models/{name}/unload", {}))
        if failures:
            raise LoadFailed("; ".join(failures))

    def force_next_push(self) -> None:
        self._is_forced = True

    async def close(self) -> None:
        await self._client.aclose()

    async def _index(self) -> list[Entry]:
        response = self._check(await self._ask("POST", "/v2/repository/index", {}))
        try:
            return msgspec.json.decode(response.content, type=list[Entry])
        except (ValueError, RecursionError):
            raise ServerFailed("its answer is not a model repository's index; announce its HTTP port") from None

    async def _load(self, name: str, parameters: Mapping[str, str] = {}) -> str | None:
        """Returns the server's words if the load failed."""
        body = {"parameters": parameters} if parameters else {}
        response = await self._ask("POST", f"/v2/repository/models/{name}/load", body, loading=name)
        if "explicit model load" in response.text:
            raise ServerFailed("it takes no loads; start Triton with --model-control-mode=explicit")
        if response.status_code in (401, 403):
            self._check(response)
        return None if response.is_success else _words(response)

    async def _ask(self, method: str, path: str, body: object = None, *, loading: str | None = None) -> httpx.Response:
        settings, problem = self._settings, ""
        request = partial(
            self._client.request,
            json=body,
            headers={"host": self._address},
            extensions={"sni_hostname": settings.tls.server_name or split_address(self._address)[0]},
            timeout=httpx.Timeout(
                settings.call_timeout, read=settings.load_timeout if loading else settings.call_timeout
            ),
        )
        for address in await self._allowed():
            try:
                return await request(method, f"{'https' if settings.use_tls else 'http'}://{address}{path}")
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                problem = f"cannot connect: {in_plain_words(error)}"
            except (httpx.HTTPError, OSError) as error:
                if loading:  # a version that kills its server must not be tried on the next one
                    raise LoadFailed(f"the load of {loading} got no answer: {in_plain_words(error)}") from None
                raise ServerFailed(f"no answer over HTTP: {in_plain_words(error)}") from None
        raise ServerFailed(problem)

    def _check(self, response: httpx.Response) -> httpx.Response:
        if not response.is_success:
            raise ServerFailed(f"{response.url.path} got HTTP {response.status_code}: {_words(response)}")
        return response


def _words(response: httpx.Response) -> str:
    return redact.urls(redact.stack_trace(server_words(response.content)))[:500] or f"HTTP {response.status_code}"

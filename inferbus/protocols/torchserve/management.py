"""TorchServe's management API: whether a model has a worker, and registering it.

`/ping` is no use for readiness: it says Healthy while a worker crash-loops and calls hang.
"""

import asyncio
import logging
from itertools import count
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from inferbus.config import StepSettings
from inferbus.errors import InferbusError
from inferbus.payload import jsontext
from inferbus.protocols.base import Readiness, Target
from inferbus.protocols.replies import server_words
from inferbus.protocols.rest import segment
from inferbus.protocols.torchserve.keys import Keys
from inferbus.transport.connection import Response
from inferbus.transport.credentials import Credentials
from inferbus.transport.faults import Fault
from inferbus.transport.http import HttpTransport

log = logging.getLogger(__name__)

LOAD_TIMEOUT = 600.0


class Management:
    def __init__(self, target: Target, settings: StepSettings) -> None:
        self._settings = settings.torchserve
        self._model = target.model
        parts = urlsplit(settings.url)
        host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
        url = self._settings.management_url or f"{parts.scheme.replace('grpc', 'http')}://{host}:8081"
        self._credentials = Credentials(url, settings.headers, settings.token_file, token_role="management")
        self._http = HttpTransport(url, settings, self._credentials)
        self._keys = Keys(url, settings)
        self._models = f"{self._http.base_path}/models"
        self._route = f"{self._models}/{segment(target.model)}" + (
            f"/{segment(target.version)}" if target.version else ""
        )
        self._archive: Path | None = None
        # Set at start and whenever the server has been away, but not by `unregister`, which should last.
        self._should_register = True

    async def start(self) -> None:
        settings = self._settings
        if settings.model_store:
            from inferbus.protocols.torchserve.store import fetch_model  # fsspec is slow to import

            self._archive = await asyncio.to_thread(
                fetch_model, settings.model_store, self._model, settings.download_dir
            )
        for tried in count(1):
            try:
                await self.renew_keys()
                ready, detail = await self._register_and_probe(wait=True)
            except Fault as fault:
                ready, detail = False, fault.message
            if ready or settings.ready_tries is None:
                return
            if tried == settings.ready_tries:
                raise InferbusError(
                    f"{self._model} is not ready after {tried} tries: {self._credentials.scrub(detail)}"
                )
            await asyncio.sleep(settings.ready_delay)

    async def readiness(self) -> Readiness:
        try:
            return await self._register_and_probe(wait=False)
        except InferbusError as error:
            return Readiness(False, str(error))

    async def unregister(self) -> None:
        try:
            await self.renew_keys()
            response = await self._http.ask("DELETE", self._route, LOAD_TIMEOUT)
            # The server may trip over its own workers as it stops them, and yet remove the model.
            if response.status != 500 or (await self._http.ask("GET", self._route)).status != 404:
                self._check(response, "unregister")
        except Fault as fault:
            raise InferbusError(f"{fault.message}; check torchserve.management_url") from None

    async def renew_keys(self) -> None:
        await self._keys.renew()
        self._credentials.reread_soon()

    async def close(self) -> None:
        await self._keys.close()
        await self._http.close()

    async def _register_and_probe(self, *, wait: bool) -> Readiness:
        route = self._route + "?customized=true" * self._settings.customized_metadata
        try:
            response = await self._http.ask("GET", route, self._settings.ready_timeout)
        except Fault as fault:
            self._should_register = True
            fault.message += "; check torchserve.management_url"
            raise
        if response.status == 404 and self._archive and self._should_register:
            await self._register(self._archive, wait)
            response = await self._http.ask("GET", route, self._settings.ready_timeout)
        self._should_register = response.status != 200 and self._should_register
        return self._read(response)

    def _read(self, response: Response) -> Readiness:
        if response.status != 200:
            return Readiness(False, f"the management API says: {self._credentials.scrub(server_words(response.body))}")
        try:
            (description, *_) = jsontext.loads(response.body)
            if not any(worker["status"] == "READY" for worker in description["workers"]):
                return Readiness(False, f"{self._model} has no READY worker")
        except (ValueError, LookupError, TypeError):
            return Readiness(False, "that is not TorchServe's management API; check torchserve.management_url")
        described = bool(description.get("customizedMetadata")) or not self._settings.customized_metadata
        return Readiness(described, f"{self._model} has given no customized metadata")

    async def _register(self, archive: Path, wait: bool) -> None:
        # By name first: TorchServe refuses a URL whose file is already in its own store.
        for url in (archive.name, archive.as_uri() if archive.is_file() else str(archive)):
            query = {"url": url, "model_name": self._model, "initial_workers": self._settings.initial_workers}
            route = f"{self._models}?{urlencode(query | {'synchronous': str(wait).lower()})}"
            response = await self._http.ask("POST", route, LOAD_TIMEOUT)
            if response.status != 404:
                break
        if response.status != 409:  # another replica was first
            self._check(response, "register")
            log.info("registered %s from %s", self._model, archive)

    def _check(self, response: Response, action: str) -> None:
        if response.status >= 300:
            fix = "; start it with --enable-model-api" if response.status == 405 else ""
            said = self._credentials.scrub(server_words(response.body))
            raise InferbusError(f"TorchServe would not {action} {self._model}: {said}{fix}")

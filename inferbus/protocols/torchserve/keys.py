"""Renews TorchServe's keys, which last an hour. The server then writes the new ones to its key file."""

import logging
from datetime import UTC, datetime
from pathlib import Path

from inferbus.config import StepSettings
from inferbus.errors import InferbusError
from inferbus.payload import jsontext
from inferbus.protocols.replies import server_words
from inferbus.transport.credentials import Credentials
from inferbus.transport.http import HttpTransport

log = logging.getLogger(__name__)


class Keys:
    def __init__(self, url: str, settings: StepSettings) -> None:
        self._path = settings.token_file
        self._credentials = Credentials(url, settings.headers, settings.token_file, token_role="API")
        self._http = HttpTransport(url, settings, self._credentials)
        self._replaced: dict[str, str] = {}  # by role

    async def renew(self) -> None:
        """Renews only a key that has expired, since renewal ends it for all who use it."""
        expired = _expired_keys(self._path) if self._path else {}
        for role, key in expired.items():
            if self._replaced.get(role) == key:
                raise InferbusError(
                    f"its {role} key has expired, and {self._path} did not change when it was renewed; "
                    "give the server's own key_file.json, not a copy"
                )
            self._credentials.reread_soon()
            response = await self._http.ask("GET", f"{self._http.base_path}/token?type={role}")
            if response.status != 200:
                said = self._credentials.scrub(server_words(response.body))
                raise InferbusError(f"its {role} key has expired, and the API key cannot renew it: {said}")
            self._replaced[role] = key
            log.info("renewed TorchServe's %s key", role)

    async def close(self) -> None:
        await self._http.close()


def _expired_keys(path: Path) -> dict[str, str]:
    """Returns the key file's expired keys, by role. A file of another kind, or one with no API key, has none."""
    try:
        keys, now = jsontext.loads(path.read_bytes()), datetime.now(UTC)
        roles = ("management", "inference") if "key" in keys["API"] else ()
        expiry = {role: datetime.fromisoformat(keys[role]["expiration time"]) for role in roles}
        return {role: keys[role]["key"] for role in roles if expiry[role] <= now}
    except (OSError, ValueError, LookupError, TypeError):
        return {}

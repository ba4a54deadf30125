"""Tokens for OAUTHBEARER. aiokafka asks for one at each connection."""

import asyncio
import logging
from time import monotonic
from urllib.parse import quote_plus

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from inferbus.config.security import SaslSettings
from inferbus.config.source import read_text
from inferbus.errors import ConfigError
from inferbus.payload import redact

log = logging.getLogger(__name__)

REFRESH_AT = 0.8  # of a token's life


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """A connection error, so that aiokafka tries again as it does for a broker that is away."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: SaslSettings) -> None:
        self._sasl = sasl
        self._fetching = asyncio.Lock()
        self._token, self._refresh_at, self._expires_at = "", 0.0, 0.0

    async def token(self) -> str:
        try:
            return read_text(self._sasl.token_file).strip() if self._sasl.token_file else await self._current()
        except ConfigError as error:
            raise NoToken(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    async def _current(self) -> str:
        async with self._fetching:
            if (now := monotonic()) >= self._refresh_at:
                try:
                    self._token, life = await self._fetch()
                    self._refresh_at, self._expires_at = now + life * REFRESH_AT, now + life
                except NoToken as error:
                    if monotonic() >= self._expires_at:
                        raise
                    log.warning("%s; using the last token", error.args[0])
            return self._token

    async def _fetch(self) -> tuple[str, float]:
        import httpx

        sasl, url = self._sasl, self._sasl.token_url or ""
        secret = read_text(sasl.client_secret_file).strip() if sasl.client_secret_file else sasl.client_secret
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        try:
            async with httpx.AsyncClient(timeout=10) as client:
                auth = quote_plus(sasl.client_id or ""), quote_plus(secret or "")
                response = await client.post(url, data=form, auth=auth)
            if response.is_success:
                granted = response.json()
                return str(granted["access_token"]), float(granted.get("expires_in", 60))
            why = f"it answered HTTP {response.status_code}; check kafka.sasl.client_id and client_secret"
        except httpx.HTTPError as error:
            why = f"{str(error) or type(error).__name__}; check kafka.sasl.token_url"
        except (ValueError, LookupError, TypeError):
            why = "its answer holds no access_token; check kafka.sasl.token_url"
        raise NoToken(f"cannot get a token from {redact.urls(url)}: {why}")

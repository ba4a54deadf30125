"""What proves who we are to a server: headers, a token that may be rotated, and TLS."""

import base64
import json
import logging
import ssl
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from time import monotonic
from urllib.parse import parse_qsl, unquote, urlsplit

from inferbus.config.inheritance import SECRET_NAME
from inferbus.config.step import TlsSettings
from inferbus.errors import ConfigError
from inferbus.payload import redact
from inferbus.runtime.tls import RenewingContext

log = logging.getLogger(__name__)

REREAD_INTERVAL = 1.0
MAX_MESSAGE_LENGTH = 2000

CALL_HEADERS: ContextVar[dict[str, str] | None] = ContextVar("call_headers", default=None)  # of a trace


class Credentials:
    def __init__(
        self, url: str, headers: dict[str, str], token_file: Path | None, token_role: str = "inference"
    ) -> None:
        """`token_role` picks the key, if the token file is TorchServe's key_file.json."""
        self._token_role = token_role
        self._headers = {name.lower(): value for name, value in headers.items()}
        parts = urlsplit(url)
        self._secrets = {value for _, value in parse_qsl(parts.query)}
        if parts.username is not None:
            password = unquote(parts.password or "")
            self._headers.setdefault("authorization", basic_auth(unquote(parts.username), password))
            self._secrets.add(password)
        self._secrets.update(value.rpartition(" ")[2] for value in self._headers.values())
        self._token_file = token_file
        self._tokens: list[str] = []
        self._reread_at = 0.0

    def headers(self) -> dict[str, str]:
        if self._token_file and monotonic() >= self._reread_at:
            self._reread(self._token_file)
        return self._headers | more if (more := CALL_HEADERS.get()) else self._headers

    def keep_secret(self, options: Mapping[str, object]) -> None:
        """Has `scrub` hide those of the options whose names say that they are secrets."""
        for name, value in options.items():
            if isinstance(value, dict):
                self.keep_secret(value)
            elif SECRET_NAME.search(name):
                self._secrets.add(str(value))

    def reread_soon(self) -> None:
        self._reread_at = 0.0

    def scrub(self, message: str) -> str:
        """Makes what a server said fit for a result: servers echo tokens, and send stack traces."""
        said = redact.secrets(message, [*self._secrets, *self._tokens])
        brief = redact.urls(redact.stack_trace(said))[:MAX_MESSAGE_LENGTH]
        return brief.encode(errors="replace").decode()

    def _reread(self, path: Path) -> None:
        self._reread_at = monotonic() + REREAD_INTERVAL
        try:
            token = path.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            log.warning("cannot read the token file %s (%s); keeping the last token", path, error.strerror)
            return
        if token.startswith("{"):
            with suppress(ValueError, LookupError, TypeError):
                token = str(json.loads(token)[self._token_role]["key"])
        if not (token.isascii() and token.isprintable()):
            log.warning("the token file %s must hold one line of ASCII; keeping the last token", path)
        elif token and [token] != self._tokens[-1:]:
            self._tokens = [*self._tokens[-3:], token]
            self._headers = self._headers | {"authorization": f"Bearer {token}"}


def basic_auth(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def tls_context(tls: TlsSettings) -> RenewingContext:
    return RenewingContext(partial(read_tls, tls), [tls.ca_file, tls.cert_file, tls.key_file])


def read_tls(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise ConfigError(f"tls: cannot load the files ({error}); they must be PEM, with an unencrypted key") from None
    if not tls.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context

"""The callback hook: a POST of the result."""

import hashlib
import hmac
import ssl
import tempfile
import time
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path

import httpx
import msgspec

from inferbus.config import Config
from inferbus.config.forwarder import CALLBACK
from inferbus.engine.request import Batch, Call
from inferbus.errors import ConfigError, InvalidRequest
from inferbus.hooks.handler import DONE
from inferbus.payload import media, redact
from inferbus.protocols.base import Readiness
from inferbus.step.formats.callbacks import check_callback
from inferbus.transport.credentials import Credentials, basic_auth, read_tls, tls_context
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.http import in_plain_words, redirect_words, retry_after
from inferbus_schemas.hooks import BasicAuth, Callback, MtlsAuth

SIGNATURE = "inferbus-signature"

_CAUSES = {
    **dict.fromkeys((401, 403), Cause.DENIED),
    **dict.fromkeys((404, 408, 425), Cause.FAILED),  # as is any other 5xx
    429: Cause.OVERLOADED,
    **dict.fromkeys((502, 503, 504), Cause.UNAVAILABLE),
}


class CallbackHook:
    def __init__(self, config: Config, model: str) -> None:
        self._allowed = config.owner(model).allow.callbacks
        self._own = own = config.owner(model).hooks.callback
        login = {"authorization": basic_auth(own.username, own.password or "")} if own.username else {}
        self._credentials = Credentials(own.url or "", own.headers | login, own.token_file)
        self._client = self._new_client(None)

    @property
    def has_several_hosts(self) -> bool:
        hosts = {httpx.URL(url).netloc for url in (self._own.url, *self._allowed) if url}
        return len(hosts) > 1 or any("://*." in pattern for pattern in self._allowed)

    def host_of(self, event: bytes) -> str:
        try:
            return httpx.URL(msgspec.json.decode(event, type=Callback).url or self._own.url or "").netloc.decode()
        except (ValueError, RecursionError, httpx.InvalidURL):
            return CALLBACK  # its call will refuse it

    def holds_secrets(self, event: bytes) -> bool:
        try:
            callback = msgspec.json.decode(event, type=Callback)
        except (ValueError, RecursionError):
            return True
        return bool(callback.auth or (callback.url and redact.urls(callback.url) != callback.url))

    async def call(self, batch: Batch) -> list[media.Body]:
        try:
            callback = msgspec.json.decode(batch[0].query.body, type=Callback)
            # Again, since the list may have changed, and anyone who can write to the topic could ask.
            url = check_callback(callback.url, self._allowed) if callback.url else self._own.url or ""
            body = callback.body.encode()
            if isinstance(callback.auth, MtlsAuth):
                async with self._new_client(callback.auth) as client:
                    await self._post(client, url, body, self._headers(callback, body))
            else:
                await self._post(self._client, url, body, self._headers(callback, body))
        except (msgspec.DecodeError, InvalidRequest, ConfigError) as error:
            raise Fault(Cause.REJECTED, self._credentials.scrub(str(error))) from None
        except Fault as fault:
            fault.message = self._credentials.scrub(fault.message)
            raise
        return DONE

    async def readiness(self) -> Readiness:
        """A host has no route to ask, so only calls can show how it is."""
        return Readiness(None)

    def has_begun(self, call: Call) -> bool:
        return True

    async def close(self) -> None:
        await self._client.aclose()

    async def _post(self, client: httpx.AsyncClient, url: str, body: bytes, headers: dict[str, str]) -> None:
        try:
            async with client.stream("POST", url, content=body, headers=headers) as response:
                received = 0
                async for chunk in response.aiter_raw():  # read so that the connection is kept, if it is short
                    if (received := received + len(chunk)) > 65536:
                        break
        except (httpx.HTTPError, OSError) as error:
            cause = Cause.UNREACHABLE if isinstance(error, httpx.ConnectError) else Cause.FAILED
            raise Fault(cause, f"no answer from {url}: {in_plain_words(error)}") from None
        if not response.is_success:
            status, headers_back = response.status_code, response.headers
            raise Fault(
                _CAUSES.get(status, Cause.FAILED if response.is_server_error else Cause.REJECTED),
                f"{url}: {redirect_words(status, headers_back) or response.reason_phrase or 'refused'}",
                http_status=status,
                retry_after=retry_after(headers_back),
            )

    def _headers(self, callback: Callback, body: bytes) -> dict[str, str]:
        headers = {"content-type": media.JSON}
        # What was meant for the operator's own URL does not go to another host that a record names.
        if not callback.auth and len({httpx.URL(url).netloc for url in (self._own.url, callback.url) if url}) == 1:
            headers |= self._credentials.headers()
        if isinstance(callback.auth, BasicAuth):
            headers["authorization"] = basic_auth(callback.auth.username, callback.auth.password)
        if self._own.secret:
            now = int(time.time())
            digest = hmac.new(self._own.secret.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
            headers[SIGNATURE] = f"t={now},v1={digest}"
        return headers

    def _new_client(self, auth: MtlsAuth | None) -> httpx.AsyncClient:
        # A cookie set for one request must not travel with another's callback.
        jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        context = self._context_with(auth) if auth else tls_context(self._own.tls)
        return httpx.AsyncClient(verify=context, follow_redirects=False, timeout=None, cookies=jar)

    def _context_with(self, auth: MtlsAuth) -> ssl.SSLContext:
        with tempfile.TemporaryDirectory() as folder:  # the ssl module reads keys only from files
            pem = Path(folder, "client.pem")
            pem.write_text(f"{auth.cert}\n{auth.key}\n")
            return read_tls(self._own.tls.model_copy(update={"cert_file": pem, "key_file": None}))

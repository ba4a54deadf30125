"""HTTP to a model server: connections of our own, since cost matters, and httpx for a `health` URL elsewhere."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property, lru_cache
from string import punctuation
from urllib.parse import quote, urlsplit

import httpx

from inferbus.config import StepSettings
from inferbus.config.inheritance import may_share_credentials
from inferbus.config.step import TlsSettings
from inferbus.payload import redact
from inferbus.payload.compression import CODINGS, inflate
from inferbus.transport.addresses import Addresses
from inferbus.transport.connection import BodyListener, BrokenReply, Response
from inferbus.transport.credentials import Credentials, tls_context
from inferbus.transport.faults import Cause, Fault, reply_too_large
from inferbus.transport.pool import NotConnected, Pool
from inferbus.transport.proxy import Proxy

PROBE_TIMEOUT = 5.0
SAFE_IN_URL = "%/?&=:@!$'()*+,;"

_USUAL_HEADERS = {"user-agent": "inferbus", "accept": "*/*", "accept-encoding": "identity"}
_FRAMING = "content-length", "transfer-encoding"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class HttpTransport:
    def __init__(self, address: str, settings: StepSettings, credentials: Credentials) -> None:
        url = urlsplit(address)
        secure = url.scheme == "https"
        self._settings = settings
        self._credentials = credentials
        self._authority = url.netloc.rpartition("@")[2]
        self._server_name = (settings.tls.server_name or url.hostname) if secure else None
        host, port = url.hostname or "", url.port or (443 if secure else 80)
        proxy = Proxy(settings.proxy) if settings.proxy else None
        self._addresses = Addresses(host, port, resolves=not proxy)
        # A proxy carries TLS in a tunnel. It is sent plain HTTP itself, with the whole URL.
        self._origin = f"http://{self._authority}" if proxy and not secure else ""
        self._for_proxy = tuple(proxy.headers.items()) if proxy and not secure else ()
        self._tls = tls_context(settings.tls) if secure or "https://" in (settings.health or "") else None
        # Protocols put the URL's own path before their routes, so a server may sit behind a gateway.
        self.base_path = url.path.rstrip("/")
        self._query = quote(url.query, safe=SAFE_IN_URL)
        self._pool = Pool(self._tls if secure else None, self._server_name, settings.max_reply_bytes, proxy)

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        # Neither client reads proxy variables, so that a probe sees what a call sees.
        return httpx.AsyncClient(verify=self._tls or False, trust_env=False, proxy=self._settings.proxy)

    @cached_property
    def _anonymous_client(self) -> httpx.AsyncClient:
        """Shows no client certificate, for a `health` URL that is not the model server's."""
        tls = TlsSettings(ca_file=self._settings.tls.ca_file, verify=self._settings.tls.verify)
        return httpx.AsyncClient(verify=tls_context(tls), trust_env=False, proxy=self._settings.proxy)

    async def post(
        self,
        path: str,
        body: bytes,
        content_type: str,
        extra: Mapping[str, str] = {},
        listener: BodyListener | None = None,
    ) -> Response:
        headers = ("content-type", content_type), *extra.items(), *self._credentials.headers().items()
        head = _head("POST", self._origin, self._authority, path, self._query, *headers, *self._for_proxy)
        request = b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)
        while True:
            address = await self._addresses.next()
            try:
                response = await self._pool.exchange(address, request, listener)
            except NotConnected as error:
                if not self._addresses.set_aside(address):
                    words = f"cannot connect to {self._authority}: {in_plain_words(error)}"
                    raise Fault(Cause.UNREACHABLE, words) from None
            except (BrokenReply, OSError) as error:
                if "ALERT" in str(error):  # TLS 1.3 refuses a client certificate after the handshake
                    raise Fault(Cause.DENIED, f"{self._authority} refused the TLS session: {error}") from None
                raise Fault(Cause.LOST, f"the connection to {self._authority} broke: {in_plain_words(error)}") from None
            else:
                if response.status in (404, 502, 503):  # this replica may still be loading
                    self._addresses.avoid(address)
                return self._inflated(response) if "content-encoding" in response.headers else response

    async def ask(self, method: str, path_or_url: str, timeout: float = PROBE_TIMEOUT) -> Response:
        """Makes a readiness or management request."""
        if not path_or_url.startswith("/"):
            if may_share_credentials(self._settings.url, path_or_url):
                return await _ask_at(self._client, method, path_or_url, self._credentials.headers(), timeout)
            return await _ask_at(self._anonymous_client, method, path_or_url, {}, timeout)
        headers = *self._credentials.headers().items(), *self._for_proxy
        head = _head(method, self._origin, self._authority, path_or_url, self._query, *headers)
        request = head + (b"content-length: 0\r\n\r\n" if method == "POST" else b"\r\n")
        while True:
            address = await self._addresses.next()
            try:
                response = await self._pool.exchange_once(address, request, timeout)
            except NotConnected as error:
                if not self._addresses.set_aside(address):
                    raise _no_answer(Cause.UNREACHABLE, self._authority, error) from None
            except (BrokenReply, OSError) as error:
                raise _no_answer(Cause.LOST, self._authority, error) from None
            else:
                return self._inflated(response) if "content-encoding" in response.headers else response

    async def close(self) -> None:
        self._pool.close()
        self._addresses.close()
        for name in vars(self).keys() & {"_client", "_anonymous_client"}:
            await getattr(self, name).aclose()

    def _inflated(self, response: Response) -> Response:
        coding, limit = response.headers["content-encoding"].lower(), self._settings.max_reply_bytes
        try:
            body = inflate(coding, response.body, limit) if coding in CODINGS and response.body else response.body
        except ValueError as error:
            raise Fault(Cause.FAILED, f"the model's reply cannot be decompressed: {error}") from None
        if body is None:
            raise reply_too_large(limit)
        return Response(response.status, response.headers, body)


async def _ask_at(
    client: httpx.AsyncClient, method: str, url: str, headers: dict[str, str], timeout: float
) -> Response:
    try:
        response = await client.request(method, url, headers=headers, timeout=timeout)
    except (httpx.HTTPError, OSError) as error:
        is_unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
        raise _no_answer(Cause.UNREACHABLE if is_unsent else Cause.LOST, url, error) from None
    return Response(response.status_code, response.headers, response.content)


def _no_answer(cause: Cause, server: str, error: Exception) -> Fault:
    return Fault(cause, f"no answer from {server}: {in_plain_words(error)}")


@lru_cache(maxsize=1024)
def _head(method: str, origin: str, authority: str, route: str, query: str, *headers: tuple[str, str]) -> bytes:
    """Returns a request's first line and its headers, but for its Content-Length."""
    fields = {"host": authority, **_USUAL_HEADERS, **{name.lower(): value for name, value in headers}}
    lines = [f"{method} {origin}{_target(route, query)} HTTP/1.1"]
    for name, value in fields.items():
        if not _HEADER_NAME.fullmatch(name) or _CONTROL_CHARACTER.search(value):
            raise Fault(
                Cause.REJECTED, f"the header {name!r:.100} has a line break, or another character that HTTP forbids"
            )
        if name not in _FRAMING:
            lines.append(f"{name}: {value}")
    return "\r\n".join([*lines, ""]).encode(errors="surrogateescape")


def _target(route: str, query: str) -> str:
    """Returns a route with its query.

    The query goes on every route, but for the parameters that the route sets itself.
    """
    path, _, own = route.partition("?")
    names = {each.partition("=")[0] for each in own.split("&")}
    parameters = [own, *(each for each in query.split("&") if each.partition("=")[0] not in names)]
    joined = "&".join(filter(None, parameters))
    return quote(f"{path or '/'}{joined and '?'}{joined}", safe=punctuation, errors="surrogateescape")


_TIMEOUTS = TimeoutError, httpx.TimeoutException


def in_plain_words(error: Exception) -> str:
    """Returns the system's own words, from under the libraries' wrappers."""
    cause: BaseException = error
    seen = {id(error)}  # a chain of exceptions may be a ring
    while not isinstance(cause, _TIMEOUTS):  # beneath a timeout is only the cancellation that it used
        inner = cause.__cause__ or cause.__context__
        if isinstance(inner, ExceptionGroup):
            inner = inner.exceptions[0]
        # A Fault is an earlier failure, which was being handled when this one came.
        if not isinstance(inner, Exception) or isinstance(inner, Fault) or id(inner) in seen:
            number = cause.errno if isinstance(cause, ConnectionError) else None
            said = os.strerror(number) if number else str(cause)
            return said or str(error) or "it closed the connection"
        cause = inner
        seen.add(id(inner))
    return "it did not answer in time"


def redirect_words(status: int, headers: Mapping[str, str]) -> str | None:
    if not (300 <= status < 400 and (target := headers.get("location"))):
        return None
    return (
        f"it redirects to {redact.urls(target):.300}, and inferbus follows no redirect; correct the URL, or the login"
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, from `retry-after-ms`, or from a `Retry-After` that holds either seconds or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    value = headers.get("retry-after", "").strip()
    try:
        if value[:1].isdigit():
            return float(value)
        date = parsedate_to_datetime(value)  # in asctime's form it has no zone, and means UTC
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None

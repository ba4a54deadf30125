"""gRPC to a model server: bytes in and bytes out, over one channel for each of its addresses."""

import asyncio
import logging
import re
from collections.abc import Collection, Sequence
from time import monotonic
from urllib.parse import urlsplit

import grpc
from grpc.aio import AioRpcError, Channel, UnaryUnaryMultiCallable

from inferbus.config.step import ServerSettings, TlsSettings
from inferbus.transport.addresses import Addresses
from inferbus.transport.credentials import REREAD_INTERVAL, Credentials, tls_context
from inferbus.transport.faults import Cause, Fault, reply_too_large

log = logging.getLogger(__name__)

MAX_STATUS_BYTES = 2**20
SILENT_AFTER = 1.0

Options = Sequence[tuple[str, int | str]]

# gRPC gives one code, UNAVAILABLE, for these and for a server that says so itself.
_NOT_CONNECTED = re.compile(r"failed to connect|connections to all backends failing", re.IGNORECASE)
_BROKEN = re.compile(r"socket closed|connection reset|broken pipe|stream removed|goaway|cancelling all", re.IGNORECASE)


class Refusal(Exception):
    """The server's own error status. What it means is for the protocol to say."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code
        self.details = details


def open_channel(
    address: str, server_name: str | None, tls: TlsSettings | None, options: Options = (), proxy: str | None = None
) -> Channel:
    common = [
        ("grpc.max_send_message_length", -1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),  # left alone, it grows to two minutes
        ("grpc.use_local_subchannel_pool", 1),
        *([("grpc.http_proxy", proxy)] if proxy else [("grpc.enable_http_proxy", 0)]),
        ("grpc.max_metadata_size", MAX_STATUS_BYTES),  # which holds an error's words
        ("grpc.absolute_max_metadata_size", MAX_STATUS_BYTES),
        *([("grpc.default_authority", server_name)] if server_name else []),
        *options,
    ]
    if tls is None:
        return grpc.aio.insecure_channel(address, common)
    files = tls.ca_file, tls.key_file or tls.cert_file, tls.cert_file
    credentials = grpc.ssl_channel_credentials(*(path.read_bytes() if path else None for path in files))
    return grpc.aio.secure_channel(address, credentials, common)


class GrpcTransport:
    def __init__(self, settings: ServerSettings, credentials: Credentials) -> None:
        parts, tls = urlsplit(settings.url), settings.tls
        if parts.query or parts.path.strip("/"):
            log.warning("gRPC has no path or query, so those in `url` are not sent; a gateway can route by `headers`")
        self._tls = tls if parts.scheme == "grpcs" else None
        # gRPC takes bad files in silence, and reads them once. This gives a clear error, and tells of new ones.
        self._certificates = tls_context(tls) if self._tls else None
        self._in_use, self._checked_at = self._certificates and self._certificates.current(), monotonic()
        self._proxy = settings.proxy
        self._heard_at: dict[str, float] = {}  # by address
        self._authority = parts.netloc.rpartition("@")[2]
        self._server_name = tls.server_name or self._authority
        self._max_reply_bytes = settings.max_reply_bytes
        self._credentials = credentials
        port = parts.port or (443 if self._tls else 80)
        self._addresses = Addresses(parts.hostname or "", port, resolves=not settings.proxy)
        self._channels: dict[str, Channel] = {}
        self._methods: dict[tuple[str, str], UnaryUnaryMultiCallable[bytes, bytes]] = {}

    async def call(self, method: str, request: bytes) -> bytes:
        """Raises Refusal for what the server said, and Fault for what the connection did."""
        while True:
            address, began = await self._addresses.next(), monotonic()
            if self._certificates and began > self._checked_at + REREAD_INTERVAL:
                self._checked_at, in_use, self._in_use = began, self._in_use, self._certificates.current()
                if self._in_use is not in_use:
                    self._keep_channels(())
            stub = self._methods.get((address, method)) or self._new_stub(address, method)
            try:
                reply = await stub(request, metadata=tuple(self._credentials.headers().items()))
                self._heard_at[address] = monotonic()
                return reply
            except AioRpcError as error:
                code, details, self._heard_at[address] = error.code(), error.details() or "", monotonic()
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    self._replace_if_silent(address, began)
                    raise
                raise Fault(Cause.LOST, f"the call to {self._authority} was cancelled") from None
            if code is grpc.StatusCode.RESOURCE_EXHAUSTED and f" vs. {self._max_reply_bytes})" in details:
                raise reply_too_large(self._max_reply_bytes)
            if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "metadata size exceeds" in details:
                raise Fault(Cause.FAILED, f"the server's error is over {MAX_STATUS_BYTES:,} bytes long; see its log")
            if code is grpc.StatusCode.UNAVAILABLE and _NOT_CONNECTED.search(details) and not self._is_up(address):
                if self._addresses.set_aside(address):
                    continue
                raise Fault(Cause.UNREACHABLE, f"cannot connect to {self._authority}: {details}")
            if code is grpc.StatusCode.CANCELLED or (code in _MAY_BE_BROKEN and _BROKEN.search(details)):
                raise Fault(Cause.LOST, f"the connection to {self._authority} broke: {details}")
            if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.NOT_FOUND):  # it may still be loading
                self._addresses.avoid(address)
            raise Refusal(code, details)

    def _replace_if_silent(self, address: str, began: float) -> None:
        """Pings would find a dead connection sooner, but servers hang up on a client that sends many."""
        if self._heard_at.get(address, 0.0) < began <= monotonic() - SILENT_AFTER:
            self._keep_channels(self._channels.keys() - {address})
            self._heard_at[address] = monotonic()  # so that the other calls that it lost spare the new channel

    def _keep_channels(self, addresses: Collection[str]) -> None:
        """Keeps the channels to those addresses. Any other closes when its last call lets go of it."""
        self._channels = {at: channel for at, channel in self._channels.items() if at in addresses}
        self._methods = {key: stub for key, stub in self._methods.items() if key[0] in addresses}
        self._heard_at = {at: time for at, time in self._heard_at.items() if at in addresses}

    def _is_up(self, address: str) -> bool:
        """A server may pass on the same words from a connection of its own."""
        channel = self._channels.get(address)
        return channel is not None and channel.get_state() is grpc.ChannelConnectivity.READY

    async def close(self) -> None:
        self._addresses.close()
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))

    def _new_stub(self, address: str, method: str) -> "UnaryUnaryMultiCallable[bytes, bytes]":
        self._keep_channels(self._addresses.known)
        if address not in self._channels:
            limit = [("grpc.max_receive_message_length", self._max_reply_bytes)]
            self._channels[address] = open_channel(address, self._server_name, self._tls, limit, self._proxy)
        self._methods[address, method] = self._channels[address].unary_unary(method)
        return self._methods[address, method]


_MAY_BE_BROKEN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL)

"""Keeps HTTP connections open between calls."""

import asyncio
import ssl
from collections import defaultdict, deque
from contextlib import closing
from time import monotonic
from typing import Any

from inferbus.transport.addresses import CONNECT_TIMEOUT, split_address
from inferbus.transport.connection import BodyListener, Connection, Response
from inferbus.transport.proxy import Proxy

IDLE_TIMEOUT = 15.0
MAX_ONE_OFF_BYTES = 2**26


class NotConnected(Exception):
    """Nothing was sent. Its cause says why."""


class Pool:
    """Idle connections take turns, so that calls spread over whatever is behind one address."""

    def __init__(
        self, tls: ssl.SSLContext | None, server_name: str | None, max_body_bytes: int, proxy: Proxy | None
    ) -> None:
        self._proxy = proxy
        self._tls = tls
        self._server_name = server_name
        self._max_body_bytes = max_body_bytes
        self._idle: defaultdict[str, deque[Connection]] = defaultdict(deque)  # by address, longest idle first
        self._sweeper: asyncio.TimerHandle | None = None

    async def exchange(self, address: str, request: bytes, listener: BodyListener | None = None) -> Response:
        connection = self._take(address) or await self._connect(address, self._max_body_bytes, CONNECT_TIMEOUT)
        try:
            response = await connection.exchange(request, listener)
        except BaseException:
            connection.close()
            raise
        if connection.is_reusable:
            connection.idle_since = monotonic()
            self._idle[address].append(connection)
            self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(1, self._sweep)
        else:
            connection.close()
        return response

    async def exchange_once(self, address: str, request: bytes, timeout: float) -> Response:
        """Uses a connection of its own, which the server cannot have given up on while it was idle."""
        with closing(await self._connect(address, MAX_ONE_OFF_BYTES, min(timeout, CONNECT_TIMEOUT))) as connection:
            async with asyncio.timeout(timeout):
                return await connection.exchange(request)

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        self._sweep(everything=True)

    def _take(self, address: str) -> Connection | None:
        idle = self._idle[address]
        while idle:
            if (connection := idle.popleft()).is_reusable and connection.is_open:
                return connection
        return None

    async def _connect(self, address: str, max_body_bytes: int, timeout: float) -> Connection:
        try:
            async with asyncio.timeout(timeout):
                _, connection = await asyncio.get_running_loop().create_connection(
                    lambda: Connection(max_body_bytes),
                    **await self._way_to(address),
                    ssl=self._tls,
                    server_hostname=self._server_name,
                )
        except OSError as error:
            raise NotConnected from error
        if not connection.is_open:
            raise ConnectionResetError("it closed the connection")
        return connection

    async def _way_to(self, address: str) -> dict[str, Any]:
        (host, port), proxy = split_address(address), self._proxy
        if proxy and self._tls:
            return {"sock": await proxy.tunnel(host, port, CONNECT_TIMEOUT)}
        return {"host": proxy.host, "port": proxy.port} if proxy else {"host": host, "port": port}

    def _sweep(self, *, everything: bool = False) -> None:
        for address, idle in list(self._idle.items()):
            while idle and (everything or monotonic() >= idle[0].idle_since + IDLE_TIMEOUT):
                idle.popleft().close()
            if not idle:
                del self._idle[address]
        self._sweeper = asyncio.get_running_loop().call_later(1, self._sweep) if self._idle else None

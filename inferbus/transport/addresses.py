"""Spreads calls over the addresses of a host name, as they change.

Connection pools do not: they stay with the addresses that they first reached for as long as those
are healthy, so a new replica behind a headless Service would get no calls.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from ipaddress import ip_address
from time import monotonic

from inferbus.transport.faults import Cause, Fault

log = logging.getLogger(__name__)

REFRESH_INTERVAL = 5.0
LOOKUP_TIMEOUT = CONNECT_TIMEOUT = 5.0


class Addresses:
    def __init__(self, host: str, port: int, *, resolves: bool = True) -> None:
        """Without `resolves`, the name itself is the one address, as it is for a proxy."""
        self._resolves = resolves and not _is_address(host)
        self._aside: dict[str, asyncio.Task[None]] = {}  # each with the task that waits for it to come back
        self._host = host
        self._port = port
        self.known: list[str] = []
        self._working: list[str] = []
        self._turn = 0
        self._stale_at = 0.0
        self._lookup: asyncio.Task[None] | None = None
        self._problem = "it has no address"

    async def next(self) -> str:
        """Returns an address as `host:port`. Only a caller with no address to use waits for DNS."""
        if not self._working or monotonic() >= self._stale_at:
            if not self._lookup or self._lookup.done():
                self._lookup = asyncio.create_task(self._refresh())
            if not self._working:
                await asyncio.shield(self._lookup)
            if not self._working:
                raise Fault(Cause.UNREACHABLE, f"cannot resolve {self._host}: {self._problem}")
        self._turn += 1
        return self._working[self._turn % len(self._working)]

    def set_aside(self, address: str) -> bool:
        """Skips an address until it takes a connection, or no other is left. Says whether one is."""
        self._working = [other for other in self._working if other != address]
        if self._working and address not in self._aside:
            self._aside[address] = asyncio.create_task(self._await_return(address))
        return bool(self._working)

    def close(self) -> None:
        while self._aside:
            self._aside.popitem()[1].cancel()

    def avoid(self, address: str) -> None:
        """Sends retries to the other replicas for a while, if there are any."""
        self._working = [other for other in self._working if other != address] or self._working

    async def _await_return(self, address: str) -> None:
        """Waits until an address takes connections again.

        No call is spent on finding out, since an address that drops packets would hold it for seconds.
        """
        while address in self.known:
            await asyncio.sleep(REFRESH_INTERVAL)
            with suppress(OSError):
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    (await asyncio.open_connection(*split_address(address)))[1].close()
                break
        del self._aside[address]

    async def _refresh(self) -> None:
        self.known = sorted(map(self._address_of, await self._look_up())) or self.known
        if not self._working or self._aside.keys() >= set(self.known):
            self.close()
        self._working = [address for address in self.known if address not in self._aside]
        self._stale_at = monotonic() + REFRESH_INTERVAL

    def _address_of(self, host: str) -> str:
        return f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}"

    async def _look_up(self) -> set[str]:
        if not self._resolves:
            return {self._host}
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                # The blocking call, in a thread: it alone follows the system's whole resolver set-up.
                found = await asyncio.to_thread(socket.getaddrinfo, self._host, self._port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            # A failed lookup says nothing about the servers, so the known addresses stay.
            self._problem = str(error) or "the lookup timed out"
            log.debug("cannot resolve %s: %s", self._host, self._problem)
            return set()
        return {str(address[0]) for *_, address in found}


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)

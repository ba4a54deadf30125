"""Asks a server how it is, since a status code cannot tell a bad request from an outage."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic

from inferbus.backends.decide.breaker import Checkup, blames_content
from inferbus.protocols.base import Readiness
from inferbus.transport.faults import Cause, Fault


class Checkups:
    def __init__(
        self, readiness: Callable[[], Awaitable[Readiness]], probe: Callable[[], Awaitable[Readiness]] | None = None
    ) -> None:
        """`probe` sends the operator's probe request, if there is one."""
        self._readiness = readiness
        self._probe = probe
        self._asking = asyncio.Lock()
        self._latest: dict[bool, tuple[float, Checkup]] = {}

    async def after(self, fault: Fault) -> Checkup:
        """Returns the server's health after a failed call."""
        if fault.cause is Cause.OVERLOADED and fault.http_status == 429:
            return Checkup(None)  # asking would add to the load
        return await self.ask(thoroughly=not blames_content(fault) and fault.cause is not Cause.OVERLOADED)

    async def ask(self, *, thoroughly: bool) -> Checkup:
        """Asks the server how it is, and with `thoroughly`, sends the probe too.

        Callers that come together share one later answer.
        """
        wanted_at = monotonic()
        async with self._asking:
            asked_at, checkup = self._latest.get(thoroughly, (-inf, Checkup(None)))
            if asked_at <= wanted_at:
                asked_at, checkup = monotonic(), Checkup(*await self._readiness())
                if thoroughly and self._probe and checkup.ready is not False:
                    ready, detail = await self._probe()
                    checkup = Checkup(ready, detail, serves=bool(ready))
                self._latest[thoroughly] = asked_at, checkup
            return checkup

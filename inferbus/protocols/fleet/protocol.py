"""Spreads calls over a fleet's replicas. A call names one version, so a batch never mixes two."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from inferbus.config import StepSettings
from inferbus.kafka.fleets import FleetStates
from inferbus.protocols.base import Description, ModelProtocol, Query, Readiness, Reply, Target, TooManyRows
from inferbus.protocols.fleet.holders import NotServed, holders
from inferbus.runtime.cache import RefreshingCache
from inferbus.runtime.waits import WakeUp
from inferbus.transport.addresses import split_address
from inferbus.transport.allowed import AllowedAddresses
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.fleets import Called

log = logging.getLogger(__name__)

TEND_INTERVAL = 0.5

_OF_THE_REPLICA = Cause.UNREACHABLE, Cause.UNAVAILABLE, Cause.LOST


class _Route:
    """One version of a model, at one of a replica's IP addresses."""

    def __init__(self, replica: str, version: int, protocol: ModelProtocol) -> None:
        self.replica, self.version, self.protocol = replica, version, protocol
        self.descriptions = RefreshingCache(protocol.describe)
        self.running = 0
        self.is_aside = False  # it has failed, and has not been ready since
        self.probing: asyncio.Task[Readiness] | None = None

    async def call(self, query: Query) -> Reply:
        protocol, target = self.protocol, self.protocol.target
        if isinstance(query, _Merged):  # each version has a batch size of its own
            most_rows = (await self.descriptions.get(target)).most_rows
            if most_rows and query.rows > most_rows:
                raise TooManyRows(most_rows)
            query = query.parsed
        reply = await protocol.call(protocol.at_version(query, str(self.version)))
        reply.version = target.version
        return reply

    def probe(self) -> asyncio.Task[Readiness]:
        """Returns the probe that is under way, or a new one."""
        if not self.probing or self.probing.done():
            self.probing = asyncio.create_task(self._probe())
        return self.probing

    async def close(self) -> None:
        if self.probing:
            self.probing.cancel()
        await self.protocol.close()

    async def _probe(self) -> Readiness:
        try:
            async with asyncio.timeout(self.protocol.probe_timeout / 2):
                ready, detail = await self.protocol.readiness()
        except (Fault, TimeoutError) as error:
            ready, detail = False, str(error) or "the readiness probe timed out"
        self.is_aside = ready is False
        return Readiness(ready, f"{self.replica}: {self.protocol.credentials.scrub(detail)}")


class _Merged(Query):
    """Holds a merged query in `parsed`."""


class Fleet(ModelProtocol):
    def __init__(self, name: str, settings: StepSettings, make: Callable[[str, StepSettings], ModelProtocol]) -> None:
        """`make` gives the protocol for one server."""
        super().__init__(name, settings)
        self._fleet, self._make = settings.fleet or "", make
        self._codec = self._protocol_at("fleet.invalid", {})  # it prepares, merges and splits, and is never called
        self.methods = self._codec.methods
        self.why_unknown = "it has yet to read the fleet's status"
        self._states: FleetStates | None = None
        self._patterns: list[str] | None = None
        self._lookups: dict[str, AllowedAddresses] = {}  # these three are by a replica's announced address
        self._allowed: dict[str, list[str]] = {}
        self._refusals: dict[str, str] = {}
        self._routes: dict[tuple[str, str, str, int], _Route] = {}
        self._chosen: dict[Target, list[_Route]] = {}  # since the last news
        self._turn = 0
        self._has_news = WakeUp()

    def hear(self, states: FleetStates, allow_addresses: list[str] | None) -> None:
        self._states, self._patterns, self._chosen = states, allow_addresses, {}
        self._has_news.set()

    def called(self) -> list[Called]:
        """Returns the versions that it would call now, or still has calls to."""
        replicas: dict[tuple[str, int], set[str]] = {}
        for route in self._in_use():
            replicas.setdefault((route.protocol.target.model, route.version), set()).add(route.replica)
        return [Called(self._fleet, *version, sorted(addresses)) for version, addresses in sorted(replicas.items())]

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        return self._codec.prepare(target, body, content_type)

    def merge(self, queries: Sequence[Query]) -> Query:
        merged = self._codec.merge(queries)
        return _Merged(merged.target, b"", "", rows=sum([query.rows for query in queries]), parsed=merged)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return self._codec.split(reply, queries)

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        return self._codec.other_fields(reply)

    async def call(self, query: Query) -> Reply:
        """Goes on to another replica if one is gone or has lost the version, so that the request spends no attempt."""
        faults: dict[_Route, Fault] = {}
        lost = None
        while route := self._next(query.target, faults):
            route.running += 1
            try:
                return await route.call(query)
            except Fault as fault:
                fault.message = route.protocol.credentials.scrub(fault.message)
                if fault.cause not in _OF_THE_REPLICA:
                    raise
                route.is_aside, faults[route] = True, fault
                if fault.cause is Cause.LOST:
                    if lost:  # the request may be what kills them
                        raise
                    lost = fault
            except asyncio.CancelledError:
                route.is_aside = True  # it may hang
                raise
            finally:
                route.running -= 1
        raise lost or min(faults.values(), key=lambda fault: fault.cause is Cause.UNREACHABLE)

    async def describe(self, target: Target) -> Description:
        """Each call is checked against its own version's description, so one that cannot be had here costs nothing."""
        with suppress(Fault):
            if (route := self._next(target, {})) and not route.is_aside:
                return await route.descriptions.get(route.protocol.target)
        return Description()

    async def readiness(self) -> Readiness:
        try:
            probes = [route.probe() for route in self._routes_to(self.target)]
        except Fault as fault:
            return Readiness(False, fault.message)
        waiting, details = set(probes), []
        while waiting:
            done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for readiness in (probe.result() for probe in done if not probe.cancelled()):
                if readiness.ready is not False:
                    return readiness
                details.append(readiness.detail)
        return Readiness(False, f"no replica of {self._fleet} is ready; {min(details, default='they have changed')}")

    async def run(self) -> None:
        while True:
            await self.look_up()
            in_use = self._in_use()
            for route in in_use:
                if route.is_aside:
                    route.probe()
            for route in [self._routes.pop(key) for key, route in [*self._routes.items()] if route not in in_use]:
                await route.close()
            await self._has_news.sleep(TEND_INTERVAL)

    async def look_up(self) -> None:
        """Finds the IP addresses of each replica that the operator allows. No other is ever called."""
        fleet = self._states.fleets.get(self._fleet) if self._states else None
        replicas = fleet.replicas if fleet else []
        self._lookups = {at: self._lookups.get(at) or AllowedAddresses(at, self._patterns) for at in replicas}
        await asyncio.gather(*map(self._look_up, self._lookups))
        self._allowed = {at: each for at, each in self._allowed.items() if at in self._lookups}
        self._refusals = {at: why for at, why in self._refusals.items() if at in self._lookups}
        remark = next((f"it does not call {at:.300}: {why}" for at, why in self._refusals.items()), None)
        if remark and remark != self.remark:
            log.warning("%s", remark)
        self.remark = remark

    async def close(self) -> None:
        while self._routes:
            await self._routes.popitem()[1].close()
        await self._codec.close()

    async def _look_up(self, replica: str) -> None:
        try:
            allowed = await self._lookups[replica].look_up()
            self._refusals.pop(replica, None)
        except Fault as fault:
            allowed, self._refusals[replica] = [], fault.message
        if allowed != self._allowed.get(replica):
            self._allowed[replica], self._chosen = allowed, {}

    def _next(self, target: Target, tried: Mapping[_Route, Fault]) -> _Route | None:
        """Returns the route with the fewest calls, in turn among equals. One that is set aside is the last resort."""
        routes = self._chosen.get(target) or self._routes_to(target)
        self._turn += 1
        start = self._turn % len(routes)
        left = [route for route in (*routes[start:], *routes[:start]) if route not in tried]
        return min(left, key=lambda route: (route.is_aside, route.running), default=None)

    def _routes_to(self, target: Target) -> list[_Route]:
        if not self._states:
            raise Fault(Cause.UNREACHABLE, self.why_unknown)
        try:
            found = holders(self._states, self._fleet, target.model, target.version or self.settings.label)
        except NotServed as why:
            is_usual = target[:2] == self.target[:2]
            raise Fault(Cause.UNREACHABLE if is_usual else Cause.REJECTED, str(why)) from None
        routes = [
            self._route(replica, address, target.model, version)
            for replica, version in found.items()
            for address in self._allowed.get(replica, ())
        ]
        if not routes:
            raise Fault(Cause.UNREACHABLE, self.remark or f"it has yet to look up the replicas of {self._fleet}")
        self._chosen[target] = routes
        return routes

    def _route(self, replica: str, address: str, model: str, version: int) -> _Route:
        if (key := (replica, address, model, version)) not in self._routes:
            tls, (host, _, port) = self.settings.tls, address.rpartition(":")
            if self.settings.replica_scheme in ("https", "grpcs"):
                tls = tls.model_copy(update={"server_name": tls.server_name or split_address(replica)[0]})
            own = {"model": model, "version": str(version), "tls": tls}
            protocol = self._protocol_at(f"{host}:{self.settings.fleet_port or port}", own)
            self._routes[key] = _Route(replica, version, protocol)
        return self._routes[key]

    def _protocol_at(self, authority: str, own: Mapping[str, object]) -> ModelProtocol:
        server = {"fleet": None, "url": f"{self.settings.replica_scheme}://{authority}"}
        return self._make(self.target.model, self.settings.model_copy(update={**server, **own}))

    def _in_use(self) -> set[_Route]:
        if self.target not in self._chosen:
            with suppress(Fault):
                self._routes_to(self.target)
        return {route for route in self._routes.values() if route.running}.union(*self._chosen.values())

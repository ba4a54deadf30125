"""What callers can do with a request: submit it, look it up, wait for it and cancel it. No route knows Kafka."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from inferbus.client.records import RequestOptions, request_message
from inferbus.client.stored import store_if_large
from inferbus.config import Config
from inferbus.kafka.connect import Admin
from inferbus.kafka.probe import Probe
from inferbus.kafka.records import Message, Record
from inferbus.payload.store import open_store
from inferbus.runtime.clock import epoch_ms
from inferbus_gateway.canceller import Canceller
from inferbus_gateway.directory import Directory
from inferbus_gateway.index import Entry, last_results
from inferbus_gateway.publisher import Publisher
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import KAFKA_PATIENCE, from_store, in_background, in_time
from inferbus_gateway.tokens import Caller
from inferbus_gateway.watch import Watch, outcome_in
from inferbus_schemas import headers as h
from inferbus_schemas.control import DEFAULT_QUEUE, HANG_UP

log = logging.getLogger(__name__)

CLOCK_SKEW_MS = 60_000


class Ticket(NamedTuple):
    """A request that Kafka has."""

    watch: Watch
    id: str


class State(NamedTuple):
    status: str  # `pending`, `started`, or the outcome's
    result: Record | None = None


class Desk:
    def __init__(
        self,
        config: Config,
        admin: Admin,
        probe: Probe,
        publisher: Publisher,
        tracing: Callable[[Message], AbstractContextManager[object]],
    ) -> None:
        self.settings = config.gateway
        self.directory = Directory(config, admin, probe)
        self.store = open_store(config.payloads)
        self.admin = admin
        self._probe, self._publisher, self._tracing = probe, publisher, tracing
        self.is_closing = False
        self._waiting = 0
        self._submitting: dict[str, asyncio.Task[None]] = {}  # by id, those with an idempotency key
        self._cancellers: dict[tuple[str, str], Canceller] = {}  # by name and origin

    async def admit(self, caller: Caller, name: str, queue: str | None) -> Watch:
        """Refuses what can be refused before the body is read."""
        queue = queue or DEFAULT_QUEUE
        caller.check(name, queue)
        return await self.directory.watch_of(name, caller, queue)

    async def submit(
        self, caller: Caller, watch: Watch, body: bytes, options: RequestOptions, key: str | None
    ) -> Ticket:
        """Returns once the broker has the request. Those with one caller, name and `key` are one request."""
        marks = {h.OWNER: caller.name} if caller.name else {}
        if key:
            options["id"] = _digest(repr((caller.name, watch.name, key)).encode())
            asked = [options.get(each) for each in ("queue", "method", "version", "key")]
            if options.get("emit") is not None:  # so that the digests which are already in Kafka still match
                asked.append(options["emit"])
            marks[h.DIGEST] = _digest(repr(asked).encode() + body)
        options["headers"] = {**(options.get("headers") or {}), **marks}
        request_id, message = request_message(watch.topics.requests, body, options)
        if key:
            await self._submit_once(watch, request_id, message, options.get("queue"))
            return Ticket(watch, request_id)
        try:
            await self._send(watch, message, options.get("queue"), KAFKA_PATIENCE)
        except asyncio.CancelledError:  # its caller has hung up, and the broker may have it all the same
            self.abandon(Ticket(watch, request_id))
            raise
        return Ticket(watch, request_id)

    async def find(self, caller: Caller, name: str, request_id: str) -> Ticket:
        if not caller.operator:
            caller.check(name)
        watch = await self.directory.watch_of(name, caller)
        if not _may_see(caller, await in_time(watch.find(_as_bytes(request_id)))):
            raise Refusal(404, f"{name} has no request {request_id[:100]!r}: it was never sent, or has left its topics")
        return Ticket(watch, request_id)

    async def search(self, caller: Caller, request_id: str) -> list[Ticket]:
        """Among all names."""
        wanted = _as_bytes(request_id)
        watches = [watch for watch in self._watches_for(caller) if watch.known(wanted)]
        if not watches:
            await self.directory.look()
            watches = self._watches_for(caller)
        doubts = await asyncio.gather(*(in_time(watch.find(wanted)) for watch in watches), return_exceptions=True)
        watches = [watch for watch, doubt in zip(watches, doubts, strict=True) if not isinstance(doubt, Exception)]
        tickets = [Ticket(watch, request_id) for watch in watches if _may_see(caller, watch.known(wanted))]
        if not tickets and (doubt := next((each for each in doubts if isinstance(each, Exception)), None)):
            raise doubt
        return tickets

    async def state(self, ticket: Ticket, wait: float = 0) -> State:
        with ticket.watch.expecting(_as_bytes(ticket.id)) as news:
            state = await self._state_now(ticket)
            if wait and not state.result and not self.is_closing:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        if record := await news:
                            return State(outcome_in(record.headers), record)
                return await self._state_now(ticket)
        return state

    async def request_of(self, ticket: Ticket) -> Record | None:
        requests = [entry for entry in ticket.watch.known(_as_bytes(ticket.id)) if entry.kind == "request"]
        return await in_time(self._probe.record_at(requests[-1].position)) if requests else None

    def close(self) -> None:
        """Ends every wait, so that each caller still gets an answer."""
        self.is_closing = True
        for watch in self.directory.watches.values():
            watch.wake_all()

    @contextmanager
    def seat(self) -> Iterator[None]:
        """For a caller that will wait. It is taken first, so that one who is refused has sent nothing."""
        if self._waiting >= self.settings.max_waiting:
            raise Refusal(429, f"{self._waiting:,} callers are waiting already; poll with no `wait`, or try again soon")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def cancel(self, ticket: Ticket, origin: str) -> None:
        name, now = ticket.watch.name, epoch_ms()
        if (name, origin) not in self._cancellers:
            self._cancellers[name, origin] = Canceller(self.admin, self.directory.config, name, origin, self._publisher)
        # A cancel is for what came before it, and another replica's clock may be ahead.
        sent = [entry.at_ms for entry in ticket.watch.known(_as_bytes(ticket.id)) if entry.kind == "request"]
        at_ms = max([now, *(each for each in sent if each < now + CLOCK_SKEW_MS)])
        await in_time(self._cancellers[name, origin].cancel(ticket.id, at_ms))

    def abandon(self, ticket: Ticket) -> None:
        """Cancels a request whose caller has gone."""

        async def cancel() -> None:
            try:
                await self.cancel(ticket, HANG_UP)
            except Exception as error:
                log.warning("the caller of %s has gone, but it could not be cancelled: %s", ticket.id, error)

        in_background(cancel())

    def _watches_for(self, caller: Caller) -> list[Watch]:
        return [each for each in self.directory.watches.values() if caller.operator or caller.may_use(each.name)]

    async def _send(self, watch: Watch, message: Message, queue: str | None, patience: float | None) -> None:
        if self.settings.max_lag and (lag := watch.lags.get(queue or DEFAULT_QUEUE, 0)) > self.settings.max_lag:
            raise Refusal(429, f"{lag:,} requests are waiting for {watch.name} in this queue; try again later")
        if self.store:
            message = await from_store(store_if_large(self.store, message))
        with self._tracing(message):
            await in_time(self._publisher.publish(message), patience)

    async def _submit_once(self, watch: Watch, request_id: str, message: Message, queue: str | None) -> None:
        """The write goes on if its caller gives up, and a retry waits for its fate before it looks."""

        async def submit() -> None:
            try:
                if not (entries := await watch.find(request_id.encode())):
                    await self._send(watch, message, queue, None)
                elif {entry.digest for entry in entries} - {None, h.find(message.headers, h.DIGEST)}:
                    raise Refusal(422, "this Idempotency-Key was used for another request; give each its own")
            finally:
                del self._submitting[request_id]

        while earlier := self._submitting.get(request_id):
            await in_time(asyncio.wait([earlier]))
        task = self._submitting[request_id] = in_background(submit())
        await in_time(asyncio.shield(task))

    async def _state_now(self, ticket: Ticket) -> State:
        entries = ticket.watch.known(_as_bytes(ticket.id))
        if not (results := last_results(entries)):
            newest = max(entries, key=lambda entry: (entry.at_ms, entry.kind == "started"), default=None)
            return State("started" if newest and newest.kind == "started" else "pending")
        found = [await in_time(self._probe.record_at(entry.position)) for entry in results[-3:]]
        records = [each for each in found if each and h.find(each.headers, h.ID) == _as_bytes(ticket.id)]
        if not records:
            raise Refusal(404, f"the result of {ticket.id[:100]!r} has left its topic")
        return State(outcome_in(records[-1].headers), records[-1])


def _may_see(caller: Caller, entries: list[Entry]) -> bool:
    return any(caller.operator or entry.owner == caller.name.encode() for entry in entries)


def _as_bytes(request_id: str) -> bytes:
    return request_id.encode(errors="surrogateescape")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]

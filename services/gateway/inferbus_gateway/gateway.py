"""What callers can do with a request: submit it, look it up, wait for it and cancel it. No route knows Kafka."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.probe import Probe
from inferbus.kafka.records import Message, Record
from inferbus.payload.store import open_store
from inferbus.requester.history import CLOCK_SKEW_MS, Entry, newest, status_of
from inferbus.requester.lookup import State
from inferbus.requester.records import RequestOptions, as_spelled, new_id, request_message
from inferbus.requester.requester import Requester
from inferbus.requester.stored import store_if_large
from inferbus.requester.streams import Streams
from inferbus.runtime.clock import epoch_ms
from inferbus_gateway.allowance import Allowance, Claim
from inferbus_gateway.batches import Batches
from inferbus_gateway.canceller import Canceller
from inferbus_gateway.directory import Directory
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import KAFKA_PATIENCE, from_store, in_background, in_time, unanswered
from inferbus_gateway.tokens import Caller
from inferbus_schemas import headers as h
from inferbus_schemas.control import DEFAULT_QUEUE, HANG_UP

log = logging.getLogger(__name__)

UNKNOWN = State("unknown")
LARGEST_INLINE = 10**6  # what a topic takes by default, less some room for headers
_NO_SEAT = "as many calls are waiting as this caller may have at once; poll with no `wait`, or try again soon"


class RequestRef(NamedTuple):
    """A request that Kafka has."""

    indexer: Indexer
    id: str
    is_new: bool = False  # this call has sent it, under an id of its own, and its result cannot be missed


class Gateway:
    def __init__(self, config: Config, requester: Requester, probe: Probe, count_owners: Callable[[], int]) -> None:
        self.settings = config.gateway
        self.seats = Allowance(self.settings.max_waiting, count_owners)
        self.memory = Allowance(self.settings.max_pending_bytes, count_owners)
        self.directory = Directory(config, requester.admin, probe)
        self.batches = Batches(config, requester)
        self.store, self.admin = requester.store, requester.admin
        self._requester, self._probe = requester, probe
        self.is_closing = False
        self._submitting: dict[str, asyncio.Task[None]] = {}  # by id, those with an idempotency key
        self._cancellers: dict[tuple[str, str], Canceller] = {}  # by name and origin

    @property
    def max_body_bytes(self) -> int:
        payloads = self.directory.config.payloads
        return self.settings.max_body_bytes or (payloads.max_bytes if payloads.store else LARGEST_INLINE)

    def use(self, config: Config) -> None:
        """Takes a changed config. No call that is under way is touched."""
        if config.payloads != self.directory.config.payloads:
            self.store = self._requester.store = open_store(config.payloads)
        self.batches.use(config)
        self.settings = config.gateway
        self.seats.limit, self.memory.limit = self.settings.max_waiting, self.settings.max_pending_bytes
        self.directory.use(config)

    async def admit(self, caller: Caller, name: str, queue: str | None) -> Indexer:
        """Refuses what can be refused before the body is read."""
        queue = queue or DEFAULT_QUEUE
        caller.check(name, queue)
        return await self.directory.indexer_of(name, caller, queue)

    async def submit(
        self,
        caller: Caller,
        indexer: Indexer,
        body: bytes,
        options: RequestOptions,
        key: str | None,
        seat: Claim | None,
    ) -> RequestRef:
        """Returns once the broker has the request. Those with one caller, name and `key` are one request.

        A caller that will wait takes its seat first, so that one who is refused has sent nothing.
        """
        may_send = seat is None or _take(seat)
        if not (may_send or key):
            raise Refusal(429, _NO_SEAT)
        marks = {h.OWNER: caller.name} if caller.name else {}
        if key:
            options["id"] = self.id_for(caller, indexer, key)
            asked = [options.get(each) for each in ("queue", "method", "version", "key")]
            if options.get("emit") is not None:  # so that the digests which are already in Kafka still match
                asked.append(options["emit"])
            marks[h.DIGEST] = _digest(repr(asked).encode() + body)
        if marks:
            options["headers"] = {**(options.get("headers") or {}), **marks}
        request_id, message = request_message(indexer.topics.requests, body, options)
        if key:
            await self._submit_once(indexer, request_id, message, options.get("queue"), may_send)
            return RequestRef(indexer, request_id)
        was_following = indexer.is_following
        try:
            await self._send(indexer, message, options.get("queue"), KAFKA_PATIENCE)
        except asyncio.CancelledError:  # its caller has hung up, and the broker may have it all the same
            self.abandon(RequestRef(indexer, request_id))
            raise
        return RequestRef(indexer, request_id, is_new=was_following)

    def id_for(self, caller: Caller, indexer: Indexer, key: str | None) -> str:
        return _digest(repr((caller.name, indexer.name, key)).encode()) if key else new_id()

    async def streams_of(self, indexer: Indexer) -> Streams:
        return await self._requester.chunks.streams_of(indexer.topics.chunks)

    async def find(self, caller: Caller, name: str, request_id: str) -> RequestRef:
        if not caller.operator:
            caller.check(name)
        return RequestRef(await self.directory.indexer_of(name, caller), as_spelled(request_id))

    async def search(self, caller: Caller, request_id: str) -> list[tuple[RequestRef, State]]:
        """Returns the id's state in each name that knows it."""
        request_id = as_spelled(request_id)
        indexers = [indexer for indexer in self._indexers_for(caller) if indexer.known(request_id)]
        if not indexers:
            await self.directory.look()
            indexers = self._indexers_for(caller)
        refs = [RequestRef(indexer, request_id) for indexer in indexers]
        states = await asyncio.gather(*(self.state(caller, ref) for ref in refs), return_exceptions=True)
        known = [(ref, state) for ref, state in zip(refs, states, strict=True) if isinstance(state, State)]
        if found := [(ref, state) for ref, state in known if state.entries]:
            return found
        for state in states:
            if isinstance(state, BaseException):
                raise state
        return [(ref, state) for ref, state in known if state.status != "unknown"]

    async def state(self, caller: Caller, ref: RequestRef) -> State:
        """Returns a request's state. A request that was sent under another token's name is `unknown`."""
        state = await in_time(ref.indexer.lookup.state(ref.id, ref.indexer), ref.indexer.patience)
        is_own = any(entry.owner == caller.name.encode() for entry in state.entries)
        return state if caller.operator or is_own or (state.status == "expired" and not state.entries) else UNKNOWN

    async def wait(self, caller: Caller, ref: RequestRef, seconds: float, seat: Claim) -> State:
        """Returns the request's state once it has a result, or after that time."""
        with ref.indexer.waiters.expect(ref.id) as news:
            # The index of this replica tells whether a request that it has just sent has a result already.
            is_unanswered = ref.is_new and not newest(ref.indexer.known(ref.id), "result")
            state = State("pending") if is_unanswered else await self.state(caller, ref)
            if not (seconds and state.is_waiting) or self.is_closing:
                return state
            if not _take(seat):
                raise Refusal(429, _NO_SEAT)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return State(status_of(result := await news), result)
        with suppress(InferbusError, KafkaError):  # the caller must still learn its id
            state = await self.state(caller, ref)
        return state

    async def request_in(self, state: State) -> Record | None:
        request = newest(state.entries, "request")
        return await in_time(self._probe.record_at(request.position)) if request else None

    async def records_in(self, state: State, most: int) -> list[tuple[Entry, Record | None]]:
        """Returns the id's newest entries, oldest first, each result with its record."""
        entries = sorted({each.position: each for each in state.entries}.values(), key=lambda each: each.at_ms)
        return [
            (each, await in_time(self._probe.record_at(each.position)) if each.kind == "result" else None)
            for each in entries[-most:]
        ]

    def close(self) -> None:
        """Ends every wait, so that each caller still gets an answer."""
        self.is_closing = True
        for indexer in self.directory.indexers.values():
            indexer.waiters.fail_all(TimeoutError())

    async def cancel(self, ref: RequestRef, origin: str) -> None:
        name, now = ref.indexer.name, epoch_ms()
        if (name, origin) not in self._cancellers:
            self._cancellers[name, origin] = Canceller(self._requester, self.directory.config, name, origin)
        # A cancel is for what came before it, and another replica's clock may be ahead.
        sent = [entry.at_ms for entry in ref.indexer.known(ref.id) if entry.kind == "request"]
        at_ms = max([now, *(each for each in sent if each < now + CLOCK_SKEW_MS)])
        await in_time(self._cancellers[name, origin].cancel(ref.id, at_ms))

    def abandon(self, ref: RequestRef) -> None:
        """Cancels a request whose caller has gone."""

        async def cancel() -> None:
            try:
                await self.cancel(ref, HANG_UP)
            except Exception as error:
                log.warning("the caller of %s has gone, but it could not be cancelled: %s", ref.id, error)

        in_background(cancel())

    def _indexers_for(self, caller: Caller) -> list[Indexer]:
        return [each for each in self.directory.indexers.values() if caller.operator or caller.may_use(each.name)]

    async def _send(self, indexer: Indexer, message: Message, queue: str | None, patience: float | None) -> None:
        if self.settings.max_lag and (lag := indexer.lags.get(queue or DEFAULT_QUEUE, 0)) > self.settings.max_lag:
            raise Refusal(429, f"{lag:,} requests are waiting for {indexer.name} in this queue; try again later")
        if self.store:  # which is given more time than Kafka
            message = await from_store(store_if_large(self.store, message, indexer.name))
        try:
            await self._requester.send(message, patience)
        except TimeoutError:
            raise unanswered("Kafka", patience) from None

    async def _submit_once(
        self, indexer: Indexer, request_id: str, message: Message, queue: str | None, may_send: bool
    ) -> None:
        """The write goes on if its caller gives up, and a retry waits for its fate before it looks."""

        async def submit() -> None:
            try:
                if not (entries := await indexer.find(request_id)):
                    if not may_send:
                        raise Refusal(429, _NO_SEAT)
                    await self._send(indexer, message, queue, None)
                elif {entry.digest for entry in entries} - {None, h.find(message.headers, h.DIGEST)}:
                    raise Refusal(422, "this Idempotency-Key was used for another request; give each its own")
            finally:
                del self._submitting[request_id]

        while earlier := self._submitting.get(request_id):
            await in_time(asyncio.wait([earlier]), indexer.patience)
        task = self._submitting[request_id] = in_background(submit())
        await in_time(asyncio.shield(task), indexer.patience)


def _take(seat: Claim) -> bool:
    """Takes a seat if the caller has none, and says whether it has one now."""
    if seat.fits(1):
        seat.hold(1)
    return bool(seat.amount)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
